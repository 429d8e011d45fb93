"""Each learner, with each fault and each pair of them, reaches the right value or is refused."""

from functools import partial, reduce
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    DivergenceError,
    Network,
    TrackingTD,
)
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import for_agents, restricted

LEARNERS = {name: kind for name, kind in CRITICS.items() if name != "neural"}
LEARNERS["local"] = partial(LEARNERS["local"], local_steps=2)
LEARNERS["batch"] = partial(LEARNERS["batch"], batch_size=2)
LEARNERS["corrected"] = partial(LEARNERS["corrected"], local_steps=2)

FEATURES = {
    "bits": ("compressed", {"bits": 2}),
    "keep": ("compressed", {"keep": 1}),
    "failure": ("unreliable", {"link_failure": 0.2}),
    "loss": ("unreliable", {"message_loss": 0.2}),
    "delay": ("unreliable", {"delay": 3}),
    "asleep": ("unreliable", {"asleep": 0.2}),
    "crash": ("unreliable", {"crashes": {0: 1}}),
    "liars": ("attacked", {"agents": [1], "attack": "huge"}),
}
# The features, or pairs of them, with which a learner is refused. docs/networks.md has this table.
REFUSED = {
    "lstd": [],
    "consensus": ["loss"],
    "local": ["loss"],
    "batch": ["loss"],
    "tdc": ["loss"],
    "primal-dual": ["loss", "liars"],
    "tracking": ["loss", "liars", "crash"],
    "corrected": ["loss", "liars", "crash", "keep", "failure", "delay", "asleep"],
    "push-sum": ["liars", "bits loss", "keep loss"],
}

RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(2501, 3))
STATES /= np.linalg.norm(STATES, axis=1, keepdims=True)
OWN_WEIGHTS = 5 + np.vstack([[4, 4, 4], RNG.normal(0, 0.5, (7, 3))])


def network_with(features):
    calls = {}
    for method, settings in map(FEATURES.get, features):
        calls[method] = calls.get(method, {}) | settings
    if "liars" in features:
        calls["robust"] = {}
    network = Network(nx.circulant_graph(8, [1, 2, 3]))
    return reduce(lambda network, name: getattr(network, name)(**calls[name]), calls, network)


def learn(critic, own_weights=OWN_WEIGHTS):
    """Each agent's rewards have exact values, so nothing is noisy at the team's fixed point."""
    critic.update(STATES[:-1], (STATES[:-1] - 0.3 * STATES[1:]) @ own_weights.T, STATES[1:])


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_is_right_or_refused(name):
    for features in (*combinations(FEATURES, 1), *combinations(FEATURES, 2)):
        network = network_with(features)
        if any(set(cause.split()) <= set(features) for cause in REFUSED[name]):
            with pytest.raises(ValueError, match="allow_bias=True"):
                LEARNERS[name](network, 3)
            continue
        critic = LEARNERS[name](network, 3, gamma=0.3)
        # Trimming is for agents that are alike.
        own_weights = 5 + (OWN_WEIGHTS - 5) * (0.05 if "liars" in features else 1)
        learn(critic, own_weights)
        if name == "lstd":
            critic.agree()
        weights = critic.weights[~critic.faulty]
        expected = own_weights[~critic.faulty].mean(0)
        assert len(weights) == 8 - len({"crash", "liars"} & set(features))
        is_exact = not {"delay", "loss", "liars"} & set(features) and name != "tdc"
        assert_allclose(
            weights.mean(0), expected, 1e-6 if is_exact else 0.01, err_msg=str(features)
        )
        own_spread = np.ptp(own_weights[~critic.faulty], axis=0).max()
        assert np.ptp(weights, axis=0).max() < 0.6 * own_spread, features


def test_tracking_would_miss_the_survivors_value():
    critic = TrackingTD(
        Network.ring(8).unreliable(crashes={0: 1000}), 3, gamma=0.3, allow_bias=True
    )
    learn(critic)
    assert np.abs(critic.weights[1:].mean(0) - OWN_WEIGHTS[1:].mean(0)).max() > 0.1


def test_corrected_local_td_would_diverge_on_late_messages():
    network = Network.ring(8).unreliable(delay=5)
    with pytest.raises(DivergenceError):
        learn(LEARNERS["corrected"](network, 3, gamma=0.3, allow_bias=True))


