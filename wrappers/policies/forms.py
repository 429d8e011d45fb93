"""The forms that a policy can take, each turned into one function of all agents' observations."""

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.arrays import ByAgent, as_array
from marlpe._core.policy_table import TabularPolicy, has_table, policy_table
from marlpe.wrappers.environments.opening import KINDS
from marlpe.wrappers.policies.actions import split_mask

Choose = Callable[[Any, Any], Any]  # (one agent's observation, its mask or None) -> its action


@dataclass(frozen=True)
class JointPolicy:
    """A function from the dict of observations to the dict of actions, for the agents that act."""

    function: Callable[[dict[Any, Any]], Mapping[Any, Any]]


@dataclass(frozen=True)
class BatchPolicy:
    """A function from stacked observations, (..., N, *observation), to actions, (..., N, *action).

    The rows of agents that are absent, or whose turn it is not, are zero. Their actions are unused.
    """

    function: Callable[[Any], Any]


class RandomChoice:
    """Uniform over the actions that the mask allows, or the space's own `sample`."""

    def __init__(self, space: spaces.Space[Any], rng: Random) -> None:
        self._space, self._rng = copy.deepcopy(space), rng  # agents may share one space object
        self._numbers = None
        if isinstance(space, spaces.Discrete):
            self._numbers = range(space.start, int(space.start) + int(space.n))

    def reset(self) -> None:
        if not self._numbers:
            self._space.seed(self._rng.getrandbits(31))

    def __call__(self, observation: Any, mask: Any) -> Any:
        if not (numbers := self._numbers):
            return self._space.sample(split_mask(mask, self._space))
        if mask is None or not len(allowed := np.flatnonzero(mask)):
            return numbers[int(self._rng.random() * len(numbers))]
        return numbers[allowed[int(self._rng.random() * len(allowed))]]


class TableChoice:
    """A draw from one agent's rows of a `TabularPolicy`."""

    def __init__(self, table: Any, first_state: int, first_action: int, rng: Random) -> None:
        self._cumulative, self._rng = table.cumsum(1), rng
        self._first_state, self._first_action = first_state, first_action

    def __call__(self, observation: Any, mask: Any) -> int:
        row = self._cumulative[int(observation) - self._first_state]
        return self._first_action + int(row.searchsorted(self._rng.random() * row[-1], "right"))


class Prediction:
    """An object's `predict`. One like Stable-Baselines3's also gets its recurrent state."""

    def __init__(self, predict: Callable[..., Any], space: spaces.Space[Any]) -> None:
        self._predict, self._takes = predict, _parameters(predict)
        self._gives_state = "state" in self._takes or not isinstance(space, spaces.Tuple)
        self.reset()

    def reset(self) -> None:
        self._state, self._starts = None, True

    def __call__(self, observation: Any, mask: Any) -> Any:
        offered = {
            "state": self._state,
            "episode_start": np.array([self._starts]),
            "action_masks": mask,
            "deterministic": True,  # as in that library's own evaluate_policy
        }
        result = self._predict(observation, **{k: offered[k] for k in offered.keys() & self._takes})
        self._starts = False
        if self._gives_state and isinstance(result, tuple) and len(result) == 2:
            result, self._state = result
        return result


def chooser(policy: Any, env: Any, agent: Hashable, rng: Random) -> Choose:
    """One agent's part of a policy that is not joint."""
    space = env.action_space(agent)
    if isinstance(policy, TabularPolicy):
        seen, agents = env.observation_space(agent), acting_agents(env)
        actions = [env.action_space(each) for each in agents]
        if not all(isinstance(each, spaces.Discrete) for each in (seen, *actions)):
            raise ValueError(
                f"a TabularPolicy needs Discrete spaces, but {agent!r} observes {seen} "
                f"and acts in {space}"
            )
        table = policy_table(policy, int(seen.n), [int(each.n) for each in actions])
        return TableChoice(table[:, agents.index(agent)], int(seen.start), int(space.start), rng)
    if has_table(policy):
        return RandomChoice(space, rng)
    if (predict := _predict(policy)) is not None:
        return Prediction(predict, space)
    return lambda observation, mask: policy(observation)


