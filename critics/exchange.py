"""One round of messages, in compiled code."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.channel import Links


@rule
def exchange(links: Links, sent: Floats, agents_last: bool, heard: Floats) -> None:
    """Fill `heard` with each agent's weighted sum of the vectors `sent`, (N, d) or (d, N)."""
    starts, neighbours, weights = links
    rows, columns = sent.shape
    if agents_last:
        # Four features share each look-up of a link. Past the end, the last one is repeated.
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            for i in range(columns):
                sum_a = sum_b = sum_c = sum_d = 0.0
                link = starts[i]
                while link < starts[i + 1]:
                    other, weight = neighbours[link], weights[link]
                    sum_a += weight * sent[a, other]
                    sum_b += weight * sent[b, other]
                    sum_c += weight * sent[c, other]
                    sum_d += weight * sent[d, other]
                    link += np.uint64(1)
                heard[a, i], heard[b, i], heard[c, i], heard[d, i] = sum_a, sum_b, sum_c, sum_d
    else:
        for i in range(rows):
            for j in range(columns):
                heard[i, j] = 0.0
            for link in range(starts[i], starts[i + 1]):
                other, weight = neighbours[link], weights[link]
                for j in range(columns):
                    heard[i, j] += weight * sent[other, j]
