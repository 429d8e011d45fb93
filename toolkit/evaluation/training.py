"""The ways in which an evaluation trains its critic. `defaults.py` chooses one."""

import math
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from marlpe.critics import ConsensusLSTD, Critic, Network, NeuralTD, Transitions
from marlpe.critics.base.td import TDCritic, automatic_step
from marlpe.wrappers.features.default import Default

AnyCritic = TypeVar("AnyCritic", bound=Critic)

_RIDGE = 0.02  # for each sample, when there are as many features as episodes
_LARGEST_OVER_USUAL = 3.0  # of a feature's size
_EPISODES_A_WEIGHT = 2  # with fewer, doubtful features would fit mostly noise

_MOST_BYTES = 2**29  # held at a time. Beyond that, the older half is learned from and dropped.

_TD_STEPS = 750_000  # in all passes together
_TD_PASSES = (8, 2000)  # the fewest and the most
_LONGEST_FULL_TRACE = 5  # in steps. A longer trace shortens the step size in proportion

_NEURAL_PASSES = 12
_FIRST_STEP_SIZE = 0.007
_ROLLOUTS_A_PASS = 32
_ROLLOUT_RANGE = (32, 4096)  # in steps
_FEWEST_ROLLOUTS = 64  # in all passes together


class Training(Generic[AnyCritic]):
    """One pass over the training steps, as they come.

    Attributes:
        critic: as it stands.
    """

    def __init__(self, critic: AnyCritic) -> None:
        self.critic = critic

    def update(self, transitions: Transitions) -> None:
        """Take in the next steps."""
        self.critic.update(transitions)

    def finish(self, n_episodes: int) -> AnyCritic:
        """The critic that has learned from those episodes. Its agents have yet to agree."""
        return self.critic


class RidgeTraining(Training[ConsensusLSTD]):
    """One pass, and then a ridge that shrinks with the number of episodes.

    Args:
        default: the default features, which say how to share out the ridge.
    """

    def __init__(self, critic: ConsensusLSTD, default: Default) -> None:
        super().__init__(critic)
        self._penalised = default.penalised
        self._unsized = np.flatnonzero(default.is_unsized)
        self._largest = np.zeros(len(self._unsized))

    def update(self, transitions: Transitions) -> None:
        super().update(transitions)
        unsized = transitions.features.reshape(-1, len(self._penalised))[:, self._unsized]
        self._largest = np.maximum(self._largest, np.abs(unsized).max(0, initial=0))

    def finish(self, n_episodes: int) -> ConsensusLSTD:
        shares = self._penalised.copy()
        is_doubtful = shares > 1  # the many numbers of a large state that do not go with the reward
        shortage = _EPISODES_A_WEIGHT * np.count_nonzero(is_doubtful) / n_episodes
        shares[is_doubtful] *= max(shortage, 1) ** 2
        penalised = shares.copy()
        # By the largest and not the mean square, or a rare event would get almost no ridge.
        penalised[self._unsized] *= np.square(self._largest / _LARGEST_OVER_USUAL)
        # A feature whose share is above 1 can fit less, and so counts for less.
        n_features = np.sum(1 / np.maximum(shares[penalised > 0], 1))
        strength = _RIDGE * n_features / n_episodes
        ridged = replace(self.critic, ridge=strength * penalised)
        ridged.load_state_dict(self.critic.state_dict())
        self.critic = ridged
        return ridged


class SharedTraining(Training[ConsensusLSTD]):
    """A team's LSTD, whose sums are a part of those over all agents, and so need not be made twice.

    Args:
        whole: the training of all agents, which must finish first.
        places: those of the team's agents among all.
        weight: of the team's rewards, relative to theirs there.
    """

    def __init__(
        self, whole: Training[ConsensusLSTD], network: Network, places: list[int], weight: float
    ) -> None:
        super().__init__(whole.critic)
        self._take_part = lambda: whole.critic.for_agents(network, places, weight)

    def update(self, transitions: Transitions) -> None:
        pass

    def finish(self, n_episodes: int) -> ConsensusLSTD:
        self.critic = self._take_part()
        return self.critic


