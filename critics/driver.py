"""The compiled loop that joins a direction, a scheme and a network."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from marlpe._core.arrays import Flags, Floats
from marlpe._core.compiling import kernel, rule
from marlpe.critics.direction import mean_direction, observe, td_errors
from marlpe.critics.exchange import exchange
from marlpe.critics.samples import Samples
from marlpe.critics.scheme import Scheme, Step
from marlpe.critics.sweeps import learn_all, merge_all, send_all

# The places in the array of running figures.
STEPS, TERMINATIONS, LARGEST_FEATURE, EARLY_FEATURE, ERROR_SCALE, INITIAL_SIZE = range(6)

BLOW_UP = 1000.0  # how far TD errors may exceed the largest value that the rewards allow
_EARLY_STEPS = 1000


@cache
def compiled_loop(scheme: Scheme, agents_last: bool) -> Callable[..., int]:
    """The loop for one scheme and layout. It returns how many time steps it completed."""
    n_kept, n_sent = len(scheme.keeps), scheme.n_sent
    learn, send, merge = scheme.learn, scheme.send, scheme.merge

    def loop(
        kept: Floats,  # (n_kept, N, d), or (n_kept, d, N) when agents_last
        carried: Floats,
        running: Floats,
        features: Floats,
        rewards: Floats,
        next_features: Floats,
        terminated: Flags,
        truncated: Flags,
        step_sizes: Floats,  # one for each time step, or one for all
        starts: Any,
        neighbours: Any,
        link_weights: Floats,
        gamma: float,
        lam: float,
        normalise: bool,
        period: int,  # the time steps between rounds; 0 for never
        constant: float,
    ) -> int:
        samples = Samples(features, rewards, next_features, terminated, truncated)
        _, rows, columns = kept.shape
        g, heard = np.empty((rows, columns)), np.empty((n_sent, rows, columns))
        sent = kept if send is None else np.empty_like(heard)
        sent_rows, heard_rows = sent.reshape(-1, columns), heard.reshape(-1, columns)
        z, change = np.empty_like(carried), np.empty_like(carried)
        delta = np.empty(rewards.shape[1:])
        weights, links = kept[0], (starts, neighbours, link_weights)
        since_round = int(running[STEPS]) % period if period else 0

        for t in range(len(rewards)):
            step = Step(step_sizes[min(t, len(step_sizes) - 1)], constant)
            size, n_ended = observe(samples, t, gamma, lam, carried, z, change)
            running[STEPS] += 1
            running[TERMINATIONS] += n_ended / (z.shape[0] * z.shape[1])
            running[LARGEST_FEATURE] = largest = max(running[LARGEST_FEATURE], size)
            scale = 1 / largest if normalise and largest > 0 else 1.0
            if normalise and running[STEPS] <= _EARLY_STEPS:
                _forget_tiny_start(kept, running)
            td_errors(rewards[t], change, weights, agents_last, delta)
            if not _is_sound(rewards[t], delta, change, step.size * scale * size, gamma, running):
                return t
            mean_direction(delta, z, scale, agents_last, g)

            if learn is not None:
                learn_all(learn, n_kept, kept, g, step)
            since_round += 1
            if since_round == period:
                since_round = 0
                if send is not None:
                    send_all(send, n_kept, kept, step, sent)
                exchange(links, sent_rows, agents_last, heard_rows)
                merge_all(merge, n_kept, n_sent, kept, heard, g, step)
        return len(rewards)

    names = [f"{each.__module__}.{each.__qualname__}" for each in (learn, send, merge) if each]
    return kernel(loop, variant=f"{names} {n_kept} {n_sent} {agents_last}")


@rule
def _forget_tiny_start(kept: Floats, running: Floats) -> None:
    """Shrink what the automatic step learned on features that turn out to have been tiny.

    It took huge steps on those. The factor depends on features alone, so all agents use the same.
    """
    early, largest = running[EARLY_FEATURE], running[LARGEST_FEATURE]
    if largest > 100 * early:
        running[EARLY_FEATURE] = largest
        if running[INITIAL_SIZE] == 0:
            for k in range(kept.size):
                kept.flat[k] *= np.sqrt(early / largest)


@rule
def _is_sound(
    rewards: Floats, delta: Floats, change: Floats, gain: float, gamma: float, running: Floats
) -> bool:
    """Whether the TD errors, and the change of value that they are about to cause, are in bounds.

    A NaN or an infinity anywhere in the sample reaches `delta`, and so fails this test too.
    """
    horizon = 1 / (1 - gamma) if gamma < 1 else running[STEPS] / (1 + running[TERMINATIONS])
    scale = max(horizon, 1.0) ** 2 * _sum_of_squares(rewards)
    if running[INITIAL_SIZE] > 0:
        scale += running[INITIAL_SIZE] * _sum_of_squares(change)
    running[ERROR_SCALE] = scale = max(running[ERROR_SCALE], scale)
    return max(1.0, gain**2) * _sum_of_squares(delta) <= BLOW_UP**2 * scale < np.inf


@rule
def _sum_of_squares(array: Floats) -> float:
    total = 0.0
    for k in range(array.size):
        total += array.flat[k] ** 2
    return total
