"""What actors share: a policy's objects set up for a test, and errors that say where it failed."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from marlpe._core.arrays import ByAgent
from marlpe._core.errors import PolicyError
from marlpe._core.policy import Actions, Copies, Observed
from marlpe._core.quantity import layers
from marlpe.wrappers.policies.actions import as_range, checked_action
from marlpe.wrappers.policies.called_models import CalledModels
from marlpe.wrappers.policies.held.generators import Generators
from marlpe.wrappers.policies.held.memory import Memories, Seat, has_reset, owner_of
from marlpe.wrappers.policies.held.modes import EvalMode
from marlpe.wrappers.policies.masks import find_mask, read_mask
from marlpe.wrappers.policies.stable_baselines import is_model

_INTEGERS = (int, np.integer)
_SEED_STRIDE = 0x9E3779B1  # keeps the seeds of several objects far apart


class CheckedActor(ABC):
    """The base of actors that run the user's code, and so must check what comes of it.

    Args:
        parts: the user's function or object for each seat. Those with a `reset` get it before each
            episode.
        restores: as in `Policy.actor`.
    """

    def __init__(
        self, parts: Mapping[Seat, Any], copies: Copies, masks_bind: bool, restores: bool
    ) -> None:
        roots = list({id(part): part for part in parts.values()}.values())
        self._memories = Memories(parts, copies.env, restores)
        self._modes = EvalMode(lambda: [*roots, *self._memories.contents()])
        self._generators = Generators(roots if restores else ())
        callers = [root for root in roots if not is_model(owner_of(root))]
        self._models = CalledModels(callers, copies.env)
        self._resets = []
        env_layers = layers(copies.env)  # which may end in another library's kind of environment
        for seat, owner in zip(parts, map(owner_of, parts.values()), strict=True):
            if has_reset(owner) and all(owner is not layer for layer in env_layers):
                reset = self._memories.seated(seat, owner.reset, is_reset=True)
                self._resets.append((reset, "seed" in parameters(owner.reset)))
        self._spaces = copies.action_spaces
        self._ranges = {agent: as_range(space) for agent, space in self._spaces.items()}
        self._masks_bind = masks_bind
        self._restores = restores
        self._episodes = range(0)
        self._has_parts = bool(roots)
        self._has_acted = False
        self._rounding = 0.0

    def acting(self) -> AbstractContextManager[None]:
        return self._set_up() if self._has_parts else nullcontext()

    @contextmanager
    def _set_up(self) -> Iterator[None]:
        # A stream's user may have changed the policy since the last time. An evaluation's cannot.
        searches = not (self._restores and self._has_acted)
        self._generators.exchange()
        try:
            self._modes.enter(searches)
            self._memories.enter(searches)
            yield
        finally:
            self._memories.leave()
            self._modes.leave()
            self._generators.exchange()

    def reset(self, episodes: range, seed: int) -> None:
        self._episodes = episodes
        self._generators.seed(seed)
        for number, (reset, takes_seed) in enumerate(self._resets):
            arguments = {"seed": (seed + number * _SEED_STRIDE) % 2**31} if takes_seed else {}
            try:
                with self._modes.without_gradient():
                    reset(**arguments)
            except Exception as error:
                raise self._failure("its reset", 0, 0, error) from error
        if self._resets:  # which may have loaded a module, such as a new opponent
            self._modes.enter(searches=True)

    def act(self, observed: Observed, time: int) -> Actions:
        if self._has_acted and not self._models.normalisers:  # the usual cases, in less time
            if not self._modes.modules:
                return self._act(observed, time)
            with self._modes.without_gradient():
                return self._act(observed, time)
        with ExitStack() as stack:
            stack.enter_context(self._modes.without_gradient())
            stack.enter_context(self._models.normalising(observed))
            if self._has_parts and not self._has_acted:
                stack.enter_context(self._modes.catching())
                stack.callback(self._modes.enter, searches=True)
            self._has_acted = True
            return self._act(observed, time)

    @abstractmethod
    def _act(self, observed: Observed, time: int) -> Actions:
        """Ask the policy, and check its actions."""

    def _allowed(self, agent: Hashable, mask: Any, copy: int, time: int) -> Any:
        """What the environment's mask allows, as `read_mask` gives it."""
        try:
            return read_mask(mask, self._spaces[agent]) if self._masks_bind else None
        except ValueError as error:
            place = self._place(copy, time)
            raise ValueError(f"the action mask of agent {agent!r} {place} {error}") from None

    def _checked(self, agent: Hashable, action: Any, allowed: Any, copy: int, time: int) -> Any:
        """The action in its space's own form, if the space and the mask allow it."""
        if allowed is None and isinstance(action, _INTEGERS) and int(action) in self._ranges[agent]:
            return int(action)  # the usual case, in a fraction of the time
        try:
            return checked_action(action, self._spaces[agent], allowed, self._rounding)
        except ValueError as error:
            shown = action.tolist() if hasattr(action, "tolist") else action
            raise PolicyError(
                f"the policy gave agent {agent!r} the action {shown!r:.200} "
                f"{self._place(copy, time)}, {error}"
            ) from None

    def _checked_by_agent(
        self, chosen: Mapping[Any, Any], observations: ByAgent, infos: ByAgent, copy: int, time: int
    ) -> ByAgent:
        """The checked actions of the agents whose `observations` these are."""
        actions = {}
        for agent, observation in observations.items():
            mask = find_mask(observation, infos.get(agent), self._spaces[agent])
            allowed = None if mask is None else self._allowed(agent, mask, copy, time)
            actions[agent] = self._checked(agent, chosen[agent], allowed, copy, time)
        return actions

    def _failure(self, who: str, copy: int, time: int, error: Exception) -> PolicyError:
        """The error to raise when the user's code has raised one."""
        cause = f"{type(error).__name__}: {error}"
        if self._modes.modules and "does not require grad" in cause:
            cause += ". Policies run without gradients: use torch.enable_grad() where you need them"
        return PolicyError(f"the policy failed for {who} {self._place(copy, time)}: {cause}")

    def _place(self, copy: int, time: int) -> str:
        return f"at step {time} of episode {self._episodes[copy]}"


def parameters(function: Callable[..., Any]) -> set[str]:
    """The names of a function's parameters."""
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # compiled code may have no signature
        return set()
