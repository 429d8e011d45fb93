"""OpenSpiel's games, through shimmy's `OpenSpielCompatibilityV0`."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv

from marlpe._core.arrays import ByAgent
from marlpe.wrappers.environments.turn_based import Turns

_SEEDS = ("seed", "rng_seed")


def accepts(env: Any) -> bool:
    kinds = type(env.unwrapped).__mro__ if isinstance(env, AECEnv) else ()
    return any(kind.__module__ == "shimmy.openspiel_compatibility" for kind in kinds)


def adapt(env: Any) -> "OpenSpielAdapter":
    return OpenSpielAdapter(env)


class OpenSpielAdapter(Turns):
    """A step is one move of the game: by one player, or by all at once if it is simultaneous.

    Rewards are what the move adds to the game's own `returns()`. Shimmy's repeat on dead turns and
    while it collects simultaneous actions, and miss what is paid just before a chance move.
    """

    def __init__(self, env: AECEnv) -> None:
        super().__init__(env)
        game = self.unwrapped._env  # noqa: SLF001 - shimmy shows it nowhere else before a reset
        kind = game.get_type()
        self.spec = EnvSpec(f"open_spiel/{kind.short_name}")  # so that a report names the game
        known = kind.parameter_specification
        given = game.get_parameters()
        self._parameters = {name: value for name, value in given.items() if name in known}
        self._pays_along_the_way = kind.reward_model.name == "REWARDS"
        # Most games leave their chance moves to shimmy. The others draw from a seed of their own.
        draws_itself = kind.chance_mode.name == "SAMPLED_STOCHASTIC"
        self._seed_parameters = [name for name in _SEEDS if draws_itself and name in known]

    @property
    def agents_to_act(self) -> list[Hashable]:
        if not self.agents:
            return []
        if not self.unwrapped.game_state.is_simultaneous_node():
            return [self.env.agent_selection]
        return [agent for agent in self.agents if self.unwrapped.infos[agent]["action_mask"].any()]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        shimmy = self.unwrapped
        config = shimmy.config
        seeds = {} if seed is None else dict.fromkeys(self._seed_parameters, seed)
        # A reset loads the game anew by its bare name, with no parameters but those of `config`.
        shimmy.config = self._parameters | (config or {}) | seeds
        try:
            result = super().reset(seed, options)
        finally:
            shimmy.config = config
        # Shimmy truncates at the longest that a game can be, but counts the chance moves too, which
        # that length leaves out: Kuhn poker would end after one bet.
        shimmy.game_length = -math.inf
        self._returns = np.zeros(len(self.possible_agents))
        return result

    def _make_moves(self, actions: Mapping[Hashable, Any]) -> None:
        for agent in self.agents_to_act:
            self._move(actions[agent])
        state = self.unwrapped.game_state
        if self._pays_along_the_way or state.is_terminal():
            returns = np.array(state.returns())
            rewards = (returns - self._returns).tolist()
            self._rewards.update(zip(self.possible_agents, rewards, strict=True))
            self._returns = returns

    def _take_turn(self, action: Any) -> None:
        self.env.step(action)
