"""Whatever users pass as an environment, as one of the two kinds that we step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import (
    parallel_to_aec_wrapper,
    turn_based_aec_to_parallel_wrapper,
)
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from marlpe._core import registry
from marlpe._core.federated import is_federated
from marlpe._core.quantity import layers
from marlpe.wrappers.environments.dialects import (
    highway,
    open_spiel,
    rllib,
    smac,
    stable_baselines,
    tuples,
    vmas,
)
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.environments.older import refuse_older, require_seed
from marlpe.wrappers.environments.turn_based import OneCycleAStep, OneTurnAStep

ENV_TYPES = (ParallelEnv, AECEnv, gymnasium.Env, VectorEnv, smac.SmacEnv)

# Each has `accepts(env)`, and `adapt(env)`, which gives a PettingZoo or Gymnasium environment. The
# first to accept is used, so the particular come before the general.
_DIALECTS = (stable_baselines, open_spiel, vmas, highway, tuples, smac, rllib)


def env_maker(env: Any, arguments: Mapping[str, Any] | None) -> Callable[[], Any] | None:
    """What makes the environment, given an id, a spec or a function. `None` if it is made."""
    if arguments is not None and not isinstance(arguments, Mapping):
        raise ValueError(f"env_kwargs must be a dict, got {arguments!r:.80}")
    if isinstance(env, str | EnvSpec | pettingzoo.EnvSpec):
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
    try:
        made = env()
    except gymnasium.error.UnregisteredEnv as error:
        error.add_note("Workers lack what your script imported: write the id as 'package:id'.")
        raise
    try:
        yield made
    finally:
        close(made)


def close(env: Any) -> None:
    """Close an environment, if it can be."""
    if hasattr(env, "close"):
        with suppress(NotImplementedError):  # as the base class of SMAC's interface has it
            env.close()


def steppable(env: Any) -> Any:
    """A PettingZoo parallel environment with `possible_agents`, or a Gymnasium vector one."""
    if type(env).__module__.startswith("supersuit.vector"):
        return steppable(_inside_supersuit(env))
    if isinstance(env, turn_based_aec_to_parallel_wrapper):  # it has waiting players act too
        return _adapted(env.aec_env) or OneTurnAStep(env.aec_env)
    refuse_older(env)
    if adapted := _adapted(env):
        return steppable(adapted)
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
            "env must be a PettingZoo or Gymnasium environment, one of VMAS or Stable-Baselines3, "
            "one with SMAC's or RLlib's interface, a function that makes one, or an id; got "
            f"{env!r:.100}{advice}"
        )
    _check_pettingzoo(env)
    return env if isinstance(env, ParallelEnv) else _as_parallel(env)


def _adapted(env: Any) -> Any:
    """What its dialect makes of an environment, or `None` if it has none."""
    if isinstance(env, ParallelEnv | VectorEnv):
        return None
    return next((dialect.adapt(env) for dialect in _DIALECTS if dialect.accepts(env)), None)


def _check_pettingzoo(env: Any) -> None:
    if not getattr(env, "possible_agents", None):
        raise ValueError(
            f"{type(env.unwrapped).__name__} has no possible_agents, and a network needs to know "
            "its agents beforehand: list all that may ever appear"
        )
    for name in ("action_space", "observation_space"):
        if not callable(getattr(env, name)):
            raise ValueError(f"a PettingZoo environment's {name} must be a method, {name}(agent)")
    require_seed(env)


def _as_parallel(env: AECEnv) -> ParallelEnv:
    if isinstance(env, OrderEnforcingWrapper) and isinstance(env.env, parallel_to_aec_wrapper):
        return env.env.env  # what `parallel_to_aec` was given
    moves_together = getattr(env, "metadata", {}).get("is_parallelizable", False)
    return OneCycleAStep(env) if moves_together else OneTurnAStep(env)


def has_tables(env: Any) -> bool:
    """Whether tables lie underneath: then states are Markov, and no action is illegal."""
    if isinstance(env, VectorEnv):
        call = getattr(env.unwrapped, "call", None)  # asks each copy, if there are separate ones
        return bool(call and all(call("has_wrapper_attr", "initial_state_distrib")))
    if is_federated(env):
        return all(map(has_tables, env.unwrapped.envs))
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
