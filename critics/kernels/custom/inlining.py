"""Functions for compiled rules. Unlike a kernel's, they keep to IEEE 754, and may allocate."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload, register_jitable

from marlpe._core.numerics.pipelines import RuleCompiler

# Options that are left out would be taken from the caller.
OPTIONS = {"fastmath": False, "error_model": "python", "_nrt": True}
_INLINED = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": RuleCompiler}


def inlined(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return register_jitable(**_INLINED | options)(function)


def by_types(choose: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose body `choose` gives, for the types of its arguments; or `None` to refuse."""

    def function(*arguments: Any) -> Any:
        raise NotImplementedError("this exists only in compiled code")

    overload(function, _INLINED, strict=False, prefer_literal=True)(choose)
    return function
