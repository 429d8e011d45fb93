"""The critic and the estimators of one team, or of all agents together."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marlpe._core.steps import OWN_VIEW, Steps
from marlpe.critics import Critic, Traffic
from marlpe.estimators.collection import TeamEstimators
from marlpe.estimators.intervals import Moments
from marlpe.evaluation.training import Training
from marlpe.wrappers.rollout.featurising import Experience, as_transitions


@dataclass(eq=False)
class Assessment:
    """Gets the steps of all agents, and reads its own agents' part of them.

    Attributes:
        places: those of its agents on the agent axis.
        weight: of each reward. With the number of its agents, their mean reward is their sum.
        training: `None` once it is finished, and for a team that cannot have a critic.
        critic: once it is trained, and its agents have agreed.
    """

    agents: tuple[Hashable, ...]
    places: list[int] | slice
    weight: int
    training: Training[Any] | None
    estimators: TeamEstimators
    critic: Critic | None = None

    def train(self, steps: Steps, task: Experience) -> None:
        own = self._own_part(steps)
        if self.training:
            self.training.update(replace(as_transitions(own, task), agents=self.agents))
        self.estimators.add(own)

    def finish_training(self, n_episodes: int) -> None:
        if self.training:
            self.critic = self.training.finish(n_episodes)
            self.critic.agree()
            self.training = None  # it may hold hundreds of megabytes

    def test(self, held_out: Steps) -> None:
        own = self._own_part(held_out)
        if self.critic is None:
            self.estimators.add(own)
        else:
            self.estimators.add_held_out(own, self.critic)

    def has_skewed_returns(self, largest_reward: float) -> bool:
        returns = Moments.of(np.column_stack(list(self.estimators.returns.by_episode().values())))
        return bool(np.any(returns.are_skewed() & ~returns.ties(largest_reward)))

    def findings(self, largest_reward: float) -> dict[str, Any]:
        """The attributes of its `Report` that tell of its critic."""
        critic = self.critic
        fit = self.estimators.critic_fit
        explained, baseline = fit.explained_variances(self.weight * largest_reward)
        return {
            "critic": critic,
            "values": self.estimators.start_values.values(critic) if critic else np.zeros(0),
            "traffic": critic.traffic if critic else Traffic(),
            "explained_variance": explained,
            "baseline_explained_variance": baseline,
            "held_out": fit.pairs,
        }

    def _own_part(self, steps: Steps) -> Steps:
        own: dict[str, Any] = {"rewards": steps.rewards[:, self.places]}
        if self.weight != 1:
            own["rewards"] = self.weight * own["rewards"]
        if steps.present.ndim == 2:
            own |= {name: getattr(steps, name)[:, self.places] for name in OWN_VIEW}
        return steps._replace(**own)
