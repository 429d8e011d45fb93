"""`aggregate`, and the statistics of scores."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from toys import Payer

from marlpe import Comparison, aggregate, compare, evaluate
from marlpe.comparisons import bootstrap

RETURNS = {
    "near": {"A": [0, 1, 2], "B": [8, 9, 10]},
    "far": {"A": [-300, -200, -100], "B": [-250, -150, -100]},
}


@pytest.fixture(scope="module")
def comparison_of():
    """Makes a comparison whose runs have the given mean returns."""
    report = evaluate(Payer(), episodes=2)
    noise = np.resize([-0.01, 0.01], 50)

    def run(mean):
        table = dict.fromkeys(["return", "discounted_return"], mean + noise)
        return replace(report, table=table, teams={})

    return lambda means: Comparison({name: list(map(run, each)) for name, each in means.items()})


@pytest.fixture(scope="module")
def tasks(comparison_of):
    return {task: comparison_of(means) for task, means in RETURNS.items()}


def test_scores_are_normalised_by_each_tasks_range(tasks):
    summary = aggregate(tasks)
    assert_allclose(summary.scores["A"], [[0, 0], [0.1, 0.5], [0.2, 1]], atol=1e-12)
    assert summary.iqm["A"].mean == pytest.approx((0 + 0.1 + 0.2 + 0.5) / 4)
    assert summary.improvement("B", "A").mean == pytest.approx((1 + 5.5 / 9) / 2)
    assert_allclose(aggregate(tasks, {"near": (0, 20)}).scores["B"][0], [0.4, 0.25])
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["tasks"] == ["near", "far"]
    assert "over 2 tasks and 3 training seeds" in str(summary)
    assert summary.table["task"].tolist() == ["near"] * 300 + ["far"] * 300


@pytest.mark.filterwarnings("ignore")
def test_the_statistics_are_rliables():
    metrics = pytest.importorskip("rliable.metrics")
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal([[[0.5]], [[0.3]]], 0.3, (2, 20, 6)).round(1)
    iqm = bootstrap.interquartile_mean(ours)
    assert iqm.mean == pytest.approx(metrics.aggregate_iqm(ours))
    chance = bootstrap.chance_of_improvement(ours, theirs)
    assert chance.mean == pytest.approx(metrics.probability_of_improvement(ours, theirs))
    thresholds = np.linspace(0, 1, 11)
    # rliable.library.run_score_deviation, whose module does not import beside pandas 3.
    shares = [np.mean(ours > threshold) for threshold in thresholds]
    assert_allclose(bootstrap.profile(ours, thresholds)[0], shares)


def test_with_many_seeds_the_interval_is_the_plain_stratified_bootstraps():
    rng = np.random.default_rng(0)
    scores = rng.normal([0, 0.5, 3], 1, (60, 3))
    rows = rng.integers(60, size=(20_000, 60, 3))
    draws = stats.trim_mean(scores[rows, [0, 1, 2]].reshape(20_000, -1), 0.25, axis=1)
    expected = np.quantile(draws, [0.025, 0.975])
    assert_allclose(bootstrap.interquartile_mean(scores)[1:], expected, atol=0.015)


def test_a_profiles_band_is_the_spread_of_a_share_within_each_task():
    scores = np.column_stack([np.arange(200) < 100, np.ones(200)]).astype(float)
    margin = 1.96 * np.sqrt(0.25 / 200) / 2  # only the first task varies
    expected = 0.75 + np.array([0, -margin, margin])
    assert_allclose(bootstrap.profile(scores, np.array([0.5]))[:, 0], expected, atol=0.004)


def test_a_chance_allows_for_runs_that_either_beat_all_the_others_or_none():
    # The chance is then a share of 100 coin flips, which varies more than a test of ranks expects.
    ours = np.resize([-10.0, 10.0], (100, 1))
    theirs = np.linspace(0, 1, 100)[:, None]
    expected = 0.5 + np.array([0, -1, 1]) * 1.96 * np.sqrt(0.25 / 100)
    assert_allclose(bootstrap.chance_of_improvement(ours, theirs), expected, atol=0.011)


@pytest.mark.parametrize("n_tasks", [1, 3])
def test_equal_algorithms_with_five_seeds_are_rarely_called_different(n_tasks, monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 200)
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(400, 2, 5, n_tasks))
    chances = [bootstrap.chance_of_improvement(*pair) for pair in pairs]
    assert np.mean([each.low > 0.5 or each.high < 0.5 for each in chances]) <= 0.07


def test_winning_every_time_with_few_seeds_is_not_certain():
    chance, low, high = bootstrap.chance_of_improvement(np.ones((2, 1)), np.zeros((2, 1)))
    assert (chance, high) == (1, pytest.approx(1))
    assert low < 0.5


def test_the_latex_table_bolds_all_that_may_be_best_and_keeps_labels_as_text(comparison_of):
    names = {"A": r"50% & \input{x}", "B": "[b_1]"}
    tasks = {
        task: comparison_of({names[name]: each for name, each in means.items()})
        for task, means in zip(["*near", "far~"], RETURNS.values(), strict=True)
    }
    lines = aggregate(tasks).to_latex().splitlines()
    assert r"Task & 50\% \& \textbackslash{}input\{x\} & {[}b\_1] \\" in lines
    near, far = (line for line in lines if "near" in line or "far" in line)
    assert near == (
        r"{*}near & $1.0$ {\scriptsize $[-1.5, 3.5]$} & "
        r"$\mathbf{9.0}$ {\scriptsize $[6.5, 11.5]$} \\"
    )
    assert far.startswith(r"far\textasciitilde{} & $\mathbf{-200}$")
    assert far.count("mathbf") == 2


def test_the_figure_draws_each_profile(comparison_of):
    summary = aggregate({"task": comparison_of({"_$x^$": [0, 1, 2], "B": [2, 3, 4]})})
    figure = summary.plot()
    figure.savefig(io.BytesIO(), format="png")
    profiles = figure.axes[2]
    assert [text.get_text() for text in profiles.get_legend().texts] == ["_$x^$", "B"]
    thresholds, shares = profiles.lines[1].get_data()
    assert_allclose(np.interp([0.4, 0.6, 0.9], thresholds, shares), [1, 2 / 3, 1 / 3])


def test_opposed_teams_must_be_named():
    class Duel(Payer):
        def reward(self, agent, action):
            return action if agent == "red_0" else -action

    policies = {"a": [lambda seen: 0] * 2, "b": [lambda seen: 2] * 2}
    tasks = {"duel": compare(Duel(labels=["red_0", "blue_0"]), policies, episodes=20)}
    with pytest.raises(ValueError, match="task 'duel'.*opposite directions"):
        aggregate(tasks)
    assert aggregate(tasks, team="red").iqm["b"].mean == 1
    assert aggregate(tasks, team={"duel": "blue"}).iqm["b"].mean == 0


def test_bad_input_is_refused(tasks, comparison_of):
    for arguments, message in [
        (({},), "a dict with the result of compare"),
        ((tasks | {"odd": comparison_of({"A": [1], "B": [2]})},), "as many training seeds"),
        ((tasks, {"nearr": (0, 1)}), "ranges has 'nearr'"),
        ((tasks, {"far": (1, 0)}), r"task 'far': its range must be \(low, high\)"),
        (({"flat": comparison_of({"A": [1], "B": [1]})},), "give its range"),
    ]:
        with pytest.raises(ValueError, match=message):
            aggregate(*arguments)


@pytest.mark.parametrize(
    ("n_agents", "message"), [(3, "opposite directions"), (13, "returns cancel")]
)
def test_the_rounding_of_a_zero_sum_game_is_no_score(n_agents, message):
    class ZeroSum(Payer):
        def step(self, actions):
            self.draws = self.rng.normal(size=n_agents) + list(actions.values())
            return super().step(actions)

        def reward(self, agent, action):
            return self.draws[self.possible_agents.index(agent)] - self.draws.mean()

    policies = {"a": ["random"] * 2, "b": [lambda seen: 1] * 2}
    tasks = {"game": compare(lambda: ZeroSum([0] * n_agents), policies, episodes=3)}
    for ranges in (None, {"game": (-1, 1)}):
        with pytest.raises(ValueError, match=message):
            aggregate(tasks, ranges)


def test_the_interquartile_mean_of_three_seeds_is_covered(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 200)
    all_scores = np.random.default_rng(0).normal([-0.5, 0.5], 1, (300, 3, 2))
    estimates = map(bootstrap.interquartile_mean, all_scores)
    assert np.mean([low <= 0 <= high for _, low, high in estimates]) >= 0.93


def test_a_few_scores_that_tie_are_not_certain():
    # Six runs can all miss a kind that has a share of 0.459, of which 0.25 would be trimmed.
    low = 1 - (0.459 - 0.25) / 0.5
    assert bootstrap.interquartile_mean(np.ones((3, 2))).low == pytest.approx(low, abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_long_names_fit_the_figures_and_stay_apart(comparison_of):
    names = [f"{'runs/' * 20}{place}{'/policy' * 20}" for place in range(2)]
    comparison = comparison_of({name: [place, 2, 3] for place, name in enumerate(names)})
    for figure in (comparison.plot(), aggregate({"task": comparison}).plot()):
        figure.draw_without_rendering()
        labels = figure.axes[0].get_yticklabels()
        assert len({label.get_text() for label in labels}) == 2
        assert all(label.get_window_extent().x0 >= 0 for label in labels)
