"""Whole episodes from chunks of steps, and the returns within them."""

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.numerics.compiling import kernel
from marlpe.wrappers.rollout.settling import MOST_TAIL


class EpisodeBuffer:
    """Holds a number for each step, until the step's episode has ended."""

    def __init__(self) -> None:
        self._unfinished: list[Floats] = []

    def push(self, numbers: Floats, ends: Flags) -> tuple[Floats, Integers]:
        """Take in a chunk's numbers, (T,), and give those of the E episodes that end in it.

        Returns:
            The numbers of those episodes from their first steps on, and their lengths, (E,).
        """
        self._unfinished.append(numbers)
        stops = np.flatnonzero(ends) + 1  # the row after each episode
        if not len(stops):
            return numbers[:0], stops
        joined = np.concatenate(self._unfinished)
        stops += len(joined) - len(numbers)
        self._unfinished = [joined[stops[-1] :].copy()]
        return joined[: stops[-1]], np.diff(stops, prepend=0)


def sums_by_episode(amounts: Floats, ends: Flags, unfinished: Floats) -> tuple[Floats, Floats]:
    """The sums of a chunk's (T, k) amounts, where its first episode already has `unfinished`.

    Returns:
        Those of the E episodes that end, (E, k), and that of the one which goes on, (k,).
    """
    starts = np.append(0, np.flatnonzero(ends[:-1]) + 1)
    sums = np.add.reduceat(amounts, starts)
    sums[0] += unfinished
    n_ended = np.count_nonzero(ends)
    return sums[:n_ended], sums[n_ended:].sum(0)


def returns_to_go(
    rewards: Floats, lengths: Integers, is_cut: Flags, gamma: float
) -> tuple[Floats, Integers, Flags]:
    """The discounted return from each step of E whole episodes, T steps in all.

    An episode that was cut is taken to go on earning what it earned in its second half.

    Returns:
        For each step, (T,): its return, its time within the episode, and whether the return is
        known, in that the discount leaves little weight to such a guess.
    """
    returns = np.empty(len(rewards))
    times = np.empty(len(rewards), np.int64)
    is_known = np.empty(len(rewards), bool)
    _fill_returns(rewards, lengths, is_cut, gamma, returns, times, is_known)
    return returns, times, is_known


@kernel
def _fill_returns(
    rewards: Floats,
    lengths: Integers,
    is_cut: Flags,
    gamma: float,
    returns: Floats,
    times: Integers,
    is_known: Flags,
) -> None:
    start = 0
    for episode in range(len(lengths)):
        stop = start + lengths[episode]
        future = 0.0
        weight_of_guess = 0.0
        if is_cut[episode] and gamma < 1:
            middle = (start + stop) // 2
            for t in range(middle, stop):
                future += rewards[t]
            future /= (stop - middle) * (1 - gamma)
            weight_of_guess = 1.0
        for t in range(stop - 1, start - 1, -1):
            future = rewards[t] + gamma * future
            weight_of_guess *= gamma
            returns[t] = future
            times[t] = t - start
            is_known[t] = weight_of_guess <= MOST_TAIL
        start = stop
