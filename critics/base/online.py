"""A critic's errors on samples that it is about to learn from."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.transitions import Transitions
from marlpe.critics.base.critic import Critic
from marlpe.critics.base.td import TDCritic


def errors_while_learning(critic: Critic, batch: Transitions) -> Floats:
    """Learn from a stream's batch, and return each agent's TD errors, (T, N).

    Each error is by the values from just before its sample was learned. The batch has no ratios,
    and its agents are in the network's order.
    """
    is_ours = type(critic).__module__.startswith("marlpe.")  # a subclass may update in its own way
    if is_ours and isinstance(critic, TDCritic):
        errors = critic._learn_with_errors(batch)
        if errors is not None:
            return errors

    values = np.empty((2, *batch.rewards.shape))
    both_states = np.stack([batch.features, batch.next_features], axis=1)
    has_ended = np.column_stack([batch.terminated, batch.truncated]).any(axis=1)
    for t in range(len(batch)):
        values[:, t] = critic._value(both_states[t])  # the stream has checked them
        flags = (batch.terminated[t], batch.truncated[t]) if has_ended[t] else ()
        critic.update(batch.features[t], batch.rewards[t], batch.next_features[t], *flags)
    discounts = critic.gamma * ~batch.terminated.reshape(len(batch), -1)
    return batch.rewards + discounts * values[1] - values[0]
