"""Running a user's scheme both compiled and in Python."""

import networkx as nx
import numpy as np
from numpy.testing import assert_equal
from transcriptions import random_samples

from marlpe.critics import CustomTD, Network

NETWORK = Network(nx.lollipop_graph(3, 2))
D = 19  # past NumPy's blocks of 8 in a sum, and no multiple of a register
GIVEN, _ = random_samples(np.random.default_rng(0), 40, 5, D)


def both_ways(kind, network=NETWORK, given=GIVEN, **settings):
    """The compiled critic, once it has been seen to equal one in Python."""
    settings = {"step_size": 0.01} | settings
    compiled, in_python = (kind(network, given[0].shape[-1], **settings) for _ in range(2))
    compiled.update(*given)
    with in_python._rules.set_aside():
        in_python.update(*given)
    assert not in_python._rules.has_learn
    assert_equal(compiled.state_dict(), in_python.state_dict())
    assert_equal(compiled.td_error, in_python.td_error)
    assert compiled.weights.any()
    return compiled


def scheme(learn):
    """One whose rounds stay in Python, so that only `learn` is compiled."""
    return type("Mine", (CustomTD,), {"learn": learn, "is_sent": lambda *_: True})
