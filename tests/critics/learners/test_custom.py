"""Schemes written by users, whose rules run in Python."""

import copy
from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from transcriptions import random_samples

import marlpe
from marlpe.critics import (
    BatchTD,
    ConsensusTD,
    CustomTD,
    DivergenceError,
    LocalTD,
    Network,
    PrimalDualTD,
    PushSumTD,
    Traffic,
    check_critic,
)
from marlpe.critics.rules.scheme import Step

NETWORK = Network(nx.lollipop_graph(3, 2))
DIRECTED = Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0)]))


class MyConsensus(CustomTD):
    def learn(self, kept, g, step):
        return kept

    def merge(self, kept, heard, g, step):
        return (heard[0] + step.size * g,)


class MyBatch(CustomTD):
    keeps = ("weights", "total")
    local_steps = 4

    def learn(self, kept, g, step):
        kept[1][:] += g
        return kept

    def send(self, kept, step):
        return [kept[0] + step.size * kept[1] / self.local_steps]

    def merge(self, kept, heard, g, step):
        return heard[0], 0


class MyPushSum(CustomTD):
    keeps = ("weights", "sums", "mass")
    pushes = True

    def start(self, kept):
        return kept[0], kept[0], kept[2]

    def learn(self, kept, g, step):
        return kept[0], kept[1] + step.size * g, kept[2]

    def send(self, kept, step):
        return kept[1:]

    def merge(self, kept, heard, g, step):
        return heard[0] / heard[1], *heard


class Momentum(CustomTD):
    keeps = ("weights", "velocity")
    momentum: float = 0.5

    def learn(self, kept, g, step):
        velocity = self.momentum * kept[1] + (1 - self.momentum) * g
        return kept[0] + step.size * velocity, velocity


@pytest.mark.parametrize(
    "network",
    [NETWORK, NETWORK.gossip(), NETWORK.unreliable(link_failure=0.4)],
    ids=repr,
)
@pytest.mark.parametrize(
    ("mine", "ours"),
    [
        (MyConsensus, ConsensusTD),
        (MyBatch, partial(BatchTD, batch_size=4)),
        (partial(CustomTD, local_steps=3), partial(LocalTD, local_steps=3)),
    ],
)
def test_a_users_copy_of_a_scheme_equals_ours(mine, ours, network):
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3, "own", 2)
    settings = {"view": "own", "n_copies": 2, "step_size": 0.1, "lam": 0.5, "radius": 2}
    settings |= {"average_reward": True, "average_from": 10}
    critics = mine(network, 3, **settings), ours(network, 3, **settings)
    for critic in critics:
        critic.update(*given)
    assert_allclose(critics[0].weights, critics[1].weights, atol=1e-12)
    assert critics[0].traffic == critics[1].traffic


def test_a_users_push_sum_serves_directed_and_lossy_networks():
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3)
    settings = {"step_size": 0.05, "initial_weights": [1, 2, 3]}
    critics = MyPushSum(DIRECTED, 3, **settings), PushSumTD(DIRECTED, 3, **settings)
    for critic in critics:
        critic.update(*given)
    assert_allclose(critics[0].weights, critics[1].weights, atol=1e-12)
    assert critics[0].traffic == critics[1].traffic

    lossy = MyPushSum(DIRECTED.unreliable(message_loss=0.1), 1, gamma=0.5, step_size=0.002)
    lossy.update(np.ones((6000, 1)), np.tile([0, 0, 0, 0, 5], (6000, 1)), np.ones((6000, 1)))
    assert_allclose(lossy.weights, 2, rtol=0.05)


@pytest.mark.parametrize("kind", [PushSumTD, PrimalDualTD])
def test_our_compiled_rules_give_the_same_in_python(kind):
    network = NETWORK.unreliable(link_failure=0.3, message_loss=0.3 * (kind is PushSumTD))
    compiled = kind(network, 3, step_size=0.05)
    scheme, constants = compiled.scheme, compiled._constants()

    class InPython(CustomTD):
        keeps, pushes = scheme.keeps, scheme.pushes

        def learn(self, kept, g, step):
            return scheme.learn(kept, g, step) if scheme.learn else kept

        def send(self, kept, step):
            return scheme.send(kept, step) if scheme.send else kept

        def merge(self, kept, heard, g, step):
            return scheme.merge(kept, heard, g, step._replace(constants=constants))

        def _weighting(self):
            return compiled._weighting()

    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3)
    critics = InPython(network, 3, step_size=0.05), compiled
    for critic in critics:
        critic.update(*given)
    assert_allclose(critics[0].weights, critics[1].weights, atol=1e-12)


