"""A study's numbers, against loops written out here."""

from dataclasses import dataclass, replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marlpe import FeatureStream, Network, Study
from marlpe.critics import BatchTD, Critic, CustomTD, Harmonic, LocalTD
from marlpe.critics.catalogue import CRITICS
from marlpe.envs import SyntheticMDP, solve
from marlpe.studies.trials import samples

ENV = partial(SyntheticMDP, 4, 6, 3)
RING = (np.eye(4) + np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)) / 3
THREE_STATES = {"env": "marlpe/three_state", "gamma": 0.8, "samples": 200, "every": 50}
LOCAL = {"critic": "local", "step_size": 0.1, "local_steps": 5}


def run(**settings):
    base = {"env": ENV, "gamma": 0.9, "samples": 60, "every": 7, "trials": 2, "learners": LOCAL}
    return Study(**base | settings).run(workers=1)


def samples_of(results, number, count=60, **options):
    seed = results.table["seed"][results.table["trial"] == number][0]
    return FeatureStream(ENV, features=ENV().features, gamma=0.9, seed=seed, **options).take(count)


def by_hand(phi, rewards, after, is_batch=False, mixing=RING):
    """The weights before each sample and after the last, and the running MSBE."""
    w, waiting, history, errors = np.zeros((4, 3)), 0, [], []
    for t in range(len(rewards)):
        history.append(w)
        errors.append(np.mean((w @ phi[t] - rewards[t].mean() - 0.9 * w @ after[t]) ** 2))
        step = 0.1 * np.outer(rewards[t] + 0.9 * w @ after[t] - w @ phi[t], phi[t])
        w, waiting = (w, waiting + step / 5) if is_batch else (w + step, 0)
        if t % 5 == 4:
            w, waiting = mixing @ (w + waiting), 0
    return np.array([*history, w]), np.r_[np.nan, np.cumsum(errors) / np.arange(1, len(errors) + 1)]


