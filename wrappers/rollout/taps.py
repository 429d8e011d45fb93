"""Reading rewards at an inner layer of an environment, and paying them at the outermost.

The layers' methods are replaced, and no wrapper is added, so this also works on the copies of a
vector environment.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np

from marlpe.wrappers.environments.dialects.stable_baselines import accepts as is_vec_env
from marlpe.wrappers.rollout.attributes import overridden
from marlpe.wrappers.rollout.roles import Role, give_up_game, role, wrapper_name

_LIFE_LOST = "marlpe.life_lost"  # in an info: the game goes on after this end


@contextmanager
def rewards_from(layers: list[Any]) -> Iterator[None]:
    """Let the first of these vector or parallel layers pay the rewards of the last."""
    outer = layers[0]
    source = layers[-1]
    name = "step_wait" if is_vec_env(source) else "step"
    tap = _Tap(_own_method(source, name))
    step = partial(_step_with_rewards, _own_method(outer, "step"), tap)
    with _replaced(source, **{name: tap.step}), _replaced(outer, step=step):
        yield


@contextmanager
def games_from(layers: list[Any], shows_lives: bool) -> Iterator[None]:
    """Let the first of these Gymnasium layers have the rewards and episodes of the last.

    With `shows_lives`, the end of a life still shows, for a `VecEnv` whose wrappers act on it, as
    `VecFrameStack` does. `rewards_from` then hides it further out.
    """
    games = _Games(layers, shows_lives)
    with (
        _replaced(layers[-1], step=games.tap.step, reset=games.reset_source),
        _replaced(layers[0], step=games.step, reset=games.reset),
    ):
        yield


class _Tap:
    """Keeps the rewards of a layer's steps.

    Attributes:
        last_result: what the last step returned.
    """

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._rewards: list[Any] = []
        self.last_result: Any = None

    def step(self, *action: Any) -> Any:
        self.last_result = self._step(*action)
        self._rewards.append(copy(self.last_result[1]))  # some wrappers write to an array of them
        return self.last_result

    def take(self) -> list[Any]:
        """The rewards since this was last called."""
        rewards = self._rewards
        self._rewards = []
        return rewards


class _Games:
    """Plays through the lives of a game as one episode, with the rewards of the source layer."""

    def __init__(self, layers: list[Any], shows_lives: bool) -> None:
        self.tap = _Tap(_own_method(layers[-1], "step"))
        self._source_reset = _own_method(layers[-1], "reset")
        self._outer_step = _own_method(layers[0], "step")
        self._outer_reset = _own_method(layers[0], "reset")
        self._lives_wrappers = [each for each in layers[:-1] if role(each) is Role.LIVES]
        self._rescalers = [each for each in layers if role(each) in (Role.CLIP, Role.NORMALISER)]
        self._shows_lives = shows_lives
        self._unpaid: list[Any] = []  # earned by the steps that a reset took
        self._ended_games: list[list[Any]] = []  # the last rewards before each reset of the source
        self._next_life: Any = None  # what the reset gave that began it

    def reset_source(self, **arguments: Any) -> Any:
        self._ended_games.append(self.tap.take())
        return self._source_reset(**arguments)

    def reset(self, **arguments: Any) -> Any:
        start = self._next_life
        self._next_life = None
        if start is not None:
            return start
        for wrapper in self._lives_wrappers:
            give_up_game(wrapper)
        self._ended_games = []
        start = self._outer_reset(**arguments)
        if not self._ended_games:  # some other wrapper went on with a game that was cut short
            self.reset_source(**arguments)
            start = self._outer_reset(**arguments)
        self._unpaid = self.tap.take()
        return start

    def step(self, action: Any) -> tuple[Any, ...]:
        self.tap.take()  # those are of a policy that looked ahead
        self._ended_games = []
        observation, reward, terminated, truncated, info = self._outer_step(action)
        rewards = self._unpaid
        for earned in (*self._ended_games, self.tap.take()):
            rewards += earned
        self._unpaid = []
        if _is_set(terminated) and not (_is_set(truncated) or self._has_game_ended()):
            observation = deepcopy(observation)  # a reset may write to it
            start, earned = self._start_next_life()
            rewards += earned
            if start is not None and self._shows_lives:
                self._next_life = start
                info = {**info, _LIFE_LOST: True}
            elif start is not None:
                observation, info = start
                terminated = False
        return observation, self._payment(rewards, reward), terminated, truncated, info

    def _payment(self, rewards: list[Any], outer: Any) -> Any:
        """The source's rewards, unless a wrapper makes one number of several, or several of one.

        That sets a task of its own, as when one learner plays a whole team.
        """
        if not rewards or _are_several(rewards[0]) == _are_several(outer):
            return _total(rewards, outer)
        if self._rescalers:
            raise ValueError(
                f"the rewards without {wrapper_name(self._rescalers[0])} cannot be told, since "
                "another wrapper changes how many there are: evaluate without it"
            )
        return outer

    def _has_game_ended(self) -> bool:
        if self._ended_games or self.tap.last_result is None:
            return True
        _, _, terminated, truncated, _ = self.tap.last_result
        return _is_set(terminated) or _is_set(truncated)

    def _start_next_life(self) -> tuple[Any, list[Any]]:
        """What a reset gives, or `None` if it began a new game; and what this game earned in it."""
        start = self._outer_reset()
        if self._ended_games:
            return None, self._ended_games[0]
        return start, self.tap.take()


def _step_with_rewards(outer_step: Callable[..., Any], tap: _Tap, actions: Any) -> tuple[Any, ...]:
    tap.take()
    observations, rewards, terminated, truncated, infos = outer_step(actions)
    if isinstance(infos, list):
        terminated = terminated & ~np.array([_LIFE_LOST in info for info in infos])
    return observations, _total(tap.take(), rewards), terminated, truncated, infos


def _is_set(flags: Any) -> bool:
    """Whether one flag is set, or those of all agents."""
    return flags if isinstance(flags, bool) else bool(np.all(flags))  # the first is for speed


def _are_several(reward: Any) -> bool:
    return not isinstance(reward, float) and np.iterable(reward)  # the first is for speed


def _total(rewards: list[Any], outer: Any) -> Any:
    """The sum of some steps' rewards, which are numbers, arrays or dicts like the `outer` ones."""
    if len(rewards) == 1:
        return rewards[0]
    if isinstance(outer, Mapping):
        agents = dict.fromkeys(agent for paid in rewards for agent in paid)
        return {agent: sum(paid.get(agent, 0) for paid in rewards) for agent in agents}
    return np.sum([np.zeros(np.shape(outer)), *rewards], axis=0)


class _StandIn(partial[Any]):
    """A layer's method for the time being, which remembers the one that it `replaced`."""

    replaced: Callable[..., Any]


def _replaced(layer: Any, **methods: Callable[..., Any]) -> Any:
    stand_ins = {name: _StandIn(method) for name, method in methods.items()}
    for name, stand_in in stand_ins.items():
        stand_in.replaced = _own_method(layer, name)
    return overridden(layer, **stand_ins)


def _own_method(layer: Any, name: str) -> Callable[..., Any]:
    """The layer's method, also in a worker whose copy was pickled with stand-ins in place."""
    method = vars(layer).get(name)
    if method is None:
        return partial(getattr(type(layer), name), layer)
    return method.replaced if isinstance(method, _StandIn) else method