COMPLETE = Network.complete(6)
ONE_WAY = nx.cycle_graph(6, nx.DiGraph)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (COMPLETE.attacked([0]), r"robust\(trim=1\)"),
        (COMPLETE.attacked([0, 1]).robust(), r"agent 2 hears 2 .*robust\(trim=2\)"),
        (COMPLETE.robust(), "no agent lies"),
        (Network.ring(6).attacked([0]).robust(), "at least 3 others"),
        (COMPLETE.attacked([0]).robust().gossip(), "no gossip"),
        (COMPLETE.attacked([0]).robust(2).unreliable(crashes={1: 9}), "is left with 4"),
        (Network.ring(6).unreliable(crashes={0: 3, 3: 7}), "disconnected from round 7"),
        (Network.star(6).attacked([0]).robust(), "disconnected from round 0"),
    ],
)
@pytest.mark.parametrize("kind", [ConsensusTD, ConsensusLSTD])
def test_a_network_that_misleads_every_learner_is_refused_with_the_remedy(kind, network, message):
    with pytest.raises(ValueError, match=message):
        kind(network, 3)
    kind(network, 3, allow_bias=True)


@pytest.mark.parametrize(
    "weights",
    [[[0.9, 0.1], [0.5, 0.5]], [[0, 1], [1, 0]], [[2, -1], [-1, 2]], np.roll(np.eye(3), 1, 0)],
)
def test_lstd_needs_only_the_links_of_weights_that_mislead_the_others(weights):
    network = Network.from_weights(weights)
    with pytest.raises(ValueError, match="doubly stochastic|never settles"):
        ConsensusTD(network, 3)
    own_weights = OWN_WEIGHTS[: network.n_agents]
    critic = ConsensusLSTD(network, 3, gamma=0.3)
    learn(critic, own_weights)
    critic.agree()
    assert_allclose(critic.weights, [own_weights.mean(0)] * network.n_agents)


def test_compression_is_refused_on_one_way_links_that_change():
    network = Network.changing([ONE_WAY, ONE_WAY.reverse()])
    with pytest.raises(ValueError, match="Leave out compressed"):
        ConsensusTD(network.compressed(4), 3)


def test_methods_chain_in_any_order_and_follow_their_agents():
    plain = Network.complete(list("abcde"))
    one = plain.compressed(4, 2).attacked(["b"]).robust().unreliable(delay=2, crashes={"e": 7})
    other = plain.unreliable(delay=2, crashes={"e": 7}).robust().attacked(["b"]).compressed(4, 2)
    told = "delay=2, crashes={'e': 7}, liars=['b'], attack='flip', trim=1, bits=4, keep=2)"
    assert repr(one) == repr(other) == f"Network(5 agents, 20 messages a round, {told}"
    assert repr(plain) == "Network(5 agents, 20 messages a round)"
    assert repr(one.gossip()).endswith(f"one pair a round, {told}")
    assert repr(for_agents(one, tuple("cdeab"))) == repr(one)
    assert repr(restricted(one, [4, 1, 0], ("e", "b", "a"))).endswith(told)
    assert repr(restricted(one, [0, 2], ("a", "c"))).endswith("delay=2, bits=4, keep=2)")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (COMPLETE.compressed, "give bits or keep"),
        (partial(COMPLETE.compressed, 0), "bits must be"),
        (partial(COMPLETE.compressed, keep=0.1), "keep must be"),
        (partial(COMPLETE.compressed(4).compressed, keep=1), "already compressed"),
        (partial(COMPLETE.unreliable, delay=-1), "delay must be"),
        (partial(COMPLETE.unreliable, asleep=1), "asleep must be"),
        (partial(COMPLETE.unreliable, crashes=[1]), "crashes must be a dict"),
        (partial(COMPLETE.unreliable, crashes={6: 1}), "crashes has 6"),
        (partial(COMPLETE.unreliable, crashes={1: 0.5}), r"crashes\[1\] must be"),
        (partial(COMPLETE.attacked, 2), "list of the liars"),
        (partial(COMPLETE.attacked, range(6)), "every agent"),
        (partial(COMPLETE.attacked, [0], "flop"), "Did you mean 'flip'"),
        (partial(COMPLETE.attacked([0]).attacked, [1]), "already attacked"),
        (partial(COMPLETE.robust, 0), "trim must be"),
        (COMPLETE.masked().robust, "masks hide"),
        (COMPLETE.attacked([0]).masked, "masks hide"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