@pytest.mark.parametrize("horizon", [None, 8])
@pytest.mark.parametrize("block", [11, 1000])
def test_every_learner_of_a_trial_learns_from_its_seeds_samples(horizon, block, monkeypatch):
    monkeypatch.setattr(samples, "_BLOCK_NUMBERS", 12 * block)
    results = run(
        learners=[LOCAL, partial(BatchTD, step_size=0.1, batch_size=5)],
        metrics=["objective_error", "msbe", "consensus_error"],
        horizon=horizon,
    )
    target = solve(ENV, gamma=0.9, horizon=horizon).fixed_point(ENV().features)
    points = np.array([*range(0, 60, 7), 60])
    for number in range(2):
        data = samples_of(results, number, horizon=horizon)
        after = data.next_features * ~data.terminated[:, None]
        for is_batch, each in enumerate(results.runs):
            history, msbe = by_hand(data.features, data.rewards, after, is_batch)
            curves, w = {name: rows[number] for name, rows in each.curves.items()}, history[points]
            assert_allclose(curves["objective_error"], np.linalg.norm(w - target, axis=(1, 2)) / 12)
            assert_allclose(curves["consensus_error"], w.var(1).sum(1), atol=1e-15)
            assert_allclose(curves["msbe"], msbe[points])
            assert_array_equal(curves["samples"], points)
            assert_array_equal(curves["floats"], points // 5 * 8 * 3)


def test_joined_episodes_lead_into_each_other(monkeypatch):
    monkeypatch.setattr(samples, "_BLOCK_NUMBERS", 12 * 16)
    results = run(horizon=8, join_episodes=True)
    data = samples_of(results, 0, 61, horizon=8)
    _, msbe = by_hand(data.features[:-1], data.rewards[:-1], data.features[1:])
    assert results.runs[0].curves["msbe"][0, -1] == pytest.approx(msbe[-1])


def test_the_own_view_of_shared_states_has_the_same_bellman_error():
    own, shared = (run(view=view, metrics="msbe", horizon=8).table for view in ("own", "shared"))
    assert_allclose(own["msbe"], shared["msbe"])


def test_learners_that_only_agree_are_measured_as_if_they_stopped_there():
    silent = LOCAL | {"local_steps": "none"}
    results = run(learners=[silent, silent | {"agree": False}, "lstd"], networks="path")
    agreed, alone, lstd = (each.curves for each in results.runs)
    data, target = samples_of(results, 1), solve(ENV, gamma=0.9).fixed_point(ENV().features)
    phi, change = data.features, data.features - 0.9 * data.next_features
    central = by_hand(phi, data.rewards, data.next_features, mixing=np.eye(4))[0][-1].mean(0)
    least_squares = np.linalg.solve(phi.T @ change, phi.T @ data.rewards.mean(1))
    for curves, w in ((agreed, central), (lstd, least_squares)):
        error = np.linalg.norm(w - target) / np.linalg.norm(target)
        assert curves["relative_error"][1, -1] == pytest.approx(error)
        assert curves["rounds"][1].tolist() == [0] + [3] * 9
    assert not alone["rounds"].any()
    assert alone["consensus_error"][1, -1] > 0.01


def test_each_learner_is_held_to_its_own_fixed_point():
    learners = [{"critic": "lstd", "lam": [0, 0.9]}]
    for each in run(learners=learners, samples=200_000, every=None, trials=1).summary:
        assert each["relative_error"] < 0.005
    rated = {"critic": "lstd", "average_reward": True}
    results = run(learners=rated, metrics="projected_bellman_error", samples=50_000, every=50_000)
    first, last = results.runs[0].curves["projected_bellman_error"].mean(0)
    assert last < first / 10


def test_a_critic_without_weights_has_the_metrics_of_values():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Constant(Critic):
        guess: float

        def _value(self, features):
            return np.full((*features.shape[:-1], 4), self.guess)

        _learn = _agree = _arrays = lambda *arguments: None

    learner = {"critic": Constant, "guess": 20}
    results = run(learners=learner, metrics=["value_error", "msbe"], trials=1)
    solution, rewards = solve(ENV, gamma=0.9), samples_of(results, 0).rewards.mean(1)
    (row,) = results.summary
    assert row["value_error"] ** 2 == pytest.approx(
        solution.stationary @ (solution.values - 20) ** 2
    )
    assert row["msbe"] == pytest.approx(np.mean((2 - rewards) ** 2))
    with pytest.raises(ValueError, match="relative_error needs weights"):
        run(learners=learner, metrics="relative_error")


def test_a_neural_critic_is_measured_by_its_values():
    pytest.importorskip("torch")
    results = run(learners={"critic": "neural", "rollout": 25}, trials=1)
    rewards = samples_of(results, 0).rewards.mean(1)
    (msbe,) = results.runs[0].curves["msbe"]
    assert msbe[3] == pytest.approx(np.mean(rewards[:21] ** 2))  # it starts at zero
    assert msbe[-1] < np.mean(rewards**2)


def test_a_critic_that_takes_a_seed_gets_the_trials():
    def seeded(network, n_features, *, seed, gamma, view):
        return LocalTD(network, n_features, gamma=gamma, initial_weights=[seed, 0, 0])

    table = run(learners=seeded, metrics="mean_squared_error").table
    assert_allclose(table["mean_squared_error"][::10] ** 0.5, table["seed"][::10], rtol=1e-5)


def test_a_divergence_is_a_result_and_spares_the_others():
    results = run(learners=LOCAL | {"step_size": [0.1, 500]}, level=0.9)
    fine, lost = results.summary
    assert fine == run(level=0.9).summary[0]
    assert (lost["diverged"], lost["relative_error"], lost["rounds_to_level"]) == (
        2,
        np.inf,
        np.inf,
    )
    assert results.runs[1].curves["relative_error"][0, 0] == pytest.approx(1)
    assert "diverged in 2 of 2" in str(results)


def test_lists_make_a_grid_and_trials_draw_their_own_task():
    harmonic = {"schedule": "harmonic", "scale": 10, "offset": 100}
    results = run(
        env=SyntheticMDP,
        env_kwargs={"n_agents": [3, 5], "instance": "{seed}"},
        networks={"name": ["ring", "star"]},
        learners={"critic": LocalTD, "step_size": [harmonic, Harmonic(10, 100)]},
        metrics="mean_squared_error",
    )
    grid = [(each.columns["env_n_agents"], each.columns["network"]) for each in results.runs[::2]]
    assert grid == [(3, "ring"), (3, "star"), (5, "ring"), (5, "star")]
    assert_array_equal(*(each.curves["mean_squared_error"] for each in results.runs[:2]))
    table = results.table
    env = SyntheticMDP(5, instance=table["seed"][-1])
    target = solve(env, gamma=0.9).fixed_point(env.features)
    assert table["mean_squared_error"][-10] == pytest.approx(target @ target)
    assert len(set(table["seed"]) | set(run(seed=1).table["seed"])) == 4


def test_tuning_takes_the_best_step_of_other_trials():
    seeds = []

    def env(instance):
        seeds.append(instance)
        return ENV()

    settings = {"samples": 3000, "every": 20, "env": env, "env_kwargs": {"instance": "{seed}"}}
    learner = {"critic": "local", "local_steps": 5, "tune": {"step_size": [0.001, 0.05, 0.6, 500]}}
    results = run(learners=learner, **settings)
    assert len(set(seeds) - set(results.table["seed"])) == 3
    fixed = run(learners=LOCAL | {"step_size": 0.05}, **settings).table
    assert_array_equal(results.table["relative_error"], fixed["relative_error"])
    assert (results.summary[0]["step_size"], results.notes) == (0.05, [])

    learner["tune"]["step_size"].pop()
    hasty = run(learners=learner, level=0.3, tuning={"goal": "rounds"}, **settings)
    assert hasty.summary[0]["step_size"] == 0.6
    assert "at the end of its candidates" in hasty.notes[0]


def test_networks_from_files_are_matched_to_the_agents_by_label(tmp_path):
    star = nx.Graph([("agent_3", f"agent_{k}") for k in (2, 0, 1)])
    nx.write_edgelist(star, file := tmp_path / "star.txt")
    results = run(networks=[file, star, {"graph": Network(star), "label": "made"}, "star"])
    read, given, made, other = (each.curves["consensus_error"] for each in results.runs)
    assert_allclose([given, made], [read, read])
    assert not np.allclose(other, read)


@pytest.mark.parametrize(
    ("network", "mixing"),
    [
        ({"name": "ring", "self_weight": 0.4}, 0.9 * RING + 0.1 * np.eye(4)),
        (
            {"name": "star", "weights": "equal"},
            [[0.25] * 4, [0.5, 0.5, 0, 0], [0.5, 0, 0.5, 0], [0.5, 0, 0, 0.5]],
        ),
    ],
)
def test_the_papers_weights(network, mixing):
    results = run(networks=network, learners=LOCAL | {"allow_bias": True}, metrics="msbe")
    data = samples_of(results, 0)
    _, msbe = by_hand(data.features, data.rewards, data.next_features, mixing=np.array(mixing))
    assert results.runs[0].curves["msbe"][0, -1] == pytest.approx(msbe[-1])


def test_networks_that_change_and_fail_do_so_anew_in_each_trial(tmp_path):
    (file := tmp_path / "one-way.txt").write_text("0 1\n1 2\n2 3\n3 0\n")
    halves = [nx.Graph([(0, 1), (2, 3)]), nx.Graph([(1, 2)])]
    networks = [
        {"file": file, "directed": True},
        {"name": "ring", "gossip": True},
        {"changing": halves},
        {"changing": ["path", "complete"]},
        {"changing": halves, "shuffle": True},
        {"name": "ring", "link_failure": 0.5},
        {"name": "erdos-renyi", "p": 0.6},
    ]
    results = run(networks=networks, samples=2000, every=2000, trials=4)
    sent = [each.curves["messages"][:, -1] / 400 for each in results.runs]
    assert_array_equal(sent[:4], np.tile([[4], [2], [3], [9]], 4))
    assert_allclose(np.mean(sent[4:6], axis=1), [3, 4], rtol=0.05)
    assert all(len(set(each)) > 1 for each in sent[4:])
    lossy = run(networks={"name": "ring", "message_loss": [0, 0.3]}, learners="lstd").summary
    assert lossy[0]["relative_error"] == pytest.approx(lossy[1]["relative_error"], rel=1e-4)
    assert lossy[0]["rounds"] == 2 < lossy[1]["rounds"]


def test_a_policy_may_use_the_global_generator_but_no_private_one():
    def policy(observation):
        return np.random.randint(2)  # noqa: NPY002

    first, again = (run(policy=policy).runs[0].curves["msbe"] for _ in range(2))
    assert_array_equal(first, again)
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="the seed alone does not decide"):
        run(policy=lambda observation: rng.integers(2))


