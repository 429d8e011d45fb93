"""A user's rules give the same bits compiled as in Python, and stay in Python where they cannot."""

import logging
import math
from contextlib import nullcontext

import networkx as nx
import numba
import numpy as np
import pytest
from numpy.testing import assert_equal
from schemes import GIVEN, NETWORK, D, both_ways, scheme
from transcriptions import random_samples

from marlpe.critics import CustomTD, Network
from marlpe.critics.kernels.custom import rules, vocabulary

DIRECTED = Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0)]))
LATE = 2000  # after every time step of the trial
RATE, TABLE = 0.5, np.linspace(0.5, 1, D)


def shrunk(x, by=0.01):
    return np.where(abs(x) > by, x - by * np.sign(x), 0)


class Adaptive(CustomTD):
    keeps = ("weights", "mean", "squares")
    local_steps = 3
    decay: float = 0.9
    every: int = 2
    clips: bool = True
    mode: str = "soft"

    def unbiased(self, x, step):
        return x / (1 - self.decay ** (step.time + 1))

    def learn(self, kept, g, step):
        w, mean, squares = kept
        if self.mode == "soft" and step.time % (2 * self.every) == 0:
            g = shrunk(g)
        if self.clips:
            g = np.clip(g, -0.3, None).clip(None, 0.4).clip(-0.2, 0.3)
        g = g * ((g < 0.1) | ~(g <= 0.2) & (g != 0.3)) + (g >= 0.25) * 0.5 * (w == 0)
        mean = self.decay * mean + (1 - self.decay) * g
        squares = self.decay * squares + (1 - self.decay) * g**2
        move = self.unbiased(mean, step) / (np.sqrt(self.unbiased(squares, step)) + 1e-8)
        return [w + step.size / math.sqrt(1 + step.time) * move, mean, squares]

    def send(self, kept, step):
        fine = 1000 * kept[0].copy()
        return (
            np.floor(fine) + np.ceil(fine) + np.round(fine) + fine.round(2)
        ) / 4000, np.ones_like(fine)

    def merge(self, kept, heard, g, step):
        return heard[0] / heard[1] - step.size * -g, np.zeros_like(g), *kept[2:]


@pytest.mark.parametrize(
    "network",
    [
        NETWORK,
        NETWORK.gossip(),
        NETWORK.unreliable(link_failure=0.4),
        NETWORK.unreliable(delay=1),
        NETWORK.compressed(bits=4),
        Network.changing([nx.path_graph(5), nx.star_graph(4)]),
        Network.server(5),
    ],
    ids=repr,
)
def test_entrywise_rules_give_the_same_on_every_network(on_entries, network):
    assert both_ways(Adaptive, network, allow_bias=True)._rules.has_all


def test_they_give_the_same_with_every_option(on_entries):
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3, "own", 2)
    settings = {"view": "own", "n_copies": 2, "lam": 0.5, "radius": 0.05, "average_from": 10}
    assert both_ways(Adaptive, given=given, average_reward=True, **settings)._rules.has_all
    assert both_ways(Adaptive, step_size=None)._rules.has_all
    assert both_ways(Adaptive, step_size=lambda k: 0.1 / (1 + k))._rules.has_all


def test_other_numbers_need_no_compiling(on_entries, monkeypatch):
    both_ways(Adaptive)
    monkeypatch.setattr(rules, "PATIENCE", (math.inf, math.inf))
    assert both_ways(Adaptive, decay=0.5, every=3, clips=False, local_steps=1)._rules.has_all
    assert not both_ways(Adaptive, mode="hard")._rules.has_learn


def test_rules_on_arrays_give_the_same(eager):
    class Pushing(CustomTD):
        keeps, pushes = ("weights", "sums", "mass"), True

        def learn(self, kept, g, step):
            g /= 1 + np.linalg.norm(g, axis=1, keepdims=True) + g.mean(1)[:, None] ** 2
            for i in range(len(g)):
                row = g[i]
                row *= np.exp(-row @ row) / (1 + np.linalg.norm(row) + row.max() - row.min())
            sums = kept[1]
            sums += step.size * np.tanh(g) * (1 + g * g) ** 0.3 * (1 + g * g) ** 0.5
            return kept[0], kept[1], kept[2][:, :1]

        def send(self, kept, step):
            return kept[1:]

        def merge(self, kept, heard, g, step):
            return heard[0] / heard[1] + g / 100, *heard

    assert both_ways(Pushing, DIRECTED)._rules.has_all
    assert both_ways(Pushing, DIRECTED.unreliable(message_loss=0.3))._rules.has_all


