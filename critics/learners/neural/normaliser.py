"""A centre and a scale for values, which are the same for every agent.

Agents with scales of their own would weigh their rewards unequally, and mix parameters that mean
different things. So each sums moments of its own, and they average those ever more rarely.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics.base.advantages import gae
from marlpe.critics.messaging.agreement import TOLERANCE, average
from marlpe.critics.messaging.channel import Channel
from marlpe.critics.rules.samples import Samples

_SLACK = 5.0  # a new scale takes new modules, so the old may be off by this factor
_LEARNABLE = 100.0  # a module can learn values that are off its unit by up to this factor
_LEAST_SPREAD = 0.03  # of the mean, for returns that hardly vary


class Normaliser(NamedTuple):
    """What each of N agents holds.

    The shift brings an agent's mean reward to the team's. Shifts sum to zero, so the team's value
    stays as it is, but agents drift apart far less between rounds. The own view has none.
    """

    centre: Floats  # (N,)
    scale: Floats  # (N,), and 0 until there has been a reward
    shift: Floats  # (N,)
    moments: Floats  # (N, 3): of rewards, returns and their squares, since the last agreement

    @classmethod
    def unset(cls, n_agents: int) -> Self:
        centre, scale, shift = np.zeros((3, n_agents))
        return cls(centre, scale, shift, moments=np.zeros((n_agents, 3)))

    @property
    def unit(self) -> Floats:
        """The scale, or 1 until there is one."""
        return np.where(self.scale > 0, self.scale, 1.0)

    def can_follow(self, new: Self) -> bool:
        """Whether values have only spread out, and no further than a module can learn."""
        has_spread = (self.unit <= new.unit) & (new.unit < _LEARNABLE * self.unit)
        return bool(np.all(has_spread & (np.abs(new.centre - self.centre) < _SLACK * new.unit)))

    def resolves(self, new: Self) -> bool:
        """Whether what a module learned in this unit is more than noise in the new one."""
        return bool(np.all(self.unit < _LEARNABLE * new.unit))

    def after(
        self, rollout: Samples, number: int, gamma: float, view: str, channel: Channel
    ) -> Self:
        """The normaliser with one more rollout. Agents talk if its `number` is a power of two."""
        shift = self.shift
        rewards = rollout.rewards.mean((0, 1))
        if number == 1 and view == "shared":
            shift = average(channel, rewards[:, None], TOLERANCE)[:, 0] - rewards
        is_alive = channel.topology.alive(channel.next_round)
        if shift[~is_alive].any():  # the shifts of the agents that are left must sum to zero again
            shift = shift - average(channel, shift[:, None], TOLERANCE)[:, 0]
        returns = _returns(rollout, rollout.rewards + shift, gamma)
        latest = rewards, returns.mean((0, 1)), np.square(returns).mean((0, 1))
        moments = self.moments + np.column_stack(latest)
        if number.bit_count() > 1:
            return self._replace(shift=shift, moments=moments)

        own = moments / math.ceil(number / 2)  # over the rollouts since the last agreement
        team_reward, mean, square = average(channel, own, TOLERANCE).T
        spread = np.sqrt(np.maximum(square - mean**2, (_LEAST_SPREAD * mean) ** 2))
        size = np.hypot(spread, mean - self.centre)
        is_off = (spread > 0) & ((size > _SLACK * self.scale) | (spread < self.scale / _SLACK))
        is_off &= channel.topology.alive(channel.next_round)  # all would start again with it
        return self._replace(
            centre=np.where(is_off, mean, self.centre),
            scale=np.where(is_off, spread, self.scale),
            shift=team_reward - own[:, 0] if view == "shared" else shift,
            moments=np.zeros_like(moments),
        )


def _returns(samples: Samples, rewards: Floats, gamma: float) -> Floats:
    """Returns without a critic: where the samples stop, the best constant stands for the rest."""
    fading = (1 - gamma * ~samples.terminated).sum((0, 1))
    constant = np.full(rewards.shape, rewards.sum((0, 1)) / np.where(fading > 0, fading, 1))
    flags = samples.terminated, samples.truncated
    return constant + gae(rewards, constant, constant, *flags, gamma, 1.0)
