"""The torch modules of a policy, in eval mode while it acts."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import FunctionType
from typing import Any

from marlpe.wrappers.policies.held.search import (
    find_held,
    is_library,
    is_torch,
    names_in,
    package_of,
)


class EvalMode:
    """Puts the modules that a policy holds in eval mode, and each submodule back in its own.

    Args:
        roots: gives the policy's functions and objects, from which modules are sought.
        may_learn: let a policy that records log-probabilities keep their gradients.

    Attributes:
        modules: the outermost of those that have been found.
    """

    def __init__(self, roots: Callable[[], list[Any]], may_learn: bool) -> None:
        self.modules: list[Any] = []
        self._roots = roots
        self._keeps_gradient = may_learn and "torch" in sys.modules and _records_log_probs(roots())
        self._caught: list[Any] = []  # those that only a call has shown
        self._modes: dict[int, tuple[Any, Any]] = {}  # by id: each submodule, and its own mode

    def enter(self, searches: bool) -> None:
        """Switch to eval mode the modules that are known, or all that a new search finds."""
        modules = self.modules
        if searches and "torch" in sys.modules:
            modules = find_held([*self._roots(), *self._caught], _is_module)
        if not self._modes:
            self.modules = []
        for module in modules:
            self._switch(module)

    def leave(self) -> None:
        """Put all modes back."""
        modes, self._modes = self._modes.values(), {}
        for module, mode in modes:  # parents come first
            if _mode_of(module) != mode:
                module.train(mode)  # which may do more than set the flag
        for module, mode in modes:  # a submodule may have two parents
            if _mode_of(module) != mode:
                module.training = mode

    def without_gradient(self) -> AbstractContextManager[Any]:
        """The context of the policy's own calls. An environment may need its gradients."""
        if not self.modules or self._keeps_gradient:
            return nullcontext()
        return sys.modules["torch"].no_grad()

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Switch modules as they are called, for a policy that loads or hides all that it has."""
        torch = sys.modules.get("torch")
        if torch is None or self.modules:
            yield
            return
        thread = threading.get_ident()

        def catch(module: Any, inputs: Any) -> None:
            if threading.get_ident() == thread and id(module) not in self._modes:
                self._caught.append(module)
                self._switch(module)

        with torch.nn.modules.module.register_module_forward_pre_hook(catch):
            yield

    def _switch(self, module: Any) -> None:
        if id(module) in self._modes:
            return
        self.modules.append(module)
        submodules = list(module.modules())
        for each in submodules:
            self._modes.setdefault(id(each), (each, _mode_of(each)))
        if any(map(_mode_of, submodules)):
            with suppress(NotImplementedError):  # an exported module has its mode built in
                module.eval()


def _records_log_probs(roots: list[Any]) -> bool:
    """Whether the code looks like REINFORCE's, which learns from what it computed while acting."""
    functions = find_held(roots, lambda thing: type(thing) is FunctionType)
    users = [function for function in functions if not is_library(package_of(function))]
    names = {name for function in users for name in names_in(function.__code__)}
    return "append" in names and not names.isdisjoint(("log", "log_prob", "log_softmax"))


def _is_module(thing: Any) -> bool:
    return is_torch(thing, "Module")


def _mode_of(module: Any) -> bool:
    return getattr(module, "training", False)  # a frozen TorchScript module has none
