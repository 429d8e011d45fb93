"""The per-edge path against the fused one, and what stages see and do there."""

import copy
import pickle
from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from stages import Recorder, added_stage
from transcriptions import metropolis, random_samples

from marlpe.critics import (
    ConsensusTD,
    CustomTD,
    LocalTD,
    Network,
    PushSumTD,
    Traffic,
    load,
)
from marlpe.critics.catalogue import CRITICS

GRAPH = nx.lollipop_graph(3, 2)
DIRECTED = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)])
NETWORKS = {
    "reliable": lambda: Network(GRAPH),
    "failing": lambda: Network(GRAPH).unreliable(link_failure=0.3),
    "lossy": lambda: Network(GRAPH).unreliable(link_failure=0.1, message_loss=0.3),
    "gossip": lambda: Network(GRAPH).gossip(),
    "changing": lambda: Network.changing([GRAPH, nx.star_graph(4)], seed=1),
    "directed": lambda: Network(DIRECTED),
    "directed and lossy": lambda: Network(DIRECTED).unreliable(message_loss=0.3),
}
LEARNERS = CRITICS | {
    "local": partial(LocalTD, local_steps=4),
    "batch": partial(CRITICS["batch"], batch_size=4),
    "corrected": partial(CRITICS["corrected"], local_steps=4),
    "neural": partial(CRITICS["neural"], rollout=16),
    "custom": partial(CustomTD, local_steps=2),
}
GIVEN, _ = random_samples(np.random.default_rng(0), 50, 5, 3)


def build(name, network, **settings):
    if name == "neural":
        pytest.importorskip("torch")
    return LEARNERS[name](NETWORKS[network](), 3, allow_bias=True, **settings)


def calls(critic, given):
    """Make each call that talks, and yield what it gives."""
    critic.update(*(array[:7] for array in given))
    critic.update(*(array[7] for array in given))
    critic.update(*(array[8:] for array in given))
    yield {"update": 0}


def assert_both_paths_agree(name, network, given=GIVEN, **settings):
    fused = build(name, network, **settings)
    expected = [result | fused.state_dict() for result in calls(fused, given)]
    with added_stage(recorder := Recorder()):
        by_edge = build(name, network, **settings)
        for result, wanted in zip(calls(by_edge, given), expected, strict=True):
            for key, value in (result | by_edge.state_dict()).items():
                if isinstance(value, np.ndarray):
                    assert_allclose(value, wanted[key], 0, 1e-5 if name == "neural" else 1e-11)
            assert recorder.traffic == by_edge.traffic == by_edge.network.traffic
    assert [each.round for each in recorder.rounds] == list(range(fused.traffic.rounds))
    assert fused.traffic.messages > 0 or name == "lstd"


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("name", LEARNERS)
def test_both_paths_give_the_same_and_a_stage_sees_all_that_is_counted(name, network):
    assert_both_paths_agree(name, network)


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"lstd", "neural"}))
def test_both_paths_agree_with_copies_traces_and_an_averaged_iterate_in_the_own_view(name):
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3, "own", 2)
    settings = {"view": "own", "n_copies": 2, "lam": 0.5, "step_size": 0.05, "average_from": 9}
    assert_both_paths_agree(name, "lossy", given, **settings)


@pytest.mark.parametrize("name", ["consensus", "local", "tracking"])
def test_both_paths_agree_over_many_stretches_of_the_compiled_loop(name):
    given, _ = random_samples(np.random.default_rng(0), 1200, 5, 3)
    assert_both_paths_agree(name, "failing", given, step_size=0.02)


def test_a_round_has_each_senders_weights_once_for_each_neighbour():
    start = np.arange(10.0).reshape(5, 2)
    with added_stage(recorder := Recorder()):
        critic = ConsensusTD(Network(GRAPH), 2, initial_weights=start)
        critic.update([1, 0], np.ones(5), [0, 1])
    (messages,) = recorder.rounds
    assert sorted(zip(messages.senders, messages.receivers, strict=True)) == sorted(
        GRAPH.to_directed().edges
    )
    assert_equal(messages.payload, start[messages.senders])
    assert_allclose(messages.weights, metropolis(GRAPH)[messages.receivers, messages.senders])


class Delay:
    """Each message arrives a round late, in half the floats."""

    holds, is_exact = ("in_flight",), False

    def __call__(self, messages, held):
        late = held["in_flight"][messages.links]
        held["in_flight"][messages.links] = messages.payload
        return messages._replace(payload=late, floats=messages.floats // 2)


@pytest.mark.parametrize("kind", [partial(LocalTD, local_steps=1), CustomTD])
def test_agents_hear_what_a_stage_makes_of_the_messages(kind):
    mix, start = metropolis(GRAPH), np.arange(10.0).reshape(5, 2)
    own = np.diag(np.diag(mix))
    expected, in_flight = start, np.zeros((5, 2))
    for _ in range(6):
        expected, in_flight = own @ expected + (mix - own) @ in_flight, expected
    with added_stage(Delay()):
        critic = kind(Network(GRAPH), 2, initial_weights=start)
        critic.update(np.zeros((6, 2)), np.zeros((6, 5)), np.zeros((6, 2)))
    assert_allclose(critic.weights, expected)
    assert critic.traffic == Traffic(6, 60, 60)


def test_what_a_stage_holds_is_copied_saved_and_rolled_back_with_the_critic(tmp_path):
    with added_stage(Delay()):
        critic = build("tracking", "failing")
        critic.update(*GIVEN)
        before = critic.state_dict()
        assert before["in_flight"].any()
        critic.save(tmp_path / "critic")
        twins = load(tmp_path / "critic"), copy.copy(critic), pickle.loads(pickle.dumps(critic))

        features, rewards, *others = GIVEN
        with pytest.raises(ValueError, match=r"rewards\[49, 0\] is nan"):
            critic.update(features, np.vstack([rewards[:-1], np.full(5, np.nan)]), *others)
        assert_equal(critic.state_dict(), before)

        for each in (critic, *twins):
            each.update(*GIVEN)
    for twin in twins:
        assert_equal(twin.state_dict(), critic.state_dict())


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"lstd"}))
def test_an_interruption_in_any_call_changes_nothing(name):
    class Interrupts(Recorder):
        after = None

        def __call__(self, messages, held):
            if messages.round == self.after:
                raise KeyboardInterrupt
            return messages

    with added_stage(stage := Interrupts()):
        critic = build(name, "lossy")
        critic.update(*GIVEN)
        before = critic.state_dict()
        stage.after = critic.traffic.rounds + 2
        with pytest.raises(KeyboardInterrupt):
            critic.update(*GIVEN)
        assert_equal(critic.state_dict(), before)
        assert critic.network.traffic == critic.traffic


def test_pending_shares_shrink_with_the_rest_after_a_tiny_start():
    """On zero features nothing is learned, so the network must keep the total of the sums."""
    critic = PushSumTD(NETWORKS["directed and lossy"](), 1)

    def totals():
        state = critic.state_dict()
        return np.add(state["pending"].sum((1, 2)), [state["sums"].sum(), state["mass"].sum()])

    critic.update(np.full((20, 1), 1e-3), np.ones((20, 5)), np.zeros((20, 1)))
    sums, mass = totals()
    assert critic.state_dict()["pending"][0].sum() > 0.01 * sums
    critic.update([0], np.zeros(5), [1], ratios=0.0)
    assert_allclose(totals(), [1e-3 * sums, mass])
