"""Steps from a PettingZoo parallel environment."""

from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from marlpe._core.arrays import as_floats
from marlpe._core.quantity import layers, own_limit
from marlpe._core.steps import Steps
from marlpe.wrappers.environments.states import Reader, make_reader, read_next
from marlpe.wrappers.environments.time_limits import lifted
from marlpe.wrappers.policies.actor import Actor
from marlpe.wrappers.rollout import seeds

_last_users: WeakValueDictionary[int, "Stepper"] = WeakValueDictionary()  # by environment


@dataclass(frozen=True)
class Run:
    """How episodes are to be run."""

    view: str
    seed: int
    limit: int | None  # where we cut an episode
    lifts: bool  # whether to run past the environment's own limit
    masks_bind: bool
    seeds_globals: bool

    def begin(self, episode: int) -> tuple[int, int]:
        """The seeds of an episode's environment and policy."""
        if self.seeds_globals:
            seeds.seed_globals(seeds.derive(self.seed, seeds.Stream.GLOBALS, episode))
        streams = seeds.Stream.ENVIRONMENT, seeds.Stream.POLICY
        env_seed, policy_seed = (seeds.derive(self.seed, stream, episode) for stream in streams)
        return env_seed, policy_seed


class Stepper:
    """The `Source` that calls `reset` and `step`. It never steps ahead of what is taken."""

    reader: Reader | None = None

    def __init__(self, env: Any, policy: Any, run: Run) -> None:
        self._env, self._run, self._actor = env, run, Actor(policy, env, run.masks_bind)
        self._agents = list(env.possible_agents)
        self._known = set(self._agents)
        self._takes_turns = hasattr(env, "agents_to_act")
        inner = (layer.env for layer in layers(env) if type(layer).__name__ == "black_death_par")
        self._behind_black_death = next(inner, None)
        self.seek(0)

    def seek(self, episode: int) -> None:
        self._episode, self._time = episode, 0

    def take(self, count: int, episodes: int) -> Steps:
        if _last_users.get(id(self._env.unwrapped)) is not self and self._time > 0:
            self.seek(self._episode + 1)
            raise ValueError(
                "another stream or an evaluation has used this one's environment in mid-episode: "
                "give each its own, for example by passing an id or a function that makes one"
            )
        _last_users[id(self._env.unwrapped)] = self
        rows: list[tuple[Any, ...]] = []
        last = self._episode + episodes
        with ExitStack() as lifts:
            try:
                while len(rows) < count and self._episode < last:
                    if self._time == 0:
                        self._reset()
                    if self._run.lifts and (self._time == 0 or not rows):
                        lifts.enter_context(lifted(self._env))  # a reset may build a new limit
                    rows.append(self._step())
            except BaseException:
                self.seek(self._episode + 1)  # this episode has a gap now
                raise
        return as_steps(rows)

    def _reset(self) -> None:
        env_seed, policy_seed = self._run.begin(self._episode)
        result = self._env.reset(seed=env_seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise ValueError(
                "the environment's reset() must return (observations, infos), two dicts by agent, "
                f"got {result!r:.100}"
            )
        self._observations, self._infos = result
        self._live = self._live_agents()
        self._finished: set[Hashable] = set()
        if not self._live:
            raise ValueError("the environment has no agents after reset()")
        self._actor.reset(self._episode, policy_seed)
        self.reader = self.reader or make_reader(self._env, self._run.view)
        self._state = self.reader(self._observations)

    def _step(self) -> tuple[Any, ...]:
        env, live, time, state = self._env, self._live, self._time, self._state
        acting = env.agents_to_act if self._takes_turns else live
        seen = {agent: self._observations[agent] for agent in acting}
        result = env.step(self._actor.act(seen, self._infos or {}, time))
        if time == 0:
            self._check_form(result)
        self._observations, paid, stopped, cut, self._infos = result
        timed_out = []
        if list(env.agents) != live or any(stopped.values()) or any(cut.values()):
            # Some environments go on listing an agent that has finished.
            self._finished &= set(env.agents)
            self._finished |= {a for a in env.agents if stopped.get(a) or cut.get(a)}
            self._live = [a for a in self._live_agents() if a not in self._finished]
            timed_out = [a for a in live if cut.get(a) and not stopped.get(a)]
        if self._behind_black_death is not None and not self._behind_black_death.agents:
            # That wrapper hides the flags, and would tell of the end only after an empty step.
            self._live, timed_out = [], live if time + 1 == own_limit(env) else []

        assert self.reader is not None
        self._state = read_next(self.reader, self._observations, state, has_ended=not self._live)
        ends = not self._live or time + 1 == self._run.limit
        self._episode, self._time = (self._episode + 1, 0) if ends else (self._episode, time + 1)
        rewards = [as_reward(paid.get(agent, 0.0)) for agent in self._agents]
        return state, rewards, self._state, *self._flags(live, timed_out), time, ends

    def _check_form(self, result: Any) -> None:
        if len(result) != 5 or not all(isinstance(part, Mapping) for part in result[:4]):
            raise ValueError(
                "the environment's step() must return five dicts by agent (observations, rewards, "
                f"terminations, truncations, infos), got {[type(part).__name__ for part in result]}"
            )
        if (keys := set(result[1])) - self._known and not keys >= set(self._live):
            raise ValueError(
                f"the environment's rewards have the keys {list(result[1])!r:.200}, but its agents "
                f"are {self._agents!r:.200}"
            )

    def _flags(self, acted: list[Hashable], timed_out: list[Hashable]) -> tuple[Any, Any, Any]:
        """`terminated`, `truncated` and `present`, for the team or for each agent."""
        if self._run.view == "shared":
            return not (self._live or timed_out), bool(timed_out) and not self._live, True
        live, was_live, is_cut = set(self._live), set(acted), set(timed_out)
        return (
            [agent not in live and agent not in is_cut for agent in self._agents],
            [agent in is_cut for agent in self._agents],
            [agent in was_live for agent in self._agents],
        )

    def _live_agents(self) -> list[Hashable]:
        agents = list(self._env.agents)
        if agents != self._agents and (strangers := [a for a in agents if a not in self._known]):
            raise ValueError(f"the agent {strangers[0]!r} appeared, but is not in possible_agents")
        return agents


def as_steps(rows: list[tuple[Any, ...]]) -> Steps:
    """Arrays from single steps, each a tuple with the fields of `Steps`."""
    states, rewards, next_states, *rest = zip(*rows, strict=True)
    if len(shapes := sorted({state.shape for state in states + next_states})) > 1:
        raise ValueError(
            f"the environment's states differ in shape, {shapes[0]} and {shapes[1]}: pad them"
        )
    return Steps(np.array(states), np.array(rewards), np.array(next_states), *map(np.array, rest))


def as_reward(reward: Any) -> float:
    """A plain number, since an environment may pay in an array that it writes to again."""
    if isinstance(reward, (float, int, np.floating, np.integer)):
        return float(reward)
    if (array := as_floats("a reward", reward)).size != 1:
        raise ValueError(f"each agent's reward must be one number, got {reward!r:.80}")
    return array.item()
