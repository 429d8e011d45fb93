"""A hub that averages what agents send it. It has no reward and no row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marlpe._core.arrays import Integers
from marlpe.critics.graphs.conditions import Conditions
from marlpe.critics.graphs.topology import Topology


class _Extremes(NamedTuple):
    """All that is asked of a `Spectrum`."""

    smallest: float
    largest: float


class Server(Topology):
    """Agents that have no links to each other, so their matrix is I, and takes O(N) of memory.

    A server that hears all acts as the complete graph does, and so has that graph's spectrum.

    Attributes:
        n_heard: the agents that it hears in a round.
        n_edges: the messages in a round: one from each of those, and one back to every agent.
    """

    def __init__(self, matrices: Sequence[sparse.csr_array], conditions: Conditions) -> None:
        share = conditions.share
        assert share is not None
        if conditions != Conditions(share=share, sampling_seed=conditions.sampling_seed):
            raise ValueError(
                "a server's links are plain and reliable, so it takes no gossip, faults, "
                "compression, liars, trimming or masks. For agents that miss rounds, lower its "
                "share. For the rest use Network.complete, on which all hear the same mean"
            )
        super().__init__(matrices, conditions)
        self.n_heard = max(round(share * self.n_agents), 1)
        self.n_edges = self.n_heard + self.n_agents
        self.parts = np.zeros(self.n_agents, int)
        self.spectral_gap = 1.0
        self.laplacian_spectrum: Any = _Extremes(self.n_agents, self.n_agents)

    @property
    def hears_all(self) -> bool:
        return self.n_heard == self.n_agents

    def heard(self, in_round: int) -> Integers | slice:
        """The places of the agents that it hears, which follow from the seed and the round."""
        if self.hears_all:
            return slice(None)
        rng = np.random.default_rng([self.conditions.sampling_seed, in_round])
        return rng.choice(self.n_agents, self.n_heard, replace=False, shuffle=False)
