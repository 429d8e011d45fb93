"""The actor that runs a user's code, with all that it holds set up as for a test."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlpe._core.policy import Actions, Actor, Copies, Observed, Policy
from marlpe._core.quantity import layers
from marlpe.wrappers.policies.arguments import parameters
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.deviations import MOST_DEVIATIONS
from marlpe.wrappers.policies.held.generators import Generators
from marlpe.wrappers.policies.held.memory import Memories
from marlpe.wrappers.policies.held.modes import EvalMode
from marlpe.wrappers.policies.held.owners import has_reset, owner_of
from marlpe.wrappers.policies.training.called_models import CalledModels
from marlpe.wrappers.policies.training.trained_input import is_model

_SEED_STRIDE = 0x9E3779B1  # keeps the seeds of several objects far apart


class CalledForm(Policy):
    """A form of policy that a `Caller` asks for its actions."""

    @abstractmethod
    def caller(self, team: Team, copies: Copies, masks_bind: bool) -> Caller:
        """A new caller, which acts for this team."""

    def actor(self, copies: Copies, masks_bind: bool, restores: bool) -> Actor:
        agents = list(copies.action_spaces)
        caller = self.caller(Team(agents, agents), copies, masks_bind)
        return CallingActor(caller, copies.env, restores)


class CallingActor:
    """Looks after the modules, memories and generators in a caller's parts, and resets those.

    Args:
        restores: as in `Policy.actor`.
    """

    def __init__(self, caller: Caller, env: Any, restores: bool) -> None:
        parts = caller.parts
        roots = list(
            {id(part): part for part in [*parts.values(), *caller.stateless_parts]}.values()
        )
        self._caller = caller
        self._memories = Memories(parts, env, restores)
        caller.use(self._memories)
        self._modes = EvalMode(lambda: [*roots, *self._memories.contents()], may_learn=not restores)
        self._generators = Generators(roots if restores else ())
        self._models = CalledModels([root for root in roots if not is_model(owner_of(root))], env)
        self._resets = []
        env_layers = layers(env)  # which may end in another library's kind of environment
        for seat, owner in zip(parts, map(owner_of, parts.values()), strict=True):
            if has_reset(owner) and all(owner is not layer for layer in env_layers):
                reset = self._memories.seated(seat, owner.reset, is_reset=True)
                self._resets.append((reset, "seed" in parameters(owner.reset)))
        self._restores = restores
        self._has_parts = bool(roots)
        self._has_acted = False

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
        self._n_copies = len(episodes)
        self._caller.reset(episodes, seed)
        self._generators.seed(seed)
        for number, (reset, takes_seed) in enumerate(self._resets):
            arguments = {"seed": (seed + number * _SEED_STRIDE) % 2**31} if takes_seed else {}
            try:
                with self._modes.without_gradient():
                    reset(**arguments)
            except Exception as error:
                raise self._caller.failure("its reset", 0, 0, error) from error
        if self._resets:  # which may have loaded a module, such as a new opponent
            self._modes.enter(searches=True)

    def act(self, observed: Observed, time: int) -> Actions:
        if self._has_acted and not self._models.normalisers:  # the usual cases, in less time
            if not self._modes.modules:
                return self._caller.act(observed, time)
            with self._modes.without_gradient():
                return self._caller.act(observed, time)
        with ExitStack() as stack:
            stack.enter_context(self._modes.without_gradient())
            stack.enter_context(self._models.normalising(observed))
            if self._has_parts and not self._has_acted:
                stack.enter_context(self._modes.catching())
                stack.callback(self._modes.enter, searches=True)
            self._has_acted = True
            return self._caller.act(observed, time)

    def deviations(self) -> NDArray[Any] | None:
        if not self._caller.n_deviations:
            return None
        deviations = np.zeros((self._n_copies, self._caller.n_deviations), np.float32)
        self._caller.write_deviations(deviations)
        return deviations[:, :MOST_DEVIATIONS]
