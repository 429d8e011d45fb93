"""A critic's errors on samples that it is about to learn from."""

from typing import TypeGuard

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.transitions import Transitions
from marlpe.critics.base.critic import Critic
from marlpe.critics.base.saving import is_ours
from marlpe.critics.base.td import TDCritic
from marlpe.critics.rules.direction import td_error


def errors_while_learning(critic: Critic, batch: Transitions) -> Floats:
    """Learn from a stream's batch, and return each agent's TD errors, (T, N).

    Each error is by the values from just before its sample was learned. The batch has no ratios,
    and its agents are in the network's order.
    """
    if _learns_from_these_errors(critic):
        errors = np.empty(batch.rewards.shape)
        with critic._call("update") as save:
            samples = critic._adapter.samples(batch, None, None, None, None, None)
            found = critic._learn(samples, save, errors)
        critic._last_update.note(samples, found)
        return errors

    values = np.empty((2, *batch.rewards.shape))
    both_states = np.stack([batch.features, batch.next_features], axis=1)
    all_flags = np.column_stack([batch.terminated, batch.truncated])
    for t, has_ended in enumerate(np.count_nonzero(all_flags, axis=1).tolist()):
        values[:, t] = critic._value(both_states[t])  # the stream has checked them
        flags = (batch.terminated[t], batch.truncated[t]) if has_ended else ()
        critic.update(batch.features[t], batch.rewards[t], batch.next_features[t], *flags)
    return td_errors(batch, critic.gamma, *values)


def td_errors(batch: Transitions, gamma: float, values: Floats, next_values: Floats) -> Floats:
    """Each agent's, (T, N), from its values of a batch's states and next states."""
    discounts = np.where(batch.terminated.reshape(len(batch), -1), 0.0, gamma)
    return td_error(batch.rewards, discounts * next_values - values)


def _learns_from_these_errors(critic: Critic) -> TypeGuard[TDCritic]:
    """Whether its loop finds them anyway. A user's subclass may update in its own way."""
    if not (isinstance(critic, TDCritic) and is_ours(type(critic))):
        return False
    reports_other_weights = critic.scheme.talks_first or critic.average_from is not None
    return not (reports_other_weights or critic.average_reward or critic.n_copies)