@numba.njit
def _squashed(x):
    return x / (1 + math.exp(x[0, 0]))


def test_a_rule_may_read_the_network_and_call_a_method_and_numba(eager):
    class Parent(CustomTD):
        def is_sent(self, kept, step):
            return True

        def moved(self, kept, g, step, share=1.0):
            return (kept[0] + share * step.size * g,)

    class Child(Parent):
        def learn(self, kept, g, step):
            more = step, (1 + step.time) ** -1 / self.network.n_agents
            return self.moved(kept, _squashed(g), *more)

    assert both_ways(Child)._rules.has_learn
    given, _ = random_samples(np.random.default_rng(0), 9, 2, 1)
    assert both_ways(Child, Network.ring(2), given)._rules.has_learn


def test_a_branch_that_the_trial_misses_gives_the_same(eager):
    def learn(self, kept, g, step):
        scale = 1 + kept[0][0, 0]
        while scale < 1:  # which never ends on some of the trial's arrays
            scale *= 2
        if step.time == 20:
            g -= g[:, :1]
        if step.time == 21:
            scale = int(1e20 * scale) % 7
        return (kept[0] + step.size * scale * g,)

    rounds = []

    def is_sent(self, kept, step):
        rounds.append(step.time)
        return True

    kind = type("Mine", (CustomTD,), {"learn": learn, "is_sent": is_sent})
    assert both_ways(kind, given=[array[:21] for array in GIVEN])._rules.has_learn
    rounds.clear()
    both_ways(kind)
    assert rounds == 2 * list(range(40))  # none again, where Python took over


def test_a_rule_that_is_outdated_within_a_call_is_not_compiled_again_and_again(monkeypatch):
    rate = np.ones(())

    def is_sent(self, kept, step):
        rate[...] = 1 / (2 + step.time)
        return True

    members = {"learn": lambda self, kept, g, step: (kept[0] + rate.ndim * g,), "is_sent": is_sent}
    critic = type("Mine", (CustomTD,), members | {"_most_steps": 10})(NETWORK, D)
    monkeypatch.setattr(rules, "PATIENCE", (1e-4, 1e-4))
    monkeypatch.setattr(rules, "thread_time", iter(np.arange(0, 1e-2, 6e-5)).__next__)
    critic.update(*GIVEN)
    assert len(critic._rules._history.callbacks["learn"]) == 1


def test_what_a_rule_reads_may_change_between_calls(on_entries, monkeypatch):
    factor = 1.0
    kind = scheme(lambda self, kept, g, step: (kept[0] + factor * RATE * step.size * g,))
    assert both_ways(kind)._rules.has_learn
    factor = 0.5
    assert both_ways(kind)._rules.has_learn
    monkeypatch.setattr(rules, "PATIENCE", (math.inf, math.inf))
    monkeypatch.setitem(globals(), "RATE", 0.25)
    assert not both_ways(kind)._rules.has_learn


@pytest.mark.parametrize("as_default", [False, True])
def test_a_large_array_may_be_replaced_by_its_equal_and_then_changed(eager, as_default):
    table = np.ones((8000, D))  # past the size up to which Numba copies a constant

    def row(tables=(table,)):
        return tables[0][0] if as_default else table[0]

    kind = scheme(lambda self, kept, g, step: (kept[0] + step.size * row() * g,))
    assert both_ways(kind)._rules.has_learn
    old, table = table, table.copy()
    row.__defaults__ = ((table,),)
    old[:] = 0.5
    assert both_ways(kind)._rules.has_learn


