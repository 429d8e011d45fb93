"""What the field's wrappers do to rewards and episodes.

They are told by name, because many libraries and scripts carry copies of the same few classes.
The whole name must match: a `StopSignReward` is no clip.
"""

import re
from enum import Enum, auto
from typing import Any

_ADAPTERS = "marlpe.wrappers.environments"
_SUFFIX = r"(Env|Wrapper|Parallel)?(V\d+)?"
_RECORDER = re.compile(rf"RecordEpisodeStatistics{_SUFFIX}")
_MONITOR = re.compile(r"(Vec)?Monitor")  # which may also watch other things than returns
_NORMALISER = re.compile(rf"(Vec)?(Normali[sz]ed?Rewards?|RewardNormali[sz](er|ation)){_SUFFIX}")
_CLIP = re.compile(rf"(Vec)?((Clip|Clipped|Sign)Rewards?|RewardClip(per|ping)?){_SUFFIX}")
_LIVES = re.compile(r"EpisodicLife\w*")
_GAME_OVER_FLAGS = ("was_real_done", "_was_real_done", "was_real_terminated")  # the last is RLlib's
_PETTINGZOO_CLIP = re.compile(r"ClipReward(Parallel)?V\d+")
# The classes that pass rewards and ends on as they are, and take no steps of their own.
_PASSIVE = re.compile(
    r"(Vector)?(Action|Observation)?Wrapper|OrderEnforcing|PassiveEnvChecker|TimeLimit|Autoreset"
    r"|(FrameStack|Normalize|TimeAware)Observation|DictInfoToList|RecordVideo|BaseParallelWrapper"
    r"|VecFrameStack|VecTransposeImage|VecNormalize|StableBaselinesVector"
)
_STEPPING = frozenset(("reset", "step", "step_wait"))


class Role(Enum):
    """What a wrapper is for."""

    RECORDER = auto()  # notes the return of each episode
    NORMALISER = auto()  # scales rewards by a running estimate
    CLIP = auto()
    LIVES = auto()  # ends an episode at each lost life, and goes on with the game at the reset
    PASSIVE = auto()
    OTHER = auto()


def role(layer: Any) -> Role:
    """The role of one layer of an environment."""
    attributes = vars(layer)
    names = _class_names(layer)
    keeps_returns = "episode_returns" in attributes or "episode_rewards" in attributes
    is_monitor = keeps_returns and any(map(_MONITOR.fullmatch, names))
    if is_monitor or any(map(_RECORDER.fullmatch, names)):
        return Role.RECORDER
    has_return_statistics = "return_rms" in attributes or "ret_rms" in attributes
    if has_return_statistics or any(map(_NORMALISER.fullmatch, names)):
        return Role.NORMALISER
    if any(map(_CLIP.fullmatch, names)) or _is_supersuit_clip(layer):
        return Role.CLIP
    has_flag = not attributes.keys().isdisjoint(_GAME_OVER_FLAGS)
    if has_flag or any(map(_LIVES.fullmatch, names)) or attributes.get("terminal_on_life_loss"):
        return Role.LIVES
    stepping = (kind for kind in type(layer).__mro__ if not _STEPPING.isdisjoint(vars(kind)))
    is_passive = _PASSIVE.fullmatch(next(stepping, object).__name__)
    return Role.PASSIVE if is_passive else Role.OTHER


def is_bare(layer: Any) -> bool:
    """Whether it is the user's environment itself: no wrapper, and no adapter of ours."""
    is_adapter = any(kind.__module__.startswith(_ADAPTERS) for kind in type(layer).__mro__)
    return getattr(layer, "unwrapped", layer) is layer and not is_adapter


def wrapper_name(layer: Any) -> str:
    """What its user calls a wrapper."""
    return "clip_reward_v0" if _is_supersuit_clip(layer) else type(layer).__name__


def off_switch(layer: Any) -> dict[str, Any]:
    """The attributes with which a clip or a wrapper of lives would change nothing, if any."""
    if _is_supersuit_clip(layer):
        return {"_change_reward_fn": _unchanged}
    if any(map(_PETTINGZOO_CLIP.fullmatch, _class_names(layer))):
        return {"min_reward": -float("inf"), "max_reward": float("inf")}
    if "terminal_on_life_loss" in vars(layer):  # AtariPreprocessing, whose reset ends the game
        return {"terminal_on_life_loss": False}
    return {}


def give_up_game(layer: Any) -> None:
    """Have a wrapper of lives start a new game at its next reset. Other layers are not changed."""
    for name in vars(layer).keys() & _GAME_OVER_FLAGS:
        setattr(layer, name, True)


def built_in_training(env: Any) -> list[str]:
    """The settings with which ALE's own vector environment clips rewards or ends at a lost life.

    They act in compiled code. Only a spec tells them, so without one the defaults are assumed.
    """
    if "AtariVectorEnv" not in _class_names(env):
        return []
    settings = {"reward_clipping": True, "episodic_life": False}
    given = env.spec.kwargs if env.spec else {}
    return [name for name, default in settings.items() if given.get(name, default)]


def _is_supersuit_clip(layer: Any) -> bool:
    """SuperSuit has one class for its clip and for users' own functions of the reward."""
    function = vars(layer).get("_change_reward_fn")
    return getattr(function, "__qualname__", "").startswith("clip_reward")


def _class_names(layer: Any) -> list[str]:
    return [kind.__name__ for kind in type(layer).__mro__]


def _unchanged(reward: Any) -> Any:
    return reward