def check_policy(policy: Any) -> None:
    """Refuse what is no form of policy."""
    if isinstance(policy, JointPolicy | BatchPolicy) and callable(policy.function):
        return
    for part in policy.values() if isinstance(policy, Mapping) else [policy]:
        if isinstance(part, type):
            raise ValueError(f"policy is a class: pass an instance, such as {part.__name__}()")
        if not (has_table(part) or hasattr(part, "predict") or callable(part)):
            raise ValueError(
                "policy must be 'random', a function of one observation, an object with predict, a "
                "dict of those by agent, a JointPolicy, a BatchPolicy or a TabularPolicy; got "
                f"{part!r:.80}"
            )


def acting_agents(env: Any) -> list[Hashable]:
    """The agents that are ever asked for an action."""
    return list(getattr(env, "possible_agents_to_act", env.possible_agents))


def reset_hooks(policy: Any) -> list[Callable[[int], Any]]:
    """The `reset` methods of a policy and its parts, each once, as functions of a seed."""
    parts = list(policy.values()) if isinstance(policy, Mapping) else [policy]
    if isinstance(policy, JointPolicy | BatchPolicy):
        parts = [policy.function]
    owners = {id(owner): owner for owner in map(_owner, parts)}
    return [
        _with_seed(owner.reset)
        for owner in owners.values()
        # An expert may be a method of the environment, whose reset is not for the policy.
        if callable(getattr(owner, "reset", None)) and not isinstance(owner, KINDS)
    ]


def is_shared_memory(policy: Any, env: Any) -> bool:
    """Whether one object that seems to remember an episode would serve several agents."""
    is_joint = isinstance(policy, Mapping | JointPolicy | BatchPolicy)
    return len(acting_agents(env)) > 1 and not is_joint and bool(reset_hooks(policy))


def is_made_greedy(policy: Any) -> bool:
    """Whether the policy has a `predict` that we call with `deterministic=True`."""
    return (predict := _predict(policy)) is not None and "deterministic" in _parameters(predict)


def _predict(policy: Any) -> Callable[..., Any] | None:
    """The `predict` of a model, whether the model or that method was passed."""
    is_the_method = inspect.ismethod(policy) and policy.__name__ == "predict"
    return policy if is_the_method else getattr(policy, "predict", None)


def _owner(part: Any) -> Any:
    """The object behind a bound method, such as `model.act`, or a partial of one."""
    while isinstance(part, partial):
        part = part.func
    return getattr(part, "__self__", part)


def stack_observations(observations: ByAgent, agents: list[Hashable]) -> Any:
    """The argument of a `BatchPolicy` for one environment: an array, or a dict of arrays."""
    first = next(iter(observations.values()))
    if isinstance(first, Mapping):
        return {
            key: stack_observations(
                {agent: seen[key] for agent, seen in observations.items()}, agents
            )
            for key in first
        }
    blank = np.zeros_like(first)
    rows = [np.asarray(observations.get(agent, blank)) for agent in agents]
    if len(shapes := sorted({row.shape for row in rows})) > 1:
        raise ValueError(
            f"a BatchPolicy needs observations of one shape, got {shapes[0]} and {shapes[1]}: "
            "use a JointPolicy, or a dict of policies"
        )
    return np.stack(rows)


def batch_actions(result: Any, shape: tuple[int, ...]) -> Any:
    """What a `BatchPolicy` returned, with its leading axes checked."""
    actions = as_array("the BatchPolicy's result", result)
    if actions.shape[: len(shape)] != shape:
        raise ValueError(
            f"the BatchPolicy gave shape {actions.shape}: expected it to begin {shape}"
        )
    return actions


def _with_seed(reset: Callable[..., Any]) -> Callable[[int], Any]:
    return (lambda seed: reset(seed=seed)) if "seed" in _parameters(reset) else lambda seed: reset()


def _parameters(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # compiled code may have no signature
        return set()
