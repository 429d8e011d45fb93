"""NumPy's functions in compiled rules: they give its bits, or else hand back to Python."""

import numpy as np
import pytest
from schemes import GIVEN, NETWORK, D, both_ways, scheme

from marlpe.critics import CustomTD, Network


def _products(w, g):
    square = np.outer(w[0], g[0]).copy()
    return g @ square + np.dot(g, square.T) + (w @ g[1])[:, None] + g[0] @ square + square.T @ w[1]


def _pairs(w, g):
    bounded = np.hypot(g, w[:, :1]) + np.arctan2(w[0], g) + np.logaddexp(0, g) + np.copysign(w, g)
    return bounded + 2.0**g + abs(w) ** (1 + g * g) + 0.9 ** np.arange(g.shape[1]) + np.tan(g / 9)


def _statistics(w, g):
    spreads = g.std(axis=1, keepdims=True) + np.var(w[0]) + np.median(g, axis=1)[:, None]
    norms = np.linalg.norm(g, 1, axis=1) + np.linalg.norm(g[0], np.inf) + np.linalg.norm(g)
    orders = (
        np.cumsum(w[0]) * (g.argsort() < 3) + np.sort(np.rint(9 * g) + 0) + np.argsort(w[0]) / 99
    )
    return spreads + norms[:, None] + g.sum() + orders


def _masks(w, g):
    g[w > 0] = 0.5
    g[:, w[0] < 0] = 0.25
    return np.hstack((g[:, 1:], w[:, :1]))


@pytest.mark.parametrize("function", [_products, _pairs, _statistics, _masks])
def test_each_family_of_functions_gives_the_same_at_any_size(eager, function):
    def learn(self, kept, g, step):
        return (kept[0] + step.size * np.tanh(function(kept[0], g)),)

    kind, rng = scheme(learn), np.random.default_rng(0)
    for n_agents, d in [(5, D), (2, 2), (9, 120)]:
        given = [rng.normal(size=(9, size)) / 3 for size in (d, n_agents, d)]
        start = rng.normal(size=(n_agents, d))
        critic = both_ways(kind, Network.ring(n_agents), given, initial_weights=start)
        assert critic._rules.has_learn


def _at_the_edges(self, kept, g, step):
    if step.time == 20:  # which the trial leaves out
        if self.seed == 0:
            g = g * np.argsort(np.sign(g))
        elif self.seed == 1:
            g = np.exp(g[:, ::-1]) + np.tanh(g[:, ::-1])
        elif self.seed == 2:
            g = abs(g) ** np.full((len(g), 1), 2.0)
        elif self.seed == 3:
            g[0, g[0, 1:] > 0] = 0
        else:
            g = g * len(g[0][g[0, 1:] > 0])
    return (kept[0] + step.size * g,)


EDGES = scheme(_at_the_edges)


@pytest.mark.parametrize("seed", range(3), ids=["ties", "a reversed view", "one exponent a row"])
def test_where_numpy_has_ways_of_its_own_python_takes_over(eager, caplog, seed):
    caplog.set_level("INFO", "marlpe")
    assert both_ways(EDGES, given=[array[:20] for array in GIVEN], seed=seed)._rules.has_learn
    assert not both_ways(EDGES, seed=seed)._rules.has_learn
    assert caplog.messages == ["Mine: a compiled rule could not go on, so Python takes over"]


@pytest.mark.parametrize("seed", [3, 4], ids=["writing", "reading"])
def test_a_mask_that_is_too_short_raises(eager, seed):
    assert both_ways(EDGES, given=[array[:20] for array in GIVEN], seed=seed)._rules.has_learn
    with pytest.raises(IndexError, match="boolean index did not match"):
        EDGES(NETWORK, D, seed=seed).update(*GIVEN)


@pytest.mark.parametrize("rounds", [{}, {"is_sent": lambda *_: True}], ids=["compiled", "Python"])
def test_a_rule_that_keeps_handing_back_is_tried_ever_more_seldom(eager, rounds):
    def tied(self, kept, g, step):
        return (kept[0] + step.size * g * (g.argsort() >= 0),)

    critic = type("Mine", (CustomTD,), {"learn": tied} | rounds)(NETWORK, D)
    for _ in range(100):
        critic.update(np.eye(D)[0], np.ones(5), np.eye(D)[1])
    assert critic._rules._n_handed_back == 7
    for _ in range(40):
        critic.update(*(array[0] for array in GIVEN))
    assert critic._rules.has_learn


def test_numpy_raises_for_a_float_error_if_it_is_asked_to(on_entries):
    kind = scheme(lambda self, kept, g, step: (kept[0] + np.minimum(abs(1 / kept[0]), 0.1),))
    with np.errstate(divide="ignore"):
        assert both_ways(kind)._rules.has_learn
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        kind(NETWORK, D).update(*GIVEN)
