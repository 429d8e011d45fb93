"""One critic's use of a network: what it sends, and the count of that."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from marlpe._core.arrays import Floats
from marlpe.critics.averaging import follow

if TYPE_CHECKING:
    from marlpe.critics.network import Network

Links = tuple[NDArray[Any], NDArray[Any], Floats]  # a CSR matrix: row starts, columns, weights


@dataclass(frozen=True)
class Traffic:
    """What has been sent.

    Attributes:
        rounds: the times that all agents spoke to their neighbours.
        messages: one for each round and each direction of each link.
        floats: the numbers in those messages.
    """

    rounds: int = 0
    messages: int = 0
    floats: int = 0


class Channel:
    """Moves one critic's messages over a network, and counts them for both."""

    def __init__(self, network: "Network") -> None:
        self.network = network
        self.sent = [0, 0, 0]

    def count(self, rounds: int, floats_a_message: int) -> None:
        """Record rounds that have taken place."""
        messages = rounds * self.network._n_links
        for tally in (self.sent, self.network._sent):
            tally[0] += rounds
            tally[1] += messages
            tally[2] += messages * floats_a_message

    def average(self, values: Floats, tol: float) -> Floats:
        """Talk until each row of the (N, k) `values` is within a relative `tol` of their mean."""
        plan = self.network._plan(tol)
        result = values
        for held in follow(plan, self.network.weights.dot, values):
            result = held
        self.count(len(plan), values.shape[1])
        return result


def as_links(matrix: sparse.csr_array) -> Links:
    """A matrix as kernels take it. Unsigned indices spare them the test for negative ones."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data
