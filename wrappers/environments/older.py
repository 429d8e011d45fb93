"""Environments that follow an older API are told so, and what to do."""

import inspect
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

_UPDATE_GYM = (
    "Update it to Gymnasium's, or wrap it: shimmy.GymV21CompatibilityV0(env=env) if step() returns "
    "four values, and shimmy.GymV26CompatibilityV0(env=env) if five"
)
_UPDATE_BY_AGENT = (
    "Upgrade the package that it comes from, or update it: reset(seed=None, options=None) returns "
    "(observations, infos), and terminations and truncations take the place of dones"
)


def refuse_older(env: Any) -> None:
    """Refuse what can be seen to be older before it is run."""
    if type(env).__name__ == "DeprecatedModule":
        raise ValueError(
            "this is the module of an older version of a PettingZoo environment, which is gone: "
            "pass the id of the newest. `marlpe list` shows all ids"
        )
    if isinstance(env, ModuleType):
        raise ValueError(
            f"{env.__name__} is a module, as in PettingZoo's older way of making environments: "
            "pass an id, or a function such as the module's parallel_env"
        )
    if any(kind.__module__ == "gym.core" for kind in type(env).__mro__):
        raise ValueError(f"{_name(env)} is written for gym, which is an older API. {_UPDATE_GYM}")


def require_seed(env: Any) -> None:
    """Refuse an environment if its `reset` takes no seed."""
    if not takes_argument(env.reset, "seed"):
        raise older_api(env, "its reset() takes no seed")


def checked_reset(env: Any, seed: int | None, options: Any = None) -> tuple[Any, Any]:
    """Reset an environment, and give the observation and the info."""
    try:
        result = env.reset(seed=seed, options=options)
    except TypeError as error:  # wrappers hide the signature of what they wrap
        if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise older_api(env, str(error)) from error
        raise
    if type(result) is tuple and len(result) == 2 and type(result[1]) is dict:
        return result  # the usual case, in a fraction of the time
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and (result[1] is None or isinstance(result[1], Mapping))):
        raise older_api(env, f"its reset() must return (observation, info), got {result!r:.80}")
    return result[0], result[1] or {}


def checked_step(env: Any, action: Any) -> Any:
    """Step an environment, and give the five values."""
    result = env.step(action)
    if len(result) == 5:
        return result
    fault = (
        "its step() must return (observation, reward, terminated, truncated, info), got "
        f"{len(result)} values"
    )
    raise older_api(env, fault) if len(result) == 4 else ValueError(f"{_name(env)}: {fault}")


def older_api(env: Any, sign: str) -> ValueError:
    """The error for an environment that has shown this sign of an older API."""
    is_by_agent = isinstance(env, ParallelEnv | AECEnv) or hasattr(env, "possible_agents")
    remedy = _UPDATE_BY_AGENT if is_by_agent else _UPDATE_GYM
    return ValueError(f"{_name(env)} follows an older API: {sign}. {remedy}")


def takes_argument(function: Any, name: str) -> bool:
    """Whether a function can be given this keyword."""
    try:
        inspect.signature(function).bind_partial(**{name: None})
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        return True
    return True


def _name(env: Any) -> str:
    return type(getattr(env, "unwrapped", env)).__name__
