"""The arrays of a `state_dict`, which a plain `torch.load` reads back."""

import sys
from typing import Any, SupportsIndex

import numpy as np

_TORCH_PROTOCOL = 2  # of pickle. `torch.save` writes it, and `torch.load` by default reads no other


class StateArray(np.ndarray):
    """A NumPy array that `torch.save` writes as a tensor, since `torch.load` refuses arrays.

    Other pickles hold a plain array, and arithmetic gives one. No file names this class.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and protocol == _TORCH_PROTOCOL:
            return torch.from_numpy(np.array(self, order="C")).__reduce_ex__(protocol)
        return np.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))
