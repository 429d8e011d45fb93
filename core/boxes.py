"""Many arrays as one argument of a kernel.

A kernel takes a tenth of a microsecond to unpack each array that it is given, in every call. A box
is unpacked once, when it is made.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

from numba import types
from numba.experimental import structref

from marlpe._core.compiling import kernel, unchecked

Content = TypeVar("Content", bound=tuple[Any, ...])


@structref.register
class _BoxType(types.StructRef):
    pass


class Box(structref.StructRefProxy, Generic[Content]):
    """A named tuple, `content`, in the form that kernels take. Its arrays are not copied."""

    content: Content


structref.define_proxy(Box, _BoxType, ["content"])


def boxed(content: Content) -> Box[Content]:
    """As for `unchecked`, each field must have the same type in all tuples of one class."""
    box = _packer(type(content))(content)
    box.content = content
    return box


@cache
def _packer(kind: type) -> Callable[..., Any]:
    return unchecked(_pack)


@kernel
def _pack(content: Any) -> Any:
    return Box(content)
