"""Many arrays as one argument of a kernel.

A kernel unpacks each array and number that it is given, in every call. A box is unpacked once, when
it is made, and then holds them in the form that compiled code reads.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr,
    lower_setattr,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from marlpe._core.numerics.compiling import kernel, type_of, unchecked

Content = TypeVar("Content", bound=tuple[Any, ...])


class Box(tuple[bytearray, Content]):
    """A named tuple, `content`, in the form that kernels take. Its arrays are not copied."""

    @property
    def content(self) -> Content:
        return self[1]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a box cannot be copied, since it holds the addresses of its arrays")


_packers: dict[type, tuple[Callable[..., None], int]] = {}


def boxed(content: Content) -> Box[Content]:
    """As for `unchecked`, each field must have the same type in all tuples of one class."""
    kind = type(content)
    if kind not in _packers:
        _packers[kind] = _packer(content)
    pack, n_bytes = _packers[kind]
    box = Box((bytearray(n_bytes), content))
    pack(box, content)
    return box


def _packer(example: Any) -> tuple[Callable[..., None], int]:
    """The kernel that fills a box with such a tuple, and the bytes that it takes."""

    def pack(box: Any, content: Any) -> None:
        box.content = content

    context = cpu_target.target_context
    n_bytes = context.get_abi_sizeof(context.get_data_type(type_of(example)))
    # With a cache entry for all classes, Numba would fail to read it once any of them had moved.
    return unchecked(kernel(pack, variant=_describe(example))), n_bytes


def _describe(value: Any) -> str:
    """The classes and fields of a named tuple, and of those within it."""
    if not hasattr(value, "_fields"):
        return ""
    return f"{type(value)}{value._fields}" + "".join(map(_describe, value))


# In compiled code a box is a pointer to its bytes.


class _BoxType(types.Type):
    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"box({content})")

    @property
    def key(self) -> Any:
        return self.content


@typeof_impl.register(Box)
def _type_of_box(box: Box[Any], context: Any) -> _BoxType:
    return _BoxType(type_of(box.content))


@register_model(_BoxType)
class _BoxModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, manager.lookup(kind.content).get_data_type().as_pointer())


@unbox(_BoxType)
def _pointer_to_bytes(kind: Any, box: Any, site: Any) -> Any:
    builder, python = site.builder, site.pyapi
    takes = ir.FunctionType(cgutils.voidptr_t, [python.pyobj])
    data_of = cgutils.get_or_insert_function(builder.module, takes, "PyByteArray_AsString")
    pointer = builder.call(data_of, [python.tuple_getitem(box, 0)])
    return NativeValue(builder.bitcast(pointer, site.context.get_value_type(kind)))


@infer_getattr
class _BoxAttributes(AttributeTemplate):
    key = _BoxType

    def resolve_content(self, kind: Any) -> Any:
        return kind.content


@lower_getattr(_BoxType, "content")
def _read(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    return context.unpack_value(builder, kind.content, pointer)


@lower_setattr(_BoxType, "content")
def _write(context: Any, builder: Any, signature: Any, values: Any) -> None:
    pointer, content = values
    context.pack_value(builder, signature.args[1], content, pointer)
