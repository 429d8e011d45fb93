"""The Markov chain that a policy makes of a tabular task."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from marlpe._core.arrays import Floats, as_distributions
from marlpe._core.policy_table import as_table


class Chain(NamedTuple):
    """States, with actions averaged out."""

    transitions: Floats  # (S, S). What a row lacks of 1 is the chance that the episode ends.
    rewards: Floats  # (S,): the team's expected reward for a step from each state
    start: Floats  # (S,)

    def stationary(self) -> Floats:
        """The long-run share of steps in each state, if an episode follows each that ends."""
        ending = np.maximum(1 - self.transitions.sum(1), 0)
        # Standing still half the time changes no share, and stops periodic chains from cycling.
        power = (np.eye(len(ending)) + self.transitions + np.outer(ending, self.start)) / 2
        for _ in range(64):  # each squaring doubles the number of steps
            previous = power
            power = previous @ previous
            power /= power.sum(1, keepdims=True)
            power[power < 1e-100] = 0
            if np.allclose(power, previous, rtol=1e-12, atol=0):
                break
        return self.start @ power

    def occupancies(self, horizon: int) -> Iterator[Floats]:
        """For each step of an episode up to the horizon, the chance of each state, (S,)."""
        occupancy = self.start
        for _ in range(horizon):
            yield occupancy
            occupancy = occupancy @ self.transitions


def joint_policy(probabilities: Floats, n_actions: Any) -> Floats:
    """The chance of each joint action, from one state's (N, A). The last agent varies fastest."""
    return reduce(np.kron, (row[:n] for row, n in zip(probabilities, n_actions, strict=True)))


def gymnasium_chain(env: Any, policy: Any) -> Chain:
    """The chain of an unwrapped Gymnasium environment with a table `P`."""
    n_states = int(env.observation_space.n)
    table = as_table(policy).probabilities(n_states, [int(env.action_space.n)])[:, 0]
    transitions = np.zeros((n_states, n_states))
    rewards = np.zeros(n_states)
    for (state, action), chance in np.ndenumerate(table):
        for probability, next_state, reward, terminated in env.P[state][action]:
            rewards[state] += chance * probability * reward
            if not terminated:
                transitions[state, next_state] += chance * probability
    return Chain(transitions, rewards, as_distributions("start", env.initial_state_distrib))
