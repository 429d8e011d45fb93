"""A PettingZoo parallel environment as the one copy of itself."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import Any

from gymnasium.spaces import Space

from marlpe._core.arrays import ByAgent, Flags
from marlpe._core.policy import Copies, Observed, StepResult, stacked
from marlpe._core.quantity import layers, own_limit
from marlpe.wrappers.environments.dialects import zombies
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.mask_methods import (
    MaskMethod,
    find_mask_method,
    holds_mask,
    with_mask,
)
from marlpe.wrappers.environments.older import older_api
from marlpe.wrappers.environments.shortcuts import PastChecks
from marlpe.wrappers.environments.states import Reader, as_reward, make_reader, read_next


class ParallelCopy(Copies):
    """Steps the environment, checks what it returns, and tells which agents are still live.

    Args:
        restarts_timers: also reset what a known environment carries from one episode to the next.
        for_critic: as in `make_reader`.

    Attributes:
        infos: those of the last reset or step, by agent.
    """

    n_copies = 1

    def __init__(
        self, env: Any, view: str, restarts_timers: bool = False, for_critic: bool = True
    ) -> None:
        self.env = env
        self.agents = list(env.possible_agents)
        ever_acting = getattr(env, "possible_agents_to_act", self.agents)
        self.action_spaces = {agent: env.action_space(agent) for agent in ever_acting}
        self._view = view
        self._for_critic = for_critic
        self._past_checks = PastChecks(env)
        self._timer = zombies.spawn_timer(env) if restarts_timers else None
        self._takes_turns = hasattr(env, "agents_to_act")
        self._reader: Reader | None = None
        self._mask_method: MaskMethod | None = None
        self._has_stepped = False
        inner = (layer.env for layer in layers(env) if type(layer).__name__ == "black_death_par")
        self._behind_black_death = next(inner, None)

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self.env.observation_space(agent)

    def reset(self, seeds: Sequence[int]) -> Any:
        if self._timer:
            self._timer.reset()
        result = self._past_checks.reset(seeds[0])
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            fault = "its reset() must return (observations, infos), two dicts by agent"
            raise older_api(self.env, f"{fault}, got {result!r:.100}")
        self._observations, self.infos = result
        self._time = 0
        self._live = self._listed_agents()
        self._finished: set[Hashable] = set()
        if not self._live:
            raise ValueError("the environment has no agents after reset()")
        if self._reader is None:
            self._reader = make_reader(self.env, self._view, self._for_critic)
            self.state_space = self._reader.space
            self.state_error = self._reader.state_error
            self._mask_method = self._find_mask_method()
        self._state = self._reader(self._observations)
        return (self._state,)

    def observe(self) -> Observed:
        seen = self.seen()
        return Observed({0: seen}, lambda: stacked(seen[0], list(self.action_spaces)), ())

    def step(self, actions: dict[int, ByAgent]) -> StepResult:
        return StepResult._make(zip(self.advance(actions[0])))

    def seen(self) -> tuple[ByAgent, ByAgent]:
        """The observations of the agents that act now, and the infos by agent."""
        acting = self.env.agents_to_act if self._takes_turns else self._live
        observations = {agent: self._observations[agent] for agent in acting}
        infos = self.infos or {}
        if self._mask_method:
            masks = self._mask_method.masks(self.env, acting, list(self.action_spaces))
            infos = {**infos, **{a: with_mask(infos.get(a), mask) for a, mask in masks.items()}}
        return observations, infos

    def advance(self, actions: ByAgent) -> tuple[Any, ...]:
        """Take a step, and give this copy's row of each field of a `StepResult`."""
        result = self._past_checks.step(actions)
        if not self._has_stepped:
            self._check_form(result)
            self._has_stepped = True
        self._time += 1
        self._observations, paid, terminations, truncations, self.infos = result
        was_live = self._live
        timed_out = self._update_live(terminations, truncations)
        has_ended = not self._live
        if has_ended:  # many pay only now
            self._check_rewarded(paid, was_live)

        assert self._reader is not None
        self._state = read_next(self._reader, self._observations, self._state, has_ended)
        rewards = [as_reward(paid.get(agent, 0.0)) for agent in self.agents]
        if self._view == "own":
            terminated, truncated, present = self._own_flags(set(was_live), set(timed_out))
        else:
            terminated = has_ended and not timed_out
            truncated = has_ended and bool(timed_out)
            present = True
        # Thousands of these are held at a time. Lists would keep the garbage collector busy.
        return self._state, tuple(rewards), terminated, truncated, present, has_ended

    def restart(self, has_ended: Flags) -> Any:
        """In a federation: begin these agents' next episodes, and give the state after that."""
        for agent in compress(self.agents, has_ended):
            self._observations[agent], self.infos[agent] = self.env.restart(agent)
        self._live = list(self.agents)
        assert self._reader is not None
        self._state = self._reader(self._observations)
        return self._state

    def latest_infos(self) -> dict[int, ByAgent]:
        """Those of the last reset or step."""
        return {0: self.infos}

    def _find_mask_method(self) -> MaskMethod | None:
        observations, infos = self.seen()
        has_masks = holds_mask(*observations.values(), *infos.values())
        return find_mask_method(self.env, list(observations), self.action_spaces, has_masks)

    def _update_live(self, terminations: ByAgent, truncations: ByAgent) -> list[Hashable]:
        """Note which agents go on after a step, and return those that a time limit stopped."""
        was_live = self._live
        timed_out = []
        listed = list(self.env.agents)
        if listed != was_live or any(terminations.values()) or any(truncations.values()):
            # Some environments go on listing an agent that has finished.
            self._finished &= set(listed)
            self._finished |= {a for a in listed if terminations.get(a) or truncations.get(a)}
            self._live = [a for a in self._listed_agents() if a not in self._finished]
            timed_out = [a for a in was_live if truncations.get(a) and not terminations.get(a)]
        if self._behind_black_death is not None and not self._behind_black_death.agents:
            # SuperSuit's wrapper hides the flags, and tells of the end only after an empty step.
            self._live = []
            timed_out = was_live if self._time == own_limit(self.env) else []
        return timed_out

    def _own_flags(self, was_live: set[Hashable], timed_out: set[Hashable]) -> tuple[Any, Any, Any]:
        """`terminated`, `truncated` and `present`, each (N,)."""
        has_future = timed_out.union(self._live)
        return (
            [agent not in has_future for agent in self.agents],
            [agent in timed_out for agent in self.agents],
            [agent in was_live for agent in self.agents],
        )

    def _listed_agents(self) -> list[Hashable]:
        listed = list(self.env.agents)
        if listed != self.agents:
            known = set(self.agents)
            for agent in listed:
                if agent not in known:
                    raise ValueError(f"the agent {agent!r} appeared, but is not in possible_agents")
        return listed

    def _check_form(self, result: Any) -> None:
        if len(result) == 4:
            raise older_api(self.env, "its step() returns four values, with dones")
        if len(result) != 5 or not all(isinstance(part, Mapping) for part in result[:4]):
            raise ValueError(
                "the environment's step() must return five dicts by agent (observations, rewards, "
                f"terminations, truncations, infos), got {[type(part).__name__ for part in result]}"
            )
        self._check_rewarded(result[1], self._live)

    def _check_rewarded(self, rewards: ByAgent, live: list[Hashable]) -> None:
        """Refuse rewards that would be dropped, since they are not under their agents' names."""
        paid = set(rewards)
        if not (paid.issubset(self.agents) or paid.issuperset(live)):
            raise ValueError(
                f"the environment's rewards have the keys {list(rewards)!r:.200}, but its agents "
                f"are {self.agents!r:.200}"
            )


class GymnasiumCopy(ParallelCopy):
    """The same in less time, for the only agent of a Gymnasium environment."""

    @staticmethod
    def accepts(env: Any, view: str) -> bool:
        return type(env) is GymnasiumTeam and len(env.possible_agents) == 1 and view == "shared"

    def seen(self) -> tuple[ByAgent, ByAgent]:
        return super().seen() if self._mask_method else (self._observations, self.infos)

    def advance(self, actions: ByAgent) -> tuple[Any, ...]:
        (agent,) = self.agents
        self._observations, paid, terminations, truncations, self.infos = self.env.step(actions)
        terminated = terminations[agent]
        truncated = truncations[agent] and not terminated
        has_ended = terminated or truncated
        assert self._reader is not None
        self._state = read_next(self._reader, self._observations, self._state, has_ended)
        return self._state, (as_reward(paid[agent]),), terminated, truncated, True, has_ended
