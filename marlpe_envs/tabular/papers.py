"""The tabular tasks of the two papers."""

from typing import Any, ClassVar

import numpy as np

from marlpe._core import checks
from marlpe.envs.tabular import dynamics
from marlpe.envs.tabular.mdp import TabularMDP

_MOST_AGENTS = 100_000
_MOST_JOINT_AGENTS = 24  # the exact answer sums over all 2^N joint actions
_MOST_STATES = 10_000


class SyntheticMDP(TabularMDP):
    """The random task of the local-TD paper (its appendix A.1). It never ends.

    Agents have two actions, which do not move the state. Mean rewards are uniform on [0, 4], and
    rewards are within 0.5 of them. `.features` is the paper's table, with rows of length 1.

    Args:
        rewards: "own" gives an agent a mean for each state and action of its own. "joint" gives it
            one for each state and joint action, as the paper does. That makes all agents alike on
            average, so that they learn well without talking.
        instance: the seed of the task. `reset(seed)` seeds only the trajectory.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "synthetic_v0", "render_modes": []}

    def __init__(
        self,
        n_agents: int = 20,
        n_states: int = 10,
        n_features: int = 5,
        rewards: str = "own",
        instance: int = 0,
        max_cycles: int | None = None,
    ) -> None:
        is_joint = checks.choice("rewards", rewards, ("own", "joint")) == "joint"
        if is_joint:
            checks.integer("n_agents with joint rewards", n_agents, 1, _MOST_JOINT_AGENTS)
        checks.integer("n_agents", n_agents, 1, _MOST_AGENTS)
        checks.integer("n_states", n_states, 1, _MOST_STATES)
        checks.integer("n_features", n_features, 1, _MOST_STATES)
        rng = np.random.default_rng(checks.integer("instance", instance, 0))
        transitions = rng.random((n_states, n_states))
        features = rng.random((n_states, n_features))
        shape = (n_states, 2, n_agents)
        super().__init__(
            transitions / transitions.sum(1, keepdims=True),
            np.full(shape, 4.0) if is_joint else rng.uniform(0, 4, shape),
            reward_noise=0.5,
            features=features / np.linalg.norm(features, axis=1, keepdims=True),
            max_cycles=max_cycles,
        )
        if is_joint:  # a table of these would take gigabytes
            hash_seed = int(rng.integers(2**63))
            self._tables = self._tables._replace(reward_kind=dynamics.HASHED, hash_seed=hash_seed)


class ThreeStateChain(TabularMDP):
    """The chain of the primal-dual paper (its section 5): three states, each as likely to be next.

    Each agent has a fixed reward for each state, uniform on [0, `max_reward`], and no choice of
    action. `.features` is the paper's table. It never ends, and the paper's gamma is 0.8.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "three_state_v0", "render_modes": []}

    def __init__(
        self,
        n_agents: int = 8,
        max_reward: float = 1.0,
        instance: int = 0,
        max_cycles: int | None = None,
    ) -> None:
        rng = np.random.default_rng(checks.integer("instance", instance, 0))
        shape = (3, checks.integer("n_agents", n_agents, 1, _MOST_AGENTS))
        super().__init__(
            np.full((3, 3), 1 / 3),
            rng.uniform(0, checks.positive("max_reward", max_reward), shape),
            features=[[1, 0], [0, 1], [1, 0]],
            max_cycles=max_cycles,
        )
