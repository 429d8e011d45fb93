"""The ways in which an evaluation trains its critic. `defaults.py` chooses one."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from marlpe._core.arrays import Floats
from marlpe.critics import ConsensusLSTD, Critic, NeuralTD, Transitions

AnyCritic = TypeVar("AnyCritic", bound=Critic)

_RIDGE = 0.02  # for each sample, when there are as many features as episodes

_PASSES = 12
_MOST_BYTES = 2**29  # held at a time. Beyond that, the older half is learned from and dropped.
_FIRST_STEP_SIZE = 0.007
_ROLLOUTS_A_PASS = 32
_ROLLOUT_RANGE = (32, 4096)  # in steps
_FEWEST_ROLLOUTS = 64  # in all passes together


class Training(Generic[AnyCritic]):
    """One pass over the training steps, as they come."""

    def __init__(self, critic: AnyCritic) -> None:
        self._critic = critic

    def update(self, transitions: Transitions) -> None:
        """Take in the next steps."""
        self._critic.update(transitions)

    def finish(self, n_episodes: int) -> AnyCritic:
        """The critic that has learned from those episodes. Its agents have yet to agree."""
        return self._critic


class RidgeTraining(Training[ConsensusLSTD]):
    """One pass, and then a ridge that shrinks with the number of episodes.

    Args:
        penalised: (d,), each feature's usual square, or 0 if the ridge must leave it alone.
    """

    def __init__(self, critic: ConsensusLSTD, penalised: Floats) -> None:
        super().__init__(critic)
        self._penalised = penalised

    def finish(self, n_episodes: int) -> ConsensusLSTD:
        strength = _RIDGE * np.count_nonzero(self._penalised) / n_episodes
        ridged = replace(self._critic, ridge=strength * self._penalised)
        ridged.load_state_dict(self._critic.state_dict())
        return ridged


class ReplayTraining(Training[NeuralTD]):
    """Several passes, for a critic that learns little from one. It fills in settings left open.

    The policy is fixed, so old steps are as good as new ones. And once the number of steps is
    known, the step size can fall to zero, which leaves less noise and less drift between agents.
    """

    def __init__(self, critic: NeuralTD) -> None:
        super().__init__(critic)
        self._held: list[Transitions] = []

    def update(self, transitions: Transitions) -> None:
        self._held.append(deepcopy(transitions))
        if sum(2 * each.features.nbytes + each.rewards.nbytes for each in self._held) > _MOST_BYTES:
            half = math.ceil(len(self._held) / 2)
            self._replay(self._held[:half], is_last=False)
            del self._held[:half]

    def finish(self, n_episodes: int) -> NeuralTD:
        if self._held:
            self._replay(self._held, is_last=True)
            self._held = []
        return self._critic

    def _replay(self, parts: list[Transitions], is_last: bool) -> None:
        n_steps = sum(map(len, parts))
        start = int(self._critic.state_dict()["time"])
        if self._critic.rollout is None and start == 0:
            rollout = np.clip(n_steps // _ROLLOUTS_A_PASS, *_ROLLOUT_RANGE)
            self._critic = replace(self._critic, rollout=int(rollout))
        critic = self._critic
        fewest_passes = _FEWEST_ROLLOUTS * critic.rollout_length / n_steps
        passes = math.ceil(max(_PASSES, fewest_passes) / critic.epochs)

        def falling(time: int) -> float:
            return _FIRST_STEP_SIZE * min(1 - (time - start) / (passes * n_steps), 1)

        # The schedule goes to a copy: a critic that held a function could not be saved whole.
        anneals = is_last and critic.step_size is None and critic.optimizer is None
        learner = replace(critic, step_size=falling) if anneals else critic
        learner.load_state_dict(critic.state_dict())
        parts[-1].truncated[-1] = ~parts[-1].terminated[-1]  # the next pass does not follow from it
        for _ in range(passes):
            for part in parts:
                learner.update(part)
        critic.load_state_dict(learner.state_dict())
