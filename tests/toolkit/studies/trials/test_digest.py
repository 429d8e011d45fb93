"""Digests of the user's objects."""

import re
from functools import partial

import numpy as np

from marlpe.studies.trials.digest import digest


def test_digests_see_into_objects():
    def scaled(factor):
        return lambda x: factor * x

    class Actor:
        def __init__(self, weights):
            self.weights, self.me, self.names = np.array(weights), self, {"a", "b"}

    def things(k):
        return [
            scaled(k),
            Actor([1, k]),
            partial(max, key=k),
            np.random.default_rng(k),
            {k},
            re.compile(str(k)),
        ]

    assert list(map(digest, things(2))) == list(map(digest, things(2)))
    assert len({digest(each) for k in (2, 3) for each in things(k)}) == 12
    assert digest([[1], 2]) != digest([[1, 2]])