def test_a_rule_in_python_may_change_what_a_compiled_one_reads(eager):
    class Annealed(CustomTD):
        local_steps = 20

        def learn(self, kept, g, step):
            return (kept[0] + step.size * TABLE * g,)

        def merge(self, kept, heard, g, step):
            TABLE[:] = np.linspace(0.5, 1, D) / (1 if step.time == 39 else 2)
            return heard

    assert both_ways(Annealed, given=[array[:19] for array in GIVEN])._rules.has_learn
    both_ways(Annealed)


def _impure_rules():
    calls = []
    count = np.zeros((1, 1))
    n_calls = 0

    def draws(self, kept, g, step):
        return (kept[0] + step.size * g + 0 * np.random.rand(),)  # noqa: NPY002

    def logs(self, kept, g, step):
        calls.append(step.time)
        return (kept[0] + step.size * g,)

    def counts(self, kept, g, step):
        nonlocal n_calls
        n_calls += 1
        return (kept[0] + step.size * g,)

    def counts_in_array(self, kept, g, step):
        total = count
        total += 1
        return (kept[0] + step.size * g,)

    def prints(self, kept, g, step):
        print(step.time)
        return (kept[0] + step.size * g,)

    def reads_weights(self, kept, g, step):
        return (self.weights + step.size * g,)

    def narrows(self, kept, g, step):
        return (kept[0] + step.size * (g.astype("float32") if step.time > LATE else g)[:],)

    def may_not_set(self, kept, g, step):
        if step.time < LATE:
            size = step.size
        return (kept[0] + size * g,)

    def calls_a_default(self, kept, g, step, squash=np.tanh):
        return (kept[0] + step.size * squash(g),)

    def sorts(self, kept, g, step):
        g.sort()
        return (g,)

    def lists_agents(self, kept, g, step):
        g[[0, 1]] = 0
        return (g,)

    def picks_columns(self, kept, g, step):
        return (g[:, np.arange(D)],)

    def adds_flags(self, kept, g, step):
        return (g * ((g[0, 0] > 0) + (g[0, 1] > 0)),)

    def overwrites(self, kept, g, step):
        return (np.subtract(g, g[:, :1], g),)

    def compares_modules(self, kept, g, step):
        return (g if math is np else -g,)

    def transposes(self, kept, g, step):
        return (g * g.T[0, 0],)

    def takes_a_matrix_norm(self, kept, g, step):
        return (g / (1 + np.linalg.norm(g, 1) if step.time > LATE else 1),)

    def takes_a_cubic_norm(self, kept, g, step):
        return (g / (1 + np.linalg.norm(g[0], 3)),)

    return [
        (transposes, "it uses a transpose"),
        (takes_a_matrix_norm, "Numba cannot"),
        (takes_a_cubic_norm, "compiled, it always hands back"),
        (sorts, "it reads the attribute sort"),
        (lists_agents, "Numba cannot"),
        (picks_columns, "it picks columns"),
        (adds_flags, "it computes with flags"),
        (overwrites, "it gives a ufunc an output"),
        (compares_modules, "it uses an object"),
        (draws, "it calls rand"),
        (logs, "it reads calls, which is a list"),
        (counts, "it uses nonlocal"),
        (counts_in_array, "Numba cannot"),
        (prints, "it calls print"),
        (reads_weights, "it reads the property weights"),
        (narrows, ""),
        (may_not_set, "it may read size"),
        (calls_a_default, "it reads __defaults__"),
    ]


@pytest.mark.parametrize(("learn", "cause"), _impure_rules())
def test_other_rules_stay_in_python_and_the_log_says_why(eager, caplog, learn, cause):
    caplog.set_level(logging.INFO, "marlpe")
    assert not both_ways(scheme(learn))._rules.has_learn
    assert f"Mine.learn stays in Python: {cause}" in caplog.text


def test_a_rule_whose_bits_differ_stays_in_python(on_entries, monkeypatch):
    monkeypatch.setitem(vocabulary.FOR_ENTRIES, np.floor, np.ceil)
    assert not both_ways(scheme(lambda self, kept, g, step: (np.floor(g),)))._rules.has_learn


