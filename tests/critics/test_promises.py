"""The four promises, over random graphs, faults, settings, streams and cuts."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from transcriptions import random_samples

from marlpe.critics import DivergenceError, Harmonic, Network, Transitions, load
from marlpe.critics.catalogue import CRITICS

NAMES = [name for name in CRITICS if name != "neural"]
T = 40
pytestmark = [pytest.mark.parametrize("seed", range(15)), pytest.mark.parametrize("name", NAMES)]


class Case:
    """A random network that the learner accepts, with settings and samples."""

    def __init__(self, name, seed):
        self.rng = rng = np.random.default_rng([seed, NAMES.index(name)])
        self.kind, self.n, self.d = CRITICS[name], rng.integers(2, 14), rng.integers(1, 8)
        view, copies = rng.choice(["shared", "own"]), [None, 3][rng.integers(2)]
        self.settings = {"view": view, "n_copies": copies, "lam": rng.choice([0, 0.5])}
        centres = name != "tdc" and rng.random() < 0.3
        self.settings |= {"average_reward": True} if centres else {"gamma": rng.uniform(0, 1)}
        if name == "lstd":
            self.settings["forget"] = rng.choice([1, 0.9])
        else:
            steps = [0.02, Harmonic(1, 50), None][rng.integers(2 + (view == "shared"))]
            self.settings["step_size"] = steps
            self.settings["average_from"] = [None, 9][rng.integers(2)]
        for period in {"local_steps", "batch_size"} & self.kind.__dataclass_fields__.keys():
            self.settings[period] = rng.integers(1, 6)
        given, _ = random_samples(rng, T, self.n, self.d, view, copies)
        ratios = None if centres else rng.uniform(0, 2, given[1].shape[:-1])
        self.samples = Transitions(*given, ratios=ratios)
        self.refused = []
        while True:
            self.network = self.draw_network()
            try:
                self.critic()
                return
            except ValueError as error:
                self.refused.append((self.network, str(error)))

    def draw_network(self):
        rng, seed = self.rng, int(self.rng.integers(1000))
        is_directed = rng.random() < 0.3

        def graph():
            return nx.gnp_random_graph(self.n, (2 + is_directed) / self.n, rng, is_directed)

        network = Network(graph())
        if rng.random() < 0.3:
            network = Network.changing([network, graph()], seed=[None, seed][rng.integers(2)])
        elif rng.random() < 0.3 and not is_directed:
            network = network.gossip(seed=seed)
        failure, loss = 0.3 * (rng.random(2) < 0.3)
        return network.unreliable(link_failure=failure, message_loss=loss, seed=seed)

    def critic(self, network=None, **more):
        return self.kind(network or self.network, self.d, **self.settings, **more)


def test_rewards_travel_one_hop_a_round(name, seed):
    case = Case(name, seed)
    source = case.rng.integers(case.n)
    hops = nx.shortest_path_length(nx.DiGraph(case.network.weights.T), source)
    steps = case.samples[: case.rng.integers(1, 5)]
    louder = vars(steps) | {"rewards": steps.rewards + (np.arange(case.n) == source)}
    critics = case.critic(), case.critic()
    critics[0].update(steps)
    critics[1].update(Transitions(**louder))
    far = [agent for agent in range(case.n) if hops[agent] > critics[0].traffic.rounds]
    states = [critic.state_dict() for critic in critics]
    own = [key for key, value in states[0].items() if np.shape(value)[:1] == (case.n,)]
    own = set(own) - {"agents", "traffic", "traces", "matrix", "pending", "agreed_ridge"}
    assert own
    for key in own:
        assert_array_equal(states[0][key][far], states[1][key][far])


def test_cuts_and_saves_change_nothing(name, seed, tmp_path):
    case = Case(name, seed)
    whole, cut = case.critic(), case.critic()
    whole.update(case.samples)
    for start, stop in pairwise([0, *np.sort(case.rng.integers(T, size=3)), T]):
        cut.update(case.samples[start:stop])
        cut.save(tmp_path / "critic")
        cut = load(tmp_path / "critic")
    if name != "lstd":
        assert_array_equal(cut.weights, whole.weights)
    whole.agree()
    cut.agree()
    assert_allclose(cut.weights, whole.weights, rtol=1e-7, atol=1e-9)
    assert np.ptp(cut.weights, axis=0).max() <= 1e-5 * np.abs(cut.weights).max()
    assert cut.traffic == whole.traffic


def test_a_call_that_raises_changes_nothing(name, seed):
    case = Case(name, seed)
    critic = case.critic()
    critic.update(case.samples[:7])
    before = critic.state_dict()
    argument = case.rng.choice(["features", "rewards", "next_features"])
    bad = getattr(case.samples, argument).copy()
    bad.flat[case.rng.integers(bad.size)] = case.rng.choice([np.nan, np.inf, -np.inf])
    with pytest.raises(ValueError, match=f"^{argument}"):
        critic.update(Transitions(**vars(case.samples) | {argument: bad}))
    if case.settings.get("step_size"):
        with pytest.raises(DivergenceError):
            critic.update(
                Transitions(**vars(case.samples) | {"features": case.samples.features * 1e4})
            )
    for key, value in critic.state_dict().items():
        assert_array_equal(value, before[key])


def test_a_network_is_refused_or_counts_all_rewards_alike(name, seed):
    case = Case(name, seed)
    for network, message in case.refused[:3]:
        assert "allow_bias=True" in message
        case.critic(network, allow_bias=True).update(case.samples[:5])

    # With one state and no discount, the team's value is the mean reward.
    rewards, ones = case.rng.uniform(0, 2, case.n), np.ones((20_000, 1))
    settings = {} if name == "lstd" else {"step_size": 0.0005 * (20 if name == "batch" else 1)}
    critic = case.kind(case.network, 1, gamma=0, **settings)
    critic.update(ones, ones * rewards, ones)
    critic.agree()
    assert_allclose(critic.weights, rewards.mean(), rtol=0.02)
