"""Array types, and the conversion of what users pass into them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Reals = NDArray[Any]  # float32 or float64
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
ByAgent = dict[Any, Any]  # as PettingZoo passes observations, actions, rewards and flags

LARGEST = 1e100  # squares and sums of numbers below this cannot overflow
MOST_NUMBERS = 2**29  # in one of a critic's arrays: 4 GiB


def limited_zeros(shape: tuple[int, ...]) -> Floats:
    """An array for a critic to keep, unless it would be too large."""
    if math.prod(map(int, shape)) > MOST_NUMBERS:
        raise ValueError(
            f"the critic would hold an array of shape {shape}, and the limit is "
            f"{MOST_NUMBERS:,} numbers: use fewer features"
        )
    return np.zeros(shape)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Real numbers from an array, a list or a tensor, in the dtype that they have."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill them, as with .filled(0)")
    try:
        array = np.asarray(_without_tensors(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {value!r:.80}")
    return array


def as_floats(name: str, value: Any) -> Floats:
    """A C-ordered float64 array, which is `value` itself if it already is one."""
    if type(value) is not np.ndarray or value.dtype.kind != "f":
        value = as_array(name, value)
    return np.asarray(value, np.float64, "C")


def as_reals(name: str, value: Any) -> Reals:
    """As `as_floats`, but float32 stays so: widening it can take longer than using it."""
    if hasattr(value, "detach") and str(value.dtype) == "torch.float32":
        value = value.detach().cpu().numpy()
    is_single = type(value) is np.ndarray and value.dtype == np.float32
    return np.asarray(value, order="C") if is_single else as_floats(name, value)


def as_finite(name: str, value: Any) -> Floats:
    """As `as_floats`, but refuses NaN, infinity and numbers so large that they would overflow."""
    array = as_floats(name, value)
    if array.size and not (array.min() > -LARGEST and array.max() < LARGEST):
        index = np.argwhere(~(np.abs(np.atleast_1d(array)) < LARGEST))[0].tolist()[: array.ndim]
        raise ValueError(
            f"{name}{index or ''} is {array[tuple(index)]}: "
            f"expected finite numbers, below {LARGEST:g} in size"
        )
    return array


def as_flags(name: str, value: Any) -> Flags:
    """A C-ordered boolean array, from booleans or from zeros and ones."""
    array = as_array(name, value)
    if array.dtype.kind != "b":
        odd = array[(array != 0) & (array != 1)]
        if odd.size:
            raise ValueError(f"{name} must hold only booleans, or 0 and 1, got {odd[0]}")
    return np.asarray(array, np.bool_, "C")


def as_distributions(name: str, value: Any) -> Floats:
    """A copy of probabilities whose last axis sums to 1, with rounding errors divided out."""
    array = as_finite(name, value)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be an array of probabilities, got {value!r:.80}")
    if array.min() < 0:
        raise ValueError(f"{name} must hold probabilities, got {array.min():g}")
    sums = array.sum(-1, keepdims=True)
    wrong = np.argwhere(np.abs(sums - 1) > 1e-5)
    if len(wrong):
        index = wrong[0].tolist()
        raise ValueError(f"{name}{index[:-1] or ''} sums to {sums[tuple(index)]:g}: expected 1")
    return array / sums


def _without_tensors(value: Any) -> Any:
    """Tensors may be on a device, in a graph or in bfloat16, and NumPy takes none of those."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [_without_tensors(item) for item in value]
    return value