class ReplayTraining(Training[AnyCritic], ABC):
    """Several passes, for a critic that learns little from one.

    The policy is fixed, so old steps are as good as new ones. And once the number of steps is
    known, the step size can fall to zero, which leaves less noise and less drift between agents.
    """

    def __init__(self, critic: AnyCritic) -> None:
        super().__init__(critic)
        self._held: list[Transitions] = []

    def update(self, transitions: Transitions) -> None:
        self._held.append(deepcopy(transitions))
        if sum(2 * each.features.nbytes + each.rewards.nbytes for each in self._held) > _MOST_BYTES:
            self._learn_and_drop(math.ceil(len(self._held) / 2), is_last=False)

    def finish(self, n_episodes: int) -> AnyCritic:
        if self._held:
            self._learn_and_drop(len(self._held), is_last=True)
        return self.critic

    def _learn_and_drop(self, n_parts: int, is_last: bool) -> None:
        parts = self._held[:n_parts]
        parts[-1].truncated[-1] = ~parts[-1].terminated[-1]  # the next pass does not follow from it
        self._replay(parts, is_last)
        del self._held[:n_parts]

    @abstractmethod
    def _replay(self, parts: list[Transitions], is_last: bool) -> None:
        """Learn from these steps. Unless they are the last, more will follow."""


class TDTraining(ReplayTraining[TDCritic]):
    """Passes of a linear TD learner, with a step size that falls from a safe one to zero."""

    def _replay(self, parts: list[Transitions], is_last: bool) -> None:
        critic = self.critic
        n_steps = sum(map(len, parts))
        passes = int(np.clip(math.ceil(_TD_STEPS / n_steps), *_TD_PASSES))
        trace_share = min(1, _LONGEST_FULL_TRACE * (1 - critic.gamma * critic.lam))
        one_step = automatic_step(replace(critic, lam=0.0))
        first_size = float(one_step * trace_share / (max(map(_largest_square, parts)) or 1))

        def falling(time: int) -> float:
            # As a square, so that the order of the last pass leaves little mark.
            return first_size * (1 - time / (passes * n_steps)) ** 2

        learner = replace(critic, step_size=falling, initial_weights=critic.weights)
        _take_traffic(learner, critic)
        _run_passes(learner, parts, passes)
        # Only the weights go on: the other vectors of a scheme belong to its step size.
        self.critic = replace(critic, initial_weights=learner.weights)
        _take_traffic(self.critic, learner)


class NeuralTraining(ReplayTraining[NeuralTD]):
    """Passes of a neural critic. It fills in the settings that were left open."""

    def _replay(self, parts: list[Transitions], is_last: bool) -> None:
        n_steps = sum(map(len, parts))
        start = int(self.critic.state_dict()["time"])
        if self.critic.rollout is None and start == 0:
            rollout = np.clip(n_steps // _ROLLOUTS_A_PASS, *_ROLLOUT_RANGE)
            self.critic = replace(self.critic, rollout=int(rollout))
        critic = self.critic
        fewest_passes = _FEWEST_ROLLOUTS * critic.rollout_length / n_steps
        passes = math.ceil(max(_NEURAL_PASSES, fewest_passes) / critic.epochs)

        def falling(time: int) -> float:
            return _FIRST_STEP_SIZE * min(1 - (time - start) / (passes * n_steps), 1)

        # The schedule goes to a copy: a critic that held a function could not be saved whole.
        anneals = is_last and critic.step_size is None and critic.optimizer is None
        learner = replace(critic, step_size=falling) if anneals else critic
        learner.load_state_dict(critic.state_dict())
        _run_passes(learner, parts, passes)
        critic.load_state_dict(learner.state_dict())


def _largest_square(transitions: Transitions) -> float:
    """The largest |features|^2, of the states and of the next states that count."""
    next_features = transitions.next_features[~transitions.terminated]
    squares = (np.square(each).sum(-1) for each in (transitions.features, next_features))
    return max(each.max(initial=0.0) for each in squares)


def _run_passes(critic: Critic, parts: list[Transitions], passes: int) -> None:
    for _ in range(passes):
        for part in parts:
            critic.update(part)


def _take_traffic(critic: Critic, source: Critic) -> None:
    critic.load_state_dict(critic.state_dict() | {"traffic": source.state_dict()["traffic"]})
