"""Whatever users pass as an environment, as one of the two kinds that we step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel, turn_based_aec_to_parallel_wrapper

from marlpe._core import registry
from marlpe._core.quantity import layers
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.turn_based import OneTurnAStep

ENV_TYPES = (ParallelEnv, AECEnv, gymnasium.Env, VectorEnv)


def env_maker(env: Any, arguments: Mapping[str, Any] | None) -> Callable[[], Any] | None:
    """What makes the environment, given an id or a function. `None` if it is already made."""
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ValueError(f"env_kwargs must be a dict, got {arguments!r:.80}")
    if isinstance(env, str):
        env = registry.maker(env)
    if callable(env) and not isinstance(env, ENV_TYPES):
        return partial(env, **(arguments or {}))
    if arguments:
        raise ValueError("env_kwargs is for an id or a function, but env is already made")
    return None


@contextmanager
def opened(env: Any) -> Iterator[Any]:
    """An environment as it is, or a new one from an `env_maker`, which is closed afterwards."""
    if not isinstance(env, partial):
        yield env
        return
    made = env()
    try:
        yield made
    finally:
        if isinstance(made, ENV_TYPES):
            made.close()


def steppable(env: Any) -> Any:
    """A PettingZoo parallel environment with `possible_agents`, or a Gymnasium vector one."""
    if type(env).__module__.startswith("supersuit.vector"):
        return steppable(_inside_supersuit(env))
    if isinstance(env, turn_based_aec_to_parallel_wrapper):  # it has waiting players act too
        return OneTurnAStep(env.aec_env)
    if isinstance(env, VectorEnv):
        if not hasattr(env, "single_observation_space"):
            raise ValueError(
                "this vector environment has no single_observation_space. If it comes from "
                "SuperSuit, pass the PettingZoo environment that it was made from"
            )
        return env
    if isinstance(env, gymnasium.Env):
        return GymnasiumTeam(env)
    if not isinstance(env, ParallelEnv | AECEnv):
        advice = ". Pass one of the environments inside it" if hasattr(env, "num_envs") else ""
        raise ValueError(
            "env must be a PettingZoo or Gymnasium environment, a function that makes one, or an "
            f"id; got {env!r:.100}{advice}"
        )
    if not getattr(env, "possible_agents", None):
        raise ValueError(
            f"{type(env.unwrapped).__name__} has no possible_agents, and a network needs to know "
            "its agents beforehand: list all that may ever appear"
        )
    for name in ("action_space", "observation_space"):
        if not callable(getattr(env, name)):
            raise ValueError(f"a PettingZoo environment's {name} must be a method, {name}(agent)")
    if isinstance(env, ParallelEnv):
        return env
    moves_together = getattr(env, "metadata", {}).get("is_parallelizable", False)
    return aec_to_parallel(env) if moves_together else OneTurnAStep(env)


def has_tables(env: Any) -> bool:
    """Whether tables lie underneath: then states are Markov, and no action is illegal."""
    if isinstance(env, VectorEnv):
        call = getattr(env.unwrapped, "call", None)  # asks each copy, if there are separate ones
        return bool(call and all(call("has_wrapper_attr", "initial_state_distrib")))
    marks = ("initial_state_distrib", "follows_tables")  # Gymnasium's, and ours
    return any(hasattr(layers(env)[-1], mark) for mark in marks)


def _inside_supersuit(env: Any) -> Any:
    """SuperSuit's vector environments pass agents off as copies, so we step what they hold."""
    for name in ("par_env", "gym_env", "venv"):
        if name in vars(env):
            return vars(env)[name]
    if "vec_envs" in vars(env):
        return env.vec_envs[0]
    raise ValueError(
        f"SuperSuit's {type(env).__name__} hides which agents form a team: pass the PettingZoo "
        "environment that it was made from, and use workers= to run it in parallel"
    )
