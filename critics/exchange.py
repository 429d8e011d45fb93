"""One round of messages, in compiled code."""

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.channel import Links


@rule
def exchange(links: Links, sent: Floats, agents_last: bool, heard: Floats) -> None:
    """Fill `heard` with each agent's weighted sum of what was `sent`.

    Both hold a message's vectors one above the other: (k N, d), or (k d, N) when `agents_last`.
    """
    if agents_last:
        _exchange_rows(links, sent, heard)
        return
    starts, neighbours, weights = links
    n_agents = len(starts) - 1
    for first in range(0, len(heard), n_agents):
        for i in range(n_agents):
            total = heard[first + i]
            for j in range(len(total)):
                total[j] = 0.0
            for link in range(starts[i], starts[i + 1]):
                message, weight = sent[first + neighbours[link]], weights[link]
                for j in range(len(total)):
                    total[j] += weight * message[j]


@rule
def _exchange_rows(links: Links, sent: Floats, heard: Floats) -> None:
    """Six rows share each look-up of a link. Past the end, the last row is repeated."""
    starts, neighbours, weights = links
    last = len(heard) - 1
    for a in range(0, len(heard), 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        for i in range(heard.shape[1]):
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = 0.0
            link = starts[i]
            while link < starts[i + 1]:
                other, weight = neighbours[link], weights[link]
                sum_a += weight * sent[a, other]
                sum_b += weight * sent[b, other]
                sum_c += weight * sent[c, other]
                sum_d += weight * sent[d, other]
                sum_e += weight * sent[e, other]
                sum_f += weight * sent[f, other]
                link += np.uint64(1)
            heard[a, i], heard[b, i], heard[c, i] = sum_a, sum_b, sum_c
            heard[d, i], heard[e, i], heard[f, i] = sum_d, sum_e, sum_f
