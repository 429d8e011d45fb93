"""Numba compilation, with a disk cache that never runs stale code."""

import hashlib
import inspect
import logging
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

from marlpe._core.numerics.pipelines import KernelCompiler, RuleCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# These two flags let sums vectorise. The rest of fastmath would remove the checks for NaN.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}

if numba.config.DISABLE_JIT:
    raise ImportError(
        "NUMBA_DISABLE_JIT is set, but marlpe's loops exist only as compiled code: unset it"
    )


class _Notice(event.Listener):
    """Says once why a first run is slow. Loading from the cache raises no such event."""

    is_given = False
    outlook = "later runs will reuse the result"

    def on_start(self, compiling: Any) -> None:
        dispatcher = compiling.data["dispatcher"]
        is_ours = (dispatcher.py_func.__module__ or "").startswith("marlpe.")
        is_cached = dispatcher.targetoptions.get("fastmath")  # unlike the rules of a `CustomTD`
        if is_ours and is_cached and not self.is_given:
            self.is_given = True
            logging.getLogger("marlpe").warning("marlpe is compiling; %s", self.outlook)

    def on_end(self, compiling: Any) -> None:
        pass


_NOTICE = _Notice()
event.register("numba:compile", _NOTICE)


def rule(function: Function) -> Function:
    """Mark a plain function as one that kernels may call. It allocates nothing, and is inlined.

    Nor does it count references, so it must not return an array to a kernel.
    """
    options = {"forceinline": True, "no_cfunc_wrapper": True, "_nrt": False, **_OPTIONS}
    return register_jitable(pipeline_class=RuleCompiler, **options)(function)


def kernel(function: Function, variant: str = "") -> Function:
    """Compile a loop at its first call, and cache it on disk. `variant` tells apart closures.

    Define it below the rules that it calls, or its cache will not notice edits to what they reach.
    """
    return _cached(partial(numba.njit, nogil=True, no_cfunc_wrapper=True), function, variant)


def unchecked(compiled: Any) -> Callable[..., Any]:
    """A kernel without the microseconds that Numba takes to find its arguments' types.

    It keeps the types of its first call. Nothing checks that a later array has that dtype, and is
    in C order, and nothing notices if it is read-only. Like a rule it counts no references, and so
    can neither allocate nor return an array.
    """
    compiled.targetoptions["_nrt"] = False
    entry_point = None

    @wraps(compiled.py_func)
    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if entry_point is None:
            entry_point = compiled.compile(tuple(map(type_of, arguments)))
        return entry_point(*arguments)

    return call


def type_of(value: Any) -> Any:
    """The same for read-only arrays as for others, so that both find one entry of the cache."""
    kind = numba.typeof(value)
    if isinstance(value, np.ndarray):
        return kind.copy(layout="C", readonly=False)
    if hasattr(value, "_fields"):
        return numba.types.BaseTuple.from_types(list(map(type_of, value)), type(value))
    return kind


def callback(function: Callable[..., int], example: tuple[Any, ...], variant: str) -> Any:
    """Compile a loop now, for arguments like `example`, and cache it on disk.

    Kernels run it through `call_back` and its `.address`, so one of them serves many such loops.
    """
    signature = numba.int64(*map(numba.typeof, example))
    return _cached(partial(numba.cfunc, signature, _nrt=False), function, variant)


@intrinsic
def call_back(typing: Any, address: Any, arguments: Any) -> Any:
    """Run a `callback`. Nothing checks that the `arguments` are like its example."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.IntType(64), [each.type for each in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return numba.int64(numba.int64, arguments), emit


def _cached(compiler: Callable[..., Any], function: Callable[..., Any], variant: str) -> Any:
    """Numba notices edits to the kernel's own file only. So the entry is named after `variant`,
    every file whose rules it reaches, and the numbers and named tuples that those import.
    """
    reached = _reached(function, set())
    tuples = {kind for each in reached for kind in _named_tuples(each)}
    files = {Path(__file__), *(Path(inspect.getfile(each)) for each in reached | tuples)}
    cache = all(file.is_file() for file in files)  # rules typed at a prompt have no file
    if cache:
        numbers = {(name, each.__globals__[name]) for each in reached for name in _numbers(each)}
        sources = b"".join(sorted(file.read_bytes() for file in files))
        digest = hashlib.sha256(sources + f"{variant} {sorted(numbers)}".encode()).hexdigest()[:16]
        _name_after(digest, function)
    compiler = partial(compiler, pipeline_class=KernelCompiler, **_OPTIONS)
    try:
        return compiler(cache=cache)(function)
    except RuntimeError:  # neither the install folder nor the home folder can be written
        _NOTICE.outlook = (
            "every run will, as it has no folder to keep the result in: set NUMBA_CACHE_DIR to one "
            "that it may write to"
        )
        return compiler()(function)


def _name_after(digest: str, function: Callable[..., Any]) -> None:
    function.__qualname__ = f"{function.__name__}_{digest}"
    # The cache's key holds a pickle of the closure, which is the same in the next process only
    # for functions that their module knows by name.
    for name, inner in inspect.getclosurevars(function).nonlocals.items():
        if inspect.isfunction(inner) and "<locals>" in inner.__qualname__:
            inner.__qualname__ = f"{name}_{digest}"
            inner.__globals__[inner.__qualname__] = inner


def _reached(function: Callable[..., Any], found: set[Any]) -> set[Any]:
    """Add to `found` this function, and those of ours that it calls at any depth."""
    found.add(function)
    in_closure = inspect.getclosurevars(function).nonlocals.values()
    for value in (*in_closure, *map(function.__globals__.get, _names(function.__code__))):
        value = getattr(value, "__wrapped__", value)  # the source of a kernel or an intrinsic
        if not inspect.isfunction(value) or value.__module__.startswith(("numba", "numpy")):
            continue
        if value not in found:
            _reached(value, found)
    return found


def _named_tuples(function: Callable[..., Any]) -> list[type]:
    """Those that the function's module knows. Compiled code finds their fields by position."""
    known = function.__globals__.values()
    return [each for each in known if isinstance(each, type) and issubclass(each, tuple)]


def _numbers(function: Callable[..., Any]) -> list[str]:
    """The names of the global numbers that a function reads."""
    known = function.__globals__
    return [name for name in _names(function.__code__) if type(known.get(name)) in (int, float)]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names, filter(inspect.iscode, code.co_consts)))