def test_it_conforms_and_evaluates():
    check_critic(partial(Momentum, momentum=0.3), views="shared", copies=[None])
    report = marlpe.evaluate("marlpe/three_state", gamma=0.5, critic=Momentum, steps=4000)
    assert report.value == pytest.approx(report.exact, rel=0.1)
    assert report.to_dict()["critic"]["momentum"] == 0.5
    assert copy.deepcopy(report.critic).traffic == report.traffic


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"keeps": "weights"}, ValueError, "tuple of distinct names"),
        ({"keeps": ("weights", "steps")}, ValueError, "'steps', which is in use"),
        ({"is_sent": lambda self, kept, step: None}, ValueError, "must return True, False"),
        ({"is_sent": lambda self, kept, step: kept[0][:, 0] > 0}, ValueError, r"shape \(5,\)"),
        ({"bits_a_message": lambda self, floats: -floats}, ValueError, "at least 0"),
        ({"pushes": True}, ValueError, "ends with a mass"),
        ({"send": lambda self, kept, step: kept[0]}, ValueError, r"as in `return \(w,\)`"),
        ({"learn": lambda self, kept, g, step: None}, ValueError, "tuple of 1 arrays"),
        ({"learn": lambda self, kept, g, step: (g[0],)}, ValueError, r"the shape \(3,\)"),
        ({"merge": lambda self, kept, heard, g, step: (g * np.nan,)}, DivergenceError, "no NaN"),
        (
            {"learn": lambda self, kept, g, step: (g + 1 // (2 - step.time),)},
            ZeroDivisionError,
            "0|z",
        ),
    ],
)
def test_faulty_schemes_are_named_and_change_nothing(members, error, message):
    given, _ = random_samples(np.random.default_rng(0), 5, 5, 3)
    built = []

    def run():
        built.append(type("Faulty", (CustomTD,), members)(NETWORK, 3))
        built[0].update(*given)

    with pytest.raises(error, match=message):
        run()
    assert all(not critic.weights.any() and not critic.traffic.rounds for critic in built)


def test_a_subclass_changes_an_inherited_setting():
    class Heavier(Momentum):
        momentum = 0.9

    assert (Heavier(NETWORK, 1).momentum, Momentum(NETWORK, 1).momentum) == (0.9, 0.5)


def test_numbers_from_start_fill_their_vectors():
    class Started(Momentum):
        def start(self, kept):
            return 0.0, 1.0

    state = Started(NETWORK, 2).state_dict()
    assert (state["weights"].max(), state["velocity"].min()) == (0, 1)


def test_a_users_class_with_one_of_our_names_loads_as_itself(tmp_path):
    mine = type("BatchTD", (Momentum,), {"__module__": __name__})
    for kind in (mine, BatchTD):
        kind(NETWORK, 1).save(tmp_path / "critic")
        assert type(marlpe.critics.load(tmp_path / "critic")) is kind


class Sparse(CustomTD):
    """Mixes a random half of the entries, in a random half of the rounds."""

    def is_sent(self, kept, step):
        return (
            self.random(step, 1, shared=True)[0, 0] < 0.5 and self.random(step, shared=True) < 0.5
        )

    def merge(self, kept, heard, g, step):
        return (np.where(self.is_sent(kept, step), heard[0], kept[0]),)


def test_random_numbers_are_independent_and_survive_cuts_and_saves():
    def numbers(seed=0, **options):
        critic = Sparse(NETWORK, 3, seed=seed)
        return np.array([critic.random(Step(0.1, time, 1), **options) for time in range(200)])

    own, shared = numbers(), numbers(shared=True)
    assert (shared == shared[:, :1]).all()
    drawn = np.hstack([own, shared[:, :1], numbers(draw=1), numbers(seed=1)])
    assert len(np.unique(drawn)) == drawn.size
    assert drawn.mean() == pytest.approx(0.5, abs=0.01)

    given, _ = random_samples(np.random.default_rng(0), 30, 5, 3, "own")
    network = NETWORK.unreliable(delay=1, crashes={4: 6})
    whole, cut = (Sparse(network, 3, view="own", step_size=0.1, seed=4) for _ in range(2))
    whole.update(*given)
    for start in range(0, 30, 10):
        cut.update(*(array[start : start + 10] for array in given))
        cut = copy.deepcopy(cut)
    assert_allclose(cut.weights, whole.weights, atol=1e-12)
    assert cut.traffic == whole.traffic
    assert 5 < whole.traffic.rounds < 25


class Partial(CustomTD):
    """In every other step, agent i sends its first i entries, at 4 bits each and 32 for a scale."""

    def is_sent(self, kept, step):
        return step.time % 2 == 1 and np.arange(3) < np.arange(5)[:, None]

    def bits_a_message(self, floats):
        return 4 * floats + 32


@pytest.mark.parametrize(
    ("network", "messages", "floats"),
    [
        (NETWORK, 2 + 3 + 2 + 1, 2 * 1 + 3 * 2 + 2 * 3 + 1 * 3),
        (NETWORK.unreliable(crashes={4: 0}), 2 + 3 + 1, 2 * 1 + 3 * 2 + 1 * 3),
        (NETWORK.unreliable(message_loss=0.5), 8, 17),
        (Network.server(5), 4 + 5, 1 + 2 + 3 + 3 + 5 * 3),
    ],
)
def test_only_what_is_sent_is_counted(network, messages, floats):
    critic = Partial(network, 3, allow_bias=True)
    critic.update(*random_samples(np.random.default_rng(0), 7, 5, 3)[0])
    expected = Traffic(3, 3 * messages, 3 * floats, 3 * (4 * floats + 32 * messages))
    assert critic.traffic == expected


def test_only_what_is_sent_is_heard():
    critic = Partial(NETWORK, 3, initial_weights=np.ones(3))
    critic.update(np.zeros((2, 3)), np.zeros((2, 5)), np.zeros((2, 3)))
    assert_allclose(critic.weights, NETWORK.weights @ np.tri(5, 3, -1))


def test_a_compressed_network_counts_the_messages_that_it_makes():
    critic = Partial(NETWORK.compressed(bits=2), 3)
    critic.update(*random_samples(np.random.default_rng(0), 2, 5, 3)[0])
    assert critic.traffic == Traffic(1, 10, 30, 10 * (3 * 2 + 32))
