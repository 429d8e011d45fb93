"""Agents that lie, and the trimmed mean that withstands them."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marlpe import FeatureStream
from marlpe.critics import ConsensusLSTD, ConsensusTD, Network, load
from marlpe.envs import SyntheticMDP, solve

START = np.random.default_rng(0).normal(size=(6, 3))
ATTACKS = ["flip", "noise", "huge", lambda message: np.nan, lambda message: -np.inf + message]


def talked(network, n_rounds=1, start=START):
    """A critic after rounds in which nothing is learned."""
    critic = ConsensusTD(network, 3, initial_weights=start, allow_bias=True)
    critic.update(np.zeros((n_rounds, 3)), np.zeros((n_rounds, 6)), np.zeros((n_rounds, 3)))
    return critic


@pytest.mark.parametrize(
    ("attack", "lies"), [("flip", -START[:2]), ("huge", 1e6), (np.square, START[:2] ** 2)]
)
def test_the_honest_hear_the_lies_and_the_liars_the_truth(attack, lies):
    told = START.copy()
    told[:2] = lies
    critic = talked(Network.complete(6).attacked([0, 1], attack))
    assert_allclose(critic.weights, [START.mean(0)] * 2 + [told.mean(0)] * 4)
    assert critic.faulty.tolist() == [True] * 2 + [False] * 4


def test_noise_has_a_deviation_of_ten_and_follows_the_seed():
    networks = (Network.complete(6).attacked([0], "noise", seed) for seed in range(40))
    noise = [6 * (talked(network).weights[1] - START.mean(0)) for network in networks]
    assert 8 < np.std(noise, axis=0).mean() < 12


@pytest.mark.parametrize("trim", [1, 2])
def test_each_agent_leaves_out_the_furthest_messages(trim):
    expected = []
    for own in START:
        nearest = sorted(START, key=lambda other: np.linalg.norm(other - own))[: 6 - trim]
        expected.append((np.sum(nearest, axis=0) + trim * own) / 6)
    assert_allclose(talked(Network.complete(6).robust(trim)).weights, expected)


def test_agents_who_trim_wait_as_long_as_a_message_can_take():
    robust = Network.complete(6).robust()
    late = robust.unreliable(delay=2)
    assert_equal(talked(late, 2).weights, START)
    assert_allclose(talked(late, 3).weights - START, (talked(robust).weights - START) / 5)


def test_an_agreement_among_liars_is_not_compressed():
    network = Network.complete(6).attacked([0]).robust()
    plain, compressed = (talked(each, 0) for each in (network, network.compressed(bits=2)))
    plain.agree()
    compressed.agree()
    assert_equal(compressed.weights, plain.weights)
    assert compressed.traffic == plain.traffic


@pytest.fixture(scope="module")
def task():
    env = SyntheticMDP(rewards="joint")
    batch = FeatureStream(env, features=env.features).take(8000)
    return batch, solve(env, gamma=0.99).fixed_point(env.features)


def honest_error(critic, task):
    batch, target = task
    critic.update(batch)
    if isinstance(critic, ConsensusLSTD):
        critic.agree()
        assert np.ptp(critic.weights[2:], axis=0).max() < 1e-5
    return np.linalg.norm(critic.weights[2:] - target, axis=1).max() / np.linalg.norm(target)


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("kind", [ConsensusTD, ConsensusLSTD])
def test_two_liars_of_twenty_leave_like_agents_near_the_fixed_point(kind, attack, task):
    network = Network.k_regular(20, 6).attacked([0, 1], attack).robust(trim=2)
    assert honest_error(kind(network, 5), task) < (0.06 if kind is ConsensusTD else 0.02)


@pytest.mark.parametrize("attack", ["flip", "huge", ATTACKS[3]])
def test_without_trimming_the_liars_win_and_that_is_no_blow_up(attack, task):
    network = Network.k_regular(20, 6).attacked([0, 1], attack)
    assert 0.9 < honest_error(ConsensusTD(network, 5, allow_bias=True), task) < np.inf


@pytest.mark.parametrize("shift", [0.03, 0.3, 3])
def test_liars_who_stay_close_cannot_lead_an_agreement_away(shift):
    for seed in range(5):
        start = np.random.default_rng(seed).normal(size=(20, 3))
        network = Network.k_regular(20, 6, seed=seed).attacked([0, 1], lambda true: true + shift)
        critic = ConsensusLSTD(network.robust(2), 3, initial_weights=start)
        critic.agree()
        assert_allclose(critic.weights[2:], [start[2:].mean(0)] * 18, atol=0.5)


def test_groups_that_cannot_tell_each_other_from_liars_are_refused_unless_bias_is_allowed():
    two_groups = nx.cartesian_product(nx.path_graph(2), nx.complete_graph(5))
    start = np.repeat([[0.0], [1.0]], 5, axis=0)
    network = Network(two_groups).attacked([], "huge").robust()
    with pytest.raises(ValueError, match="come no closer than 1,.*Add links"):
        ConsensusLSTD(network, 1, initial_weights=start).agree()
    critic = ConsensusLSTD(network, 1, initial_weights=start, allow_bias=True)
    critic.agree()
    assert_equal(critic.weights, start)


def test_agents_who_seldom_hear_more_than_they_trim_do_not_give_up():
    network = Network.complete(6).unreliable(link_failure=0.9).attacked([0]).robust(2)
    critic = ConsensusLSTD(network, 3, initial_weights=START)
    critic.agree(tol=0.01)
    assert np.ptp(critic.weights[1:], axis=0).max() < 0.03


def test_an_attack_of_your_own_is_passed_to_load_again(tmp_path):
    critic = talked(Network.complete(6).attacked([0], np.square).robust())
    critic.save(tmp_path / "critic")
    with pytest.raises(ValueError, match="pass it again, as attack="):
        load(tmp_path / "critic")
    again = load(tmp_path / "critic", attack=np.square)
    for each in (critic, again):
        each.agree()
    assert_equal(again.state_dict(), critic.state_dict())


@pytest.mark.parametrize("lie", [[1, 2], None, "text"])
def test_an_attack_must_return_a_message(lie):
    with pytest.raises(ValueError, match="attack"):
        talked(Network.complete(6).attacked([0], lambda message: lie))


def test_each_round_of_a_block_trims_afresh():
    network = Network.complete(6).attacked([0], attack="flip").robust(1)
    features = np.random.default_rng(0).normal(size=(21, 2))
    given = features[:-1], np.random.default_rng(1).normal(size=(20, 6)), features[1:]
    at_once, by_step = (ConsensusTD(network, 2, step_size=0.1) for _ in range(2))
    at_once.update(*given)
    for step in zip(*given, strict=True):
        by_step.update(*step)
    np.testing.assert_array_equal(at_once.weights, by_step.weights)
