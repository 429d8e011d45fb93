"""Many arrays as one argument of a kernel.

A kernel takes a tenth of a microsecond to unpack each array that it is given, in every call. A box
is unpacked once, when it is made.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from numba import types
from numba.experimental import structref

from marlpe._core.numerics.compiling import kernel, unchecked

Content = TypeVar("Content", bound=tuple[Any, ...])


@structref.register
class _BoxType(types.StructRef):
    pass


class Box(structref.StructRefProxy, Generic[Content]):
    """A named tuple, `content`, in the form that kernels take. Its arrays are not copied."""

    content: Content


structref.define_proxy(Box, _BoxType, ["content"])


_packers: dict[type, Callable[..., Any]] = {}


def boxed(content: Content) -> Box[Content]:
    """As for `unchecked`, each field must have the same type in all tuples of one class."""
    kind = type(content)
    if kind not in _packers:
        _packers[kind] = _packer(content)
    box = _packers[kind](content)
    box.content = content
    return box


def _packer(example: Any) -> Callable[..., Any]:
    def pack(content: Any) -> Any:
        return Box(content)

    # With a cache entry for all classes, Numba would fail to read it once any of them had moved.
    return unchecked(kernel(pack, variant=_describe(example)))


def _describe(value: Any) -> str:
    """The classes and fields of a named tuple, and of those within it."""
    if not hasattr(value, "_fields"):
        return ""
    return f"{type(value)}{value._fields}" + "".join(map(_describe, value))
