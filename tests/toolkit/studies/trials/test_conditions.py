"""Studies on networks that are late, crash, compress or lie, and with the user's own metrics."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import FeatureStream, Network, Study
from marlpe.critics import LocalTD
from marlpe.critics.network import topology_of
from marlpe.envs import Garnet, TabularMDP, solve

# Two states, each as likely to be next. Agent k earns k^2 in the first, and 1 in the second.
EARNINGS = np.arange(5.0) ** 2
ENV = partial(TabularMDP, np.full((2, 2), 0.5), [EARNINGS, np.ones(5)], features=np.eye(2))
LOCAL = {"critic": "local", "step_size": 0.1, "local_steps": 2}


def run(**settings):
    base = {"env": ENV, "gamma": 0.5, "samples": 40, "every": 10, "trials": 1, "learners": LOCAL}
    return Study(**base | settings).run(workers=1)


def true_values(agents):
    rewards = np.array([EARNINGS[agents].mean(), 1])
    return rewards + rewards.mean()


def networks_of(networks, **settings):
    """The network of each run, in each trial."""
    seen = []

    def note(critic):
        seen.append(critic.network)
        return 0

    results = run(networks=networks, metrics=note, samples=1, **settings)
    count = len(results.runs) * len(results.runs[0].trials)
    return seen[-2 * count :: 2]


def test_each_key_gives_its_network():
    given = {"name": "complete", "delay": 2, "asleep": 0.1, "crashes": {"4": 7}, "bits": 4}
    given |= {"keep": 1, "liars": ["agent_1"], "attack": "numpy:sign", "trim": 1}
    (network,) = networks_of(given)
    expected = Network.complete(network.agents).unreliable(
        delay=2, asleep=0.1, crashes={"agent_4": 7}
    )
    expected = expected.compressed(4, 1).attacked(["agent_1"], np.sign).robust(1)
    assert repr(network) == repr(expected)
    plain, masked = networks_of({"name": "ring", "masked": [False, True]}, learners="lstd")
    assert ["masked" in repr(each) for each in (plain, masked)] == [False, True]


def test_liars_are_named_or_drawn_for_each_trial():
    def liars(network, **settings):
        learners = {"critic": "lstd", "allow_bias": True}
        found = networks_of(network, learners=learners, **settings)
        return [topology_of(each).conditions.liars for each in found]

    assert liars({"name": "ring", "liars": [1, 3]}) == [(1, 3)]
    assert liars({"name": "ring", "liars": [[], [1], ["agent_2", 3]]}) == [(), (1,), (2, 3)]
    assert liars({"graph": nx.path_graph([5, 4, 3, 2, 1]), "liars": [1, "agent_1"]}) == [(0, 1)]
    drawn = liars({"name": "ring", "n_liars": [1, 2]}, trials=5)
    assert len(set(drawn)) > 4
    for pair in zip(drawn[::2], drawn[1::2], strict=True):
        one, two = sorted(pair, key=len)
        assert (len(one), len(two)) == (1, 2)
        assert set(one) < set(two)


def test_errors_are_of_the_agents_that_are_left_from_the_value_of_their_rewards():
    network = Network.complete(5).unreliable(crashes={4: 10}).attacked([0], "huge").robust()
    names = ["mean_squared_error", "value_error", "consensus_error", "msbe"]
    (result,) = run(networks=network, metrics=names).runs
    stream = FeatureStream(ENV, features=np.eye(2), gamma=0.5, seed=result.seeds[0])
    critic = LocalTD(network, 2, gamma=0.5, step_size=0.1, local_steps=2)
    data, bellman_errors = stream.take(40), []
    for point, left in enumerate([[1, 2, 3, 4], [1, 2, 3], [1, 2, 3], [1, 2, 3]], start=1):
        for t in range(10 * point - 10, 10 * point):
            change = critic.weights[left] @ (data.features[t] - 0.5 * data.next_features[t])
            bellman_errors.append(np.mean((change - data.rewards[t, left].mean()) ** 2))
            critic.update(data.features[t], data.rewards[t], data.next_features[t])
        weights = critic.weights[left]
        squared = np.square(weights - true_values(left)).sum(1).mean()
        expected = [squared, np.sqrt(squared / 2), weights.var(0).sum(), np.mean(bellman_errors)]
        assert_allclose([result.curves[name][0, point] for name in names], expected)


def test_a_crashed_agents_environment_leaves_the_federated_answer():
    env = partial(Garnet, 3, 4, n_features=2, heterogeneity=1)
    results = run(
        env=env,
        view="own",
        networks={"name": "complete", "crashes": {0: 0}},
        learners="lstd",
        metrics="mean_squared_error",
    )
    assert results.summary[0]["network"] == "complete, crashes = 0 in round 0"
    equations = [each.equations(env().features) for each in solve(env, gamma=0.5).agents[1:]]
    target = np.linalg.solve(*map(sum, zip(*equations, strict=True)))
    assert results.runs[0].curves["mean_squared_error"][0, 0] == pytest.approx(target @ target)


def test_bits_are_a_cost():
    tuned = LOCAL | {"tune": {"radius": [50, 60]}}
    networks = {"name": "ring", "bits": ["none", 4], "keep": [None]}
    results = run(networks=networks, learners=tuned, level=0.9, tuning={"goal": "bits"})
    for row, size in zip(results.summary, (2 * 64, 2 * 4 + 32), strict=True):
        assert (row["messages"], row["bits"]) == (200, 200 * size)
        assert row["bits_to_level"] == size * row["messages_to_level"] < np.inf


def test_agree_spares_rounds_or_messages():
    results = run(learners={"critic": "lstd", "minimize": ["rounds", "messages"]})
    assert [(row["rounds"], row["messages"]) for row in results.summary] == [(2, 20), (4, 8)]


def test_a_users_metric_gets_what_it_names_and_may_be_negative():
    def bias(weights, target, state=0):
        target -= weights.mean(0)
        return -target[state]

    results = run(metrics=[bias, "mean_squared_error"], trials=3, networks="complete")
    curves = results.runs[0].curves
    assert_allclose(curves["bias"][:, 0], -true_values(slice(None))[0])
    assert_allclose(curves["mean_squared_error"][:, 0], np.square(true_values(slice(None))).sum())
    (row,) = results.summary
    assert row["bias_low"] < row["bias"] < 0
    assert results.plot(x="bits", log="none").axes[0].get_ylim()[0] < curves["bias"].min()


def test_a_graph_that_only_a_later_trial_draws_is_refused_before_the_first(tmp_path):
    network = {"name": "gnm", "edges": 7, "masked": True}
    study = partial(Study, env=ENV, learners="lstd", networks=network, samples=10, plots=[])
    study(trials=1).run(workers=1)
    with pytest.raises(ValueError, match=r"in trial \d+: networks #1: masks cannot hide"):
        study(trials=50).run(tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_common_candidates_go_to_each_learner_that_leaves_the_setting_open():
    learners = ["lstd", "consensus", LOCAL, {"critic": "batch", "tune": {"step_size": [0.3]}}]
    tuning = {"trials": 1, "candidates": {"step_size": [1e-6, 0.2]}}
    results = run(learners=learners, tuning=tuning)
    assert [row["step_size"] for row in results.summary] == [None, 0.2, 0.1, 0.3]


def test_an_agreement_that_stalls_is_a_result():
    """Each agent hears only one of the other group, and takes it for a liar."""
    prism = nx.cartesian_product(nx.complete_graph(2), nx.complete_graph(3))
    network = {"graph": nx.convert_node_labels_to_integers(prism), "liars": [[]], "trim": 1}
    env = partial(TabularMDP, [[1]], [[0, 0, 0, 9, 9, 9]], features=[[1]])
    assert run(env=env, networks=network, learners="lstd").summary[0]["diverged"] == 1
