"""The ways in which an evaluation trains its critic. `defaults.py` chooses one."""

import math
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics import ConsensusLSTD, Critic, Network, NeuralTD, Transitions
from marlpe.critics.base.td import TDCritic, automatic_step
from marlpe.critics.rules.schedules import FallingSquare
from marlpe.evaluation.validation import Folds, best_strength
from marlpe.wrappers.features.default import Default

AnyCritic = TypeVar("AnyCritic", bound=Critic)

_GUESSED_RIDGE = 10.0  # for each sample, over the number of episodes
_RANGE_OVER_USUAL = 6.0  # of a feature's size
_CLEAR_GAIN = 0.05  # in the squared error
_MOST_VALIDATED = 2560  # features. Validation solves about 30 systems, and holds 6 matrices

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
    """One pass, and then the ridge that does best in cross-validation.

    Args:
        default: the default features, which say how to share out the ridge. The user's features
            get a ridge only where that clearly does better than none.
    """

    def __init__(self, critic: ConsensusLSTD, default: Default | None) -> None:
        super().__init__(critic)
        d = critic.n_features
        self._is_default = default is not None
        self._shares = default.penalised if default else np.full(d, 1 / d)
        self._unsized = np.flatnonzero(default.is_unsized) if default else slice(None)
        self._lowest = np.full(d, np.inf)[self._unsized]
        self._highest = -self._lowest
        self._folds = Folds(critic) if self._shares.any() and d <= _MOST_VALIDATED else None

    def update(self, transitions: Transitions) -> None:
        (self._folds or self.critic).update(transitions)
        unsized = transitions.features.reshape(-1, len(self._shares))[:, self._unsized]
        self._lowest = np.minimum(self._lowest, unsized.min(0))
        self._highest = np.maximum(self._highest, unsized.max(0))

    def finish(self, n_episodes: int) -> ConsensusLSTD:
        everyone = list(range(self.critic.network.n_agents))
        self.critic = self.with_ridge(self.critic, everyone, n_episodes)
        return self.critic

    def with_ridge(
        self, critic: ConsensusLSTD, places: list[int], n_episodes: int
    ) -> ConsensusLSTD:
        """The critic of the agents at these places, with the ridge that suits their rewards."""
        ridge = self._ridge(places, n_episodes) if self._shares.any() else 0.0
        ridged = replace(critic, ridge=ridge)
        ridged.load_state_dict(critic.state_dict())
        return ridged

    def _ridge(self, places: list[int], n_episodes: int) -> Floats | float:
        shares = self._shares.copy()
        # By the range and not the mean square, or a rare event would get almost no ridge.
        shares[self._unsized] *= np.square((self._highest - self._lowest) / _RANGE_OVER_USUAL)
        guess = _GUESSED_RIDGE / n_episodes
        if self._folds is None or not self._folds.validation.is_possible:
            return guess * shares if self._is_default else 0.0
        validation = self._folds.validation
        if not self._is_default:
            shares[validation.scored.is_clock()] = 0  # those keep the value at the start unbiased

        def error_of(strength: float) -> float:
            return validation.squared_error(places, strength * shares)

        best = best_strength(error_of, guess)
        is_worth_it = self._is_default or error_of(best) < (1 - _CLEAR_GAIN) * error_of(0.0)
        return best * shares if is_worth_it else 0.0


class SharedTraining(Training[ConsensusLSTD]):
    """A team's LSTD, whose sums are a part of those over all agents, and so need not be made twice.

    Args:
        whole: the training of all agents, which must finish first.
        places: those of the team's agents among all.
        weight: of the team's rewards, relative to theirs there.
    """

    def __init__(
        self, whole: RidgeTraining, network: Network, places: list[int], weight: float
    ) -> None:
        super().__init__(whole.critic)
        self._whole = whole
        self._network = network
        self._places = places
        self._weight = weight

    def update(self, transitions: Transitions) -> None:
        pass

    def finish(self, n_episodes: int) -> ConsensusLSTD:
        part = self._whole.critic.for_agents(self._network, self._places, self._weight)
        self.critic = self._whole.with_ridge(part, self._places, n_episodes)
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
        # As a square, so that the order of the last pass leaves little mark.
        falling = FallingSquare(first_size, passes * n_steps)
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