@pytest.mark.parametrize("name", sorted(CRITICS.keys() - {"neural", "lstd"}))
def test_msbe_is_that_of_the_values_before_each_sample(name):
    options = [{}, {"step_size": 0.05, "lam": 0.5}, {"average_from": 9}]
    learners, features = [{"critic": name} | each for each in options], 1.5 * ENV().features
    results = run(learners=learners, features=features, metrics="msbe", horizon=8)
    data = samples_of(results, 0, horizon=8)
    data = replace(data, features=1.5 * data.features, next_features=1.5 * data.next_features)
    for each, result in zip(options, results.runs, strict=True):
        critic, errors = CRITICS[name](Network.ring(4), 3, gamma=0.9, **each), []
        arrays = data.features, data.rewards, data.next_features, data.terminated, data.truncated
        for phi, rewards, after, ended, cut in zip(*arrays, strict=True):
            target = rewards.mean() + 0.9 * critic.value(after) * (not ended)
            errors.append(np.mean((critic.value(phi) - target) ** 2))
            critic.update(phi, rewards, after, ended, cut)
        assert result.curves["msbe"][0, -1] == pytest.approx(np.mean(errors), rel=1e-10)


def test_learners_and_the_policy_do_not_share_the_global_generator(monkeypatch):
    class Noisy(CustomTD):
        sigma: float = 0.05

        def send(self, kept, step):
            return (kept[0] + self.sigma * np.random.randn(*kept[0].shape),)  # noqa: NPY002

    def policy(observation):
        return np.random.randint(2)  # noqa: NPY002

    def errors(*learners):
        task = {"env": "marlpe/synthetic", "env_kwargs": {"n_agents": 3}, "samples": 60}
        results = run(**THREE_STATES | task, policy=policy, learners=list(learners))
        return [each.curves["msbe"] for each in results.runs]

    monkeypatch.setattr(samples, "_BLOCK_NUMBERS", 400)
    together = errors("local", {"critic": Noisy, "sigma": 0.5}, Noisy)
    assert_array_equal(together[::2], errors("local") + errors(Noisy))


