"""Running our code on each copy inside a vector environment, in whichever process it lives."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from marlpe._core.federated import is_federated
from marlpe._core.quantity import layers

# Makes a context for one copy. It must be picklable, and so must the value that it gives.
CopyContext = Callable[[Any], AbstractContextManager[Any]]

_hosts: WeakValueDictionary[int, Any] = WeakValueDictionary()  # this process's copies, once found


def has_copies(env: Any) -> bool:
    """Whether it may hold environments: a vector environment's copies, or a federation's."""
    return isinstance(env, VectorEnv) or is_federated(env)


def local_copies(env: Any) -> list[gymnasium.Env[Any, Any]]:
    """The copies that live in this process, as those of `SyncVectorEnv` and `DummyVecEnv` do."""
    copies = vars(layers(env)[-1]).get("envs") if has_copies(env) else None
    if not isinstance(copies, list):
        return []
    return [copy for copy in copies if isinstance(copy, gymnasium.Env)]


def remote_call(env: Any) -> Callable[..., Any] | None:
    """What calls a method of each copy by name, if they live in processes of their own."""
    if not isinstance(env, VectorEnv):
        return None
    innermost = layers(env)[-1]
    if isinstance(innermost, AsyncVectorEnv):
        return innermost.call
    if "remotes" in vars(innermost):  # SubprocVecEnv
        return getattr(innermost, "env_method", None)
    return None


def ask_copies(env: Any, question: Callable[[Any], Any]) -> list[Any]:
    """`question(copy)` of each copy. The list is empty where there are no separate copies."""
    with in_each_copy(env, partial(_answered, question)) as answers:
        return answers


@contextmanager
def in_each_copy(env: Any, context: CopyContext) -> Iterator[list[Any]]:
    """Enter `context(copy)` for each copy, and give their values."""
    call = remote_call(env)
    if call is None:
        with ExitStack() as stack:
            yield [stack.enter_context(context(copy)) for copy in local_copies(env)]
        return
    guest = _Guest(context)
    call("__setattr__", guest.name, guest)
    try:
        yield _without_errors(call(guest.name, is_arriving=True))
    except BaseException:
        with suppress(Exception):  # a copy that raised has ended its process
            call(guest.name, is_arriving=False)
        raise
    _without_errors(call(guest.name, is_arriving=False))


class _Guest:
    """Travels to a copy's process as an attribute of the copy, and holds a context open there."""

    def __init__(self, context: CopyContext) -> None:
        self.name = f"_marlpe_guest_{id(self)}"
        self._context = context

    def __call__(self, is_arriving: bool) -> Any:
        try:
            if not is_arriving:
                return self._stack.close()
            self._stack: ExitStack = ExitStack()
            copy = self._host()
            self._stack.callback(delattr, copy, self.name)
            return self._stack.enter_context(self._context(copy))
        except Exception as error:  # raising it here would end the process
            return error

    def _host(self) -> Any:
        """The copy that holds this guest. Vector environments call attributes without a `self`."""
        for host in _hosts.values():  # to search the heap takes a tenth of a second
            if vars(host).get(self.name) is self:
                return host
        holders = gc.get_referrers(self)
        holders += gc.get_referrers(*(each for each in holders if type(each) is dict))
        host = next(each for each in holders if isinstance(each, gymnasium.Env))
        _hosts[id(host)] = host
        return host


def _answered(question: Callable[[Any], Any], copy: Any) -> AbstractContextManager[Any]:
    return nullcontext(question(copy))


def _without_errors(answers: Any) -> list[Any]:
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
    return list(answers)
