"""Several passes over an evaluation's training steps, for a critic that learns little from one."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np

from marlpe.critics import NeuralTD, Transitions

_PASSES = 12
_MOST_BYTES = 2**29  # held at a time. Beyond that, the older half is learned from and dropped.
_FIRST_STEP_SIZE = 0.007
_ROLLOUTS_A_PASS, _SHORTEST, _LONGEST = 32, 32, 4096
_FEWEST_ROLLOUTS = 64


class Replay:
    """Stands in for a `NeuralTD` during training, and fills in what its settings leave open.

    The policy is fixed, so old steps are as good as new ones. And once the number of steps is
    known, the step size can fall to zero, which leaves less noise and less drift between agents.
    """

    def __init__(self, critic: NeuralTD) -> None:
        self._critic = critic
        self._held: list[Transitions] = []

    def update(self, part: Transitions) -> None:
        """Keep a copy of these steps."""
        if not len(part):
            return
        self._held.append(deepcopy(part))
        if sum(2 * each.features.nbytes + each.rewards.nbytes for each in self._held) > _MOST_BYTES:
            half = math.ceil(len(self._held) / 2)
            older, self._held = self._held[:half], self._held[half:]
            self._learn(older, is_last=False)

    def finish(self) -> NeuralTD:
        """The trained critic."""
        if self._held:
            self._learn(self._held, is_last=True)
            self._held = []
        return self._critic

    def _learn(self, parts: list[Transitions], is_last: bool) -> None:
        critic, n_steps = self._critic, sum(map(len, parts))
        start = int(critic.state_dict()["time"])
        if critic.rollout is None and start == 0:
            rollout = np.clip(n_steps // _ROLLOUTS_A_PASS, _SHORTEST, _LONGEST)
            critic = replace(critic, rollout=int(rollout))
        least = _FEWEST_ROLLOUTS * critic.rollout_length / n_steps
        passes = math.ceil(max(_PASSES, least) / critic.epochs)

        def falling(time: int) -> float:
            return _FIRST_STEP_SIZE * min(1 - (time - start) / (passes * n_steps), 1)

        is_open = is_last and critic.step_size is None and critic.optimizer is None
        learner = replace(critic, step_size=falling) if is_open else critic
        learner.load_state_dict(critic.state_dict())
        parts[-1].truncated[-1] = ~parts[-1].terminated[-1]  # the first step does not follow it
        for part in parts * passes:
            learner.update(part)
        critic.load_state_dict(learner.state_dict())
        self._critic = critic
