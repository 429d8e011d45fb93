"""Features as observations, for code with its own loop."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from marlpe._core import checks
from marlpe._core.arrays import ByAgent, Floats
from marlpe.wrappers.environments.opening import env_maker, steppable
from marlpe.wrappers.environments.states import make_reader, read_next
from marlpe.wrappers.policies.masks import find_mask
from marlpe.wrappers.stream import FeatureStream


class FeatureWrapper(BaseParallelWrapper):
    """A PettingZoo parallel environment whose observations are features, (d,) for each agent.

    Rewards and flags pass through unchanged. `infos[agent]["observation"]` holds the environment's
    own observation, for a policy that needs it.

    Args:
        env: as for `FeatureStream`, but not a vector environment. Where agents take turns, those
            in `agents_to_act` are to move.
        features: as for `FeatureStream`. Whatever they leave open is fitted to a warm-up of the
            random policy, with `gamma` and `seed`. Pass `stream.features` to match a stream.
        view: "shared" for features of the global state, "own" for those of each observation.
    """

    def __init__(
        self,
        env: Any,
        features: Any = None,
        *,
        view: str = "shared",
        gamma: float = 0.99,
        seed: int = 0,
    ) -> None:
        make = env_maker(env, None)
        env = steppable(make() if make else env)
        if not isinstance(env, ParallelEnv):
            raise ValueError(f"env must be a single environment, not a vector: got {env!r:.80}")
        super().__init__(env)
        self.view = checks.choice("view", view, checks.VIEWS)
        stream = FeatureStream(env, gamma=gamma, features=features, view=view, seed=seed)
        self.features = stream.features
        self.n_features = stream.n_features
        self.observation_spaces = {
            agent: spaces.Box(-np.inf, np.inf, (self.n_features,), np.float64)
            for agent in env.possible_agents
        }
        self._rows = {agent: row for row, agent in enumerate(env.possible_agents)}
        self._is_seeded = False

    def observation_space(self, agent: Hashable) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is None and not self._is_seeded:  # or every run would follow on from the warm-up
            seed = int(np.random.default_rng().integers(2**31))
        observations, infos = self.env.reset(seed=seed, options=options)
        self._is_seeded = True
        self._time = 0
        self._reader = make_reader(self.env, self.view)
        self._state = self._reader(observations)
        return self._observe(observations, infos)

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[ByAgent, ...]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._time += 1
        self._state = read_next(self._reader, observations, self._state, not self.env.agents)
        features, infos = self._observe(observations, infos)
        return features, rewards, terminated, truncated, infos

    def _observe(self, observations: ByAgent, infos: ByAgent) -> tuple[ByAgent, ByAgent]:
        """The features by agent, and the infos with the environment's own observations added."""
        features: Floats = self.features(self._state, self._time)  # ([N], d)
        by_agent = {}
        infos = dict(infos)
        for agent, observation in observations.items():
            if agent not in self._rows:
                continue
            seen = features[self._rows[agent]] if self.view == "own" else features
            by_agent[agent] = seen.copy()
            infos[agent] = {**infos.get(agent, {}), "observation": observation}
            mask = find_mask(observation, None)
            if mask is not None:
                infos[agent]["action_mask"] = mask
        return by_agent, infos