def test_msbe_is_charged_for_every_agreement_that_it_uses():
    once, each = (
        run(**THREE_STATES, learners="lstd", metrics=name) for name in ("relative_error", "msbe")
    )
    for cost in ("rounds", "floats"):
        assert_array_equal(each.runs[0].curves[cost], once.runs[0].curves[cost].cumsum(1))
    assert "counts them all" in each.notes[0]
    with pytest.raises(ValueError, match="name it in metrics"):
        run(**THREE_STATES, learners="lstd", plots={"y": "msbe"})


def test_msbe_under_agree_is_that_of_the_weights_agreed_at_the_point_before():
    results = run(learners=LOCAL | {"local_steps": "none"}, metrics="msbe", horizon=8)
    data = samples_of(results, 0, horizon=8)
    after = data.next_features * ~data.terminated[:, None]
    history, _ = by_hand(data.features, data.rewards, after, mixing=np.eye(4))
    agreed = history[np.arange(60) // 7 * 7].mean(1)
    errors = np.vecdot(agreed, data.features - 0.9 * after) - data.rewards.mean(1)
    assert results.runs[0].curves["msbe"][0, -1] == pytest.approx(np.mean(errors**2))


def test_the_seeds_of_trials_never_change():
    assert run(trials=3).runs[0].seeds == [1484405854, 1915600864, 1463396094]
