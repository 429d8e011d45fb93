"""The per-edge path against the fused one, and a critic's promises on it."""

import copy
import pickle
from functools import partial
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from transcriptions import random_samples

from marlpe.critics import ConsensusTD, CustomTD, LocalTD, Network, PushSumTD, load
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.messaging.edge_channel import EdgeChannel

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
LEARNERS = {name: kind for name, kind in CRITICS.items() if name != "lstd"} | {
    "local": partial(LocalTD, local_steps=4),
    "batch": partial(CRITICS["batch"], batch_size=4),
    "corrected": partial(CRITICS["corrected"], local_steps=4),
    "neural": partial(CRITICS["neural"], rollout=16),
    "custom": partial(CustomTD, local_steps=2),
}
GIVEN, _ = random_samples(np.random.default_rng(0), 50, 5, 3)


DENSE = Network.complete(5)
WITH_STAGES = {
    "compressed": DENSE.compressed(3, keep=2).unreliable(link_failure=0.3),
    "late": Network(GRAPH).unreliable(delay=3, asleep=0.2, crashes={4: 20}),
    "attacked": DENSE.attacked([2], "noise").robust().unreliable(delay=1).compressed(4),
}


def build(name, network, **settings):
    if name == "neural":
        pytest.importorskip("torch")
    network = NETWORKS[network]() if isinstance(network, str) else network
    return LEARNERS[name](network, 3, allow_bias=True, **settings)


def learn_in_pieces(critic, given):
    critic.update(*(array[:7] for array in given))
    critic.update(*(array[7] for array in given))
    critic.update(*(array[8:] for array in given))


def assert_same_state(critic, other, atol=0.0):
    wanted = other.state_dict()
    for key, value in critic.state_dict().items():
        if isinstance(value, np.ndarray):
            assert_allclose(value, wanted[key], 0, atol, err_msg=key)


def assert_both_paths_agree(name, network, given=GIVEN, **settings):
    fused = build(name, network, **settings)
    fused.update(*given)
    with patch("marlpe.critics.base.saving.open_channel", EdgeChannel):
        by_edge = build(name, network, **settings)
        learn_in_pieces(by_edge, given)
    assert isinstance(by_edge._channel, EdgeChannel)
    assert_same_state(by_edge, fused, 1e-5 if name == "neural" else 1e-11)
    assert fused.traffic.messages > 0


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"neural"}))
def test_both_paths_give_the_same(name, network):
    assert_both_paths_agree(name, network)


def test_both_paths_give_a_neural_critic_the_same():
    assert_both_paths_agree("neural", "lossy")


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"neural"}))
def test_both_paths_agree_with_copies_traces_and_an_averaged_iterate_in_the_own_view(name):
    given, _ = random_samples(np.random.default_rng(0), 50, 5, 3, "own", 2)
    settings = {"view": "own", "n_copies": 2, "lam": 0.5, "step_size": 0.05, "average_from": 9}
    assert_both_paths_agree(name, "lossy", given, **settings)


@pytest.mark.parametrize("name", ["consensus", "local", "tracking"])
def test_both_paths_agree_over_many_stretches_of_the_compiled_loop(name):
    given, _ = random_samples(np.random.default_rng(0), 1200, 5, 3)
    assert_both_paths_agree(name, "failing", given, step_size=0.02)


@pytest.mark.parametrize("network", WITH_STAGES)
@pytest.mark.parametrize("name", LEARNERS)
def test_stages_are_cut_copied_saved_and_rolled_back_with_the_critic(name, network, tmp_path):
    critic, cut = (build(name, WITH_STAGES[network]) for _ in range(2))
    critic.update(*GIVEN)
    learn_in_pieces(cut, GIVEN)
    before = critic.state_dict()
    assert any(before[held].any() for held in critic._channel.held)
    critic.save(tmp_path / "critic")
    twins = load(tmp_path / "critic"), copy.copy(critic), pickle.loads(pickle.dumps(critic))

    features, rewards, *others = GIVEN
    with pytest.raises(ValueError, match=r"rewards\[49, 0\] is nan"):
        critic.update(features, np.vstack([rewards[:-1], np.full(5, np.nan)]), *others)
    assert_equal(critic.state_dict(), before)

    for each in (critic, cut, *twins):
        each.update(*GIVEN)
    assert_same_state(cut, critic, 1e-11)
    for twin in twins:
        assert_same_state(twin, critic)


@pytest.mark.parametrize("network", WITH_STAGES)
def test_rounds_held_from_python_are_the_compiled_ones_also_after_a_tiny_start(network):
    features, rewards, next_features, *_ = GIVEN
    growth = np.where(np.arange(50) < 15, 1e-3, 1)[:, None]
    critics = (
        build("local", WITH_STAGES[network], local_steps=2),
        build("custom", WITH_STAGES[network]),
    )
    for critic in critics:
        critic.update(growth * features, rewards, growth * next_features)
    assert_same_state(*critics, 1e-9)
    assert np.abs(critics[0].weights).max() < 30


@pytest.mark.parametrize("name", LEARNERS)
def test_an_interruption_in_any_call_changes_nothing(name):
    calls_left = [np.inf]

    def attack(message):
        calls_left[0] -= 1
        if calls_left[0] < 0:
            raise KeyboardInterrupt
        return -message

    critic = build(name, DENSE.attacked([0], attack).robust().unreliable(delay=1).compressed(4))
    critic.update(*GIVEN)
    before = critic.state_dict()
    sharing = partial(critic.advantages, *GIVEN, share=True)
    for call in (critic.agree, sharing, partial(critic.update, *GIVEN)):
        calls_left[0] = 2
        with pytest.raises(KeyboardInterrupt):
            call()
        assert_equal(critic.state_dict(), before)
        assert critic.network.traffic == critic.traffic


def test_messages_on_their_way_are_not_dropped_by_loading_on_another_network():
    late = ConsensusTD(DENSE.unreliable(delay=1), 3)
    with pytest.raises(ValueError, match="on their way"):
        ConsensusTD(DENSE, 3).load_state_dict(late.state_dict())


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


@pytest.mark.parametrize("n_steps", [1, 3, 150])
@pytest.mark.parametrize("faults", [{}, {"message_loss": 0.4, "delay": 2}], ids=str)
@pytest.mark.parametrize("kind", [ConsensusTD, PushSumTD])
def test_a_call_that_fails_restores_the_few_links_that_it_has_used(n_steps, faults, kind):
    network = Network.complete(48).gossip().unreliable(**faults).compressed(bits=4)
    critic = kind(network, 16, allow_bias=True)
    rng = np.random.default_rng(0)
    features, rewards = rng.normal(size=(300, 16)), rng.normal(size=(300, 48))
    critic.update(features, rewards, features)
    before = critic.state_dict()
    rewards[n_steps] = np.nan
    with pytest.raises(ValueError, match="rewards"):
        critic.update(features[: n_steps + 1], rewards[: n_steps + 1], features[: n_steps + 1])
    assert_equal(critic.state_dict(), before)
