"""Action masks that an environment offers through a method or an attribute.

Such a mask is for policies that ask for it. Others were trained without it, and may break it: the
environment then deals with the move itself.
"""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env, spaces
from pettingzoo import AECEnv, ParallelEnv

from marlpe._core.arrays import ByAgent
from marlpe._core.quantity import layers
from marlpe.wrappers.environments.inner_copies import ask_copies, local_copies, remote_call

OFFERED_MASK = "marlpe.offered_mask"  # its key in an agent's info
_STANDARD = "action_masks"  # sb3-contrib's
# These may be helpers of another kind, so they count only if they give what looks like a mask.
_OTHER_NAMES = (
    "action_mask",
    "get_action_mask",
    "get_action_masks",
    "valid_action_mask",
    "legal_action_mask",
)


class MaskMethod(NamedTuple):
    """Where an environment offers its masks.

    Attributes:
        depth: the place of that wrapper in `layers`. A reset may build the layers anew.
        form: "attribute"; "method"; or a method that asks whose mask is wanted, "by agent" or
            "by index".
    """

    depth: int
    name: str
    form: str

    def masks(self, env: Any, acting: Sequence[Hashable], agents: Sequence[Hashable]) -> ByAgent:
        """The masks of those that are `acting`, among all `agents` that ever act."""
        offered = getattr(layers(env)[self.depth], self.name)
        if self.form == "by agent":
            return {agent: offered(agent) for agent in acting}
        if self.form == "by index":
            return {agent: offered(agents.index(agent)) for agent in acting}
        return _by_agent(offered() if self.form == "method" else offered, acting, agents)


def find_mask_method(
    env: Any, acting: Sequence[Hashable], action_spaces: ByAgent, has_masks: bool
) -> MaskMethod | None:
    """How an environment that has just been reset offers masks, if it does.

    `has_masks` says that its infos or observations hold some. Only sb3-contrib's method comes
    before those, since it is all that a `MaskablePPO` was trained with.
    """
    names = (_STANDARD,) if has_masks else (_STANDARD, *_OTHER_NAMES)
    for name in names:
        for depth, layer in enumerate(layers(env)):
            is_offered = name in vars(layer) or hasattr(type(layer), name)
            if is_offered and (form := _form(layer, name)):
                method = MaskMethod(depth, name, form)
                if _gives_masks(method, env, acting, action_spaces):
                    return method
    return None


def _gives_masks(
    method: MaskMethod, env: Any, acting: Sequence[Hashable], action_spaces: ByAgent
) -> bool:
    layer = layers(env)[method.depth]
    # A wrapper further out may have made other actions of those that the masks are for.
    is_beneath = isinstance(layer, Env) and layer.action_space not in action_spaces.values()
    is_standard = method.name == _STANDARD and method.form != "attribute" and not is_beneath
    try:
        masks = method.masks(env, acting, list(action_spaces))
        return is_standard or all(_fits(masks[agent], action_spaces[agent]) for agent in acting)
    except NotImplementedError:
        return False
    except Exception:
        if is_standard:
            raise
        return False


def holds_mask(*holders: Any) -> bool:
    """Whether one of these observations or infos has a mask in it."""
    return any(isinstance(holder, Mapping) and "action_mask" in holder for holder in holders)


def with_mask(info: Any, mask: Any) -> Any:
    """A new info that holds an offered mask, or the same one if the mask is `None`."""
    return info if mask is None else {**(info or {}), OFFERED_MASK: mask}


class VectorMasks:
    """The masks that a vector environment offers for all its copies, or each copy for itself.

    Make this after a reset. `has_masks` is as for `find_mask_method`.
    """

    def __init__(self, env: Any, has_masks: bool) -> None:
        self._env = env
        self._copies = list(range(env.num_envs))
        by_copy = dict.fromkeys(self._copies, env.single_action_space)
        self._of_all = find_mask_method(env, self._copies, by_copy, has_masks)
        self._of_each: MaskMethod | None = None
        if self._of_all is None:
            found = ask_copies(env, _method_beside_masks if has_masks else _only_method)
            if found and all(found) and found[0].form != "by index":  # a copy has only one agent
                self._of_each = found[0]

    @property
    def are_offered(self) -> bool:
        return bool(self._of_all or self._of_each)

    def __call__(self) -> Sequence[Any] | None:
        """A mask for each copy, or `None`."""
        if self._of_all:
            return list(self._of_all.masks(self._env, self._copies, self._copies).values())
        if self._of_each is None:
            return None
        _, name, form = self._of_each
        if call := remote_call(self._env):
            return call("get_wrapper_attr", name) if form == "attribute" else call(name)
        return [self._of_each.masks(copy, [0], [0])[0] for copy in local_copies(self._env)]


def _only_method(copy: Any) -> MaskMethod | None:
    return find_mask_method(copy, [0], {0: copy.action_space}, has_masks=False)


def _method_beside_masks(copy: Any) -> MaskMethod | None:
    return find_mask_method(copy, [0], {0: copy.action_space}, has_masks=True)


def _form(layer: Any, name: str) -> str | None:
    """The `MaskMethod.form`, or `None` for a method that needs something other than an agent."""
    offered = getattr(layer, name, None)
    if not callable(offered):
        return "attribute"
    first = next(iter(inspect.signature(offered).parameters.values()), None)
    if first is None or first.kind in (first.VAR_POSITIONAL, first.VAR_KEYWORD):
        return "method"
    is_required = first.default is first.empty
    names_agent = any(word in first.name for word in ("agent", "player"))
    if isinstance(layer, ParallelEnv | AECEnv) and (names_agent or is_required):
        is_index = first.annotation in (int, "int") or first.name.endswith(("idx", "index"))
        return "by index" if is_index else "by agent"
    # Elsewhere an only player may have an opponent that is part of the environment.
    if names_agent and not isinstance(getattr(layer, "action_space", None), spaces.Discrete):
        return "by index"
    return None if is_required else "method"


def _by_agent(offered: Any, acting: Sequence[Hashable], agents: Sequence[Hashable]) -> ByAgent:
    """Masks that came all at once: by agent, as a row for each, or as one for whoever acts."""
    if isinstance(offered, Mapping):
        if any(agent in offered for agent in acting):
            return {agent: offered.get(agent) for agent in acting}
    elif len(agents) > 1 and _has_rows(offered):
        for owners in (agents, acting):
            if len(offered) == len(owners):
                rows = dict(zip(owners, offered, strict=True))
                return {agent: rows[agent] for agent in acting}
    return dict.fromkeys(acting, offered)


def _has_rows(offered: Any) -> bool:
    return hasattr(offered, "__len__") and len(offered) > 0 and np.iterable(offered[0])


def _fits(mask: Any, space: spaces.Space[Any]) -> bool:
    """Whether this could be a mask of the space: flags, and one for each choice."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return isinstance(mask, Mapping | Sequence) and len(mask) == len(space.spaces)
    if not np.iterable(mask) or isinstance(mask, Mapping):
        return False
    flags = np.concatenate([np.ravel(part) for part in mask])
    if isinstance(space, spaces.Discrete):
        sizes = [int(space.n)]
    elif isinstance(space, spaces.MultiDiscrete):
        sizes = [int(space.nvec.sum())]
    elif isinstance(space, spaces.MultiBinary):
        sizes = [spaces.flatdim(space), 2 * spaces.flatdim(space)]
    else:
        return False
    return len(flags) in sizes and bool(np.isin(flags, (0, 1)).all())