def _erring(self, kept, g, step):
    w = kept[0] + step.size * g
    if step.time == LATE:
        w[0, 0] += 1 / (self.seed - 1) + g[0, 100 * (self.seed == 2)]
        if self.seed == 3:
            w = w[:2]
        w[0, 0] += (step.time * 2**52 * 2**52 if self.seed == 4 else 0) % 7
        w[0, 0] += step.time ** (1 + 9 * (self.seed == 5)) % 7
        w[0, 0] += 1 / math.exp(1000.0 * (self.seed == 6))
        w += np.zeros(1 + 2 * (self.seed == 7))
    return (w,)


ERRING = type("Erring", (CustomTD,), {"learn": _erring})


@pytest.mark.parametrize(
    ("seed", "error"),
    [
        (1, ZeroDivisionError),
        (2, IndexError),
        (3, ValueError),
        (4, None),
        (5, None),
        (6, OverflowError),
        (7, ValueError),
    ],
)
def test_where_a_compiled_rule_cannot_go_on_python_decides(eager, seed, error):
    given, _ = random_samples(np.random.default_rng(0), LATE + 1, 5, 2)
    critic = ERRING(NETWORK, 2, seed=seed, local_steps=500)
    critic.update(*(array[:LATE] for array in given))
    assert critic._rules.has_learn
    before = critic.state_dict()
    with pytest.raises(error) if error else nullcontext():
        critic.update(*(array[LATE:] for array in given))
    if error:
        assert_equal(critic.state_dict(), before)
    else:
        both_ways(ERRING, given=given, seed=seed, local_steps=500)


def test_a_function_may_change_an_array_within_an_expression(eager):
    def halved(x):
        x /= 2
        return x

    def learn(self, kept, g, step):
        (w,) = kept
        w *= 0.5
        w -= g[:, :1]
        later = w[1:]
        later += w[:-1] if step.time == 21 else g[1:]
        w += (g + 1) * halved(g) if step.time == 20 else g  # a time that the trial leaves out
        return kept

    assert both_ways(scheme(learn))._rules.has_learn


def test_only_a_long_run_compiles():
    class Mine(CustomTD):
        pass

    critic = Mine(NETWORK, D)
    critic.update(*GIVEN)
    assert not critic._rules.has_learn
    critic.update(np.ones((250_000, D)), np.ones((250_000, 5)), np.ones((250_000, D)))
    assert critic._rules.has_all
    assert critic.value(np.ones(D)) == pytest.approx(100)


def test_a_rule_that_is_slow_to_compile_waits_longer(monkeypatch):
    def assigns(self, kept, g, step):
        g[0] = 0
        return (g,)

    attempts = []
    monkeypatch.setattr(rules, "_attempt", lambda critic, *_: attempts.append(type(critic)))
    kinds = scheme(CustomTD.learn), scheme(assigns)
    for kind in kinds:
        critic = kind(NETWORK, D)
        critic._rules.expect(300_000)  # a second and a half, at the least
        critic._rules.open_block(critic)
    assert attempts == [kinds[0]]


def test_time_in_numba_is_not_laid_to_the_rules(monkeypatch):
    monkeypatch.setattr(rules, "thread_time", iter(range(0, 100, 10)).__next__)

    def step_size(k):
        return numba.njit(lambda: 0.01)() if k == 0 else 0.01

    critic = scheme(CustomTD.learn)(NETWORK, D, step_size=step_size)
    were_compiled = []
    for _ in range(3):
        critic.update(*GIVEN)
        were_compiled.append(critic._rules.has_learn)
    assert were_compiled == [False, False, True]


def test_short_calls_add_up_to_a_long_run(monkeypatch):
    scheme(CustomTD.learn)(NETWORK, D).update(*GIVEN)  # loads the loop
    monkeypatch.setattr(rules, "thread_time", iter(np.arange(0, 100, 0.3)).__next__)
    kind = scheme(lambda self, kept, g, step: (kept[0] + step.size * g,))
    were_compiled = []
    for _ in range(8):
        critic = kind(NETWORK, D)
        critic.update(*GIVEN)
        were_compiled.append(critic._rules.has_learn)
    assert were_compiled == [False] * 7 + [True]
