"""Tables and figures."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from marlpe import Study
from marlpe.studies.output.figures import as_files
from marlpe.studies.output.intervals import mean_errors

LABEL = '=SUM(A1), "$\\x$"\xa0\x1b[2J'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def results(folder):
    learners = [
        {"critic": "lstd", "label": LABEL},
        {"critic": "local", "label": "_local", "step_size": [0.05, 0.1, 90]},
    ]
    study = Study(
        title="$5 _a_ \\nope$",
        env="marlpe/three_state",
        env_kwargs={"n_agents": [3, 4]},
        gamma=0.8,
        samples=400,
        every=40,
        trials=4,
        level=0.5,
        learners=learners,
    )
    return study.run(folder, workers=1)


def test_the_table_is_tidy_and_text_stays_text(results, folder):
    with (folder / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * 4 * 4 * 11
    assert rows[0]["learner"] == "'" + LABEL.replace("\x1b", "\\x1b")
    assert (rows[0]["step_size"], rows[-1]["step_size"], rows[-1]["diverged"]) == ("", "90", "true")
    assert_allclose([float(row["relative_error"]) for row in rows], results.table["relative_error"])
    assert "\x1b" not in str(results)
    index = json.loads((folder / "study.json").read_text())
    assert (index["settings"]["seed"], index["versions"]["numpy"]) == (0, np.__version__)
    assert (folder / "figure-1.pdf").read_bytes().startswith(b"%PDF")


def test_the_summary_and_the_band_are_students_intervals(results):
    curves, row = results.runs[1].curves, results.summary[1]
    last = curves["relative_error"][:, -1]
    interval = stats.t.interval(0.95, 3, last.mean(), stats.sem(last))
    assert_allclose([row["relative_error_low"], row["relative_error_high"]], interval)
    firsts = [np.flatnonzero(errors <= 0.5)[0] for errors in curves["relative_error"]]
    assert row["rounds_to_level"] == 2 * np.mean(firsts)

    only = {"env_n_agents": 3, "critic": "local", "step_size": 0.05}
    (axes,) = results.plot(x="floats", only=only).axes
    assert_allclose(axes.lines[0].get_xydata()[-1], [20 * 6 * 2, last.mean()])
    band = axes.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 240, 1]), interval)


def test_a_setting_can_be_an_axis_or_split_panels(results):
    figure = results.plot(x="step_size", panels="env_n_agents", only={"critic": "local"}, log="xy")
    assert [axes.get_title() for axes in figure.axes] == ["n_agents = 3", "n_agents = 4"]
    errors = [row["relative_error"] for row in results.summary[5:7]]
    assert_allclose(figure.axes[1].lines[0].get_xydata().T, [[0.05, 0.1, 90], [*errors, np.nan]])
    assert "local, step_size = 90: 4 of 4 diverged" in figure.axes[1].texts[0].get_text()


def test_a_learner_keeps_its_colour_and_its_label(results):
    def colours(**only):
        legend = results.plot(only={"env_n_agents": 3, **only}).legends[0]
        pairs = zip(legend.texts, legend.legend_handles, strict=True)
        return {text.get_text(): line.get_color() for text, line in pairs}

    label = "_local, step_size = 0.1"
    assert colours()[label] == colours(learner=label)[label]
    assert len(set(colours().values())) == 4
    for panels in ("learner", "critic"):
        assert len(results.plot(x="rounds", panels=panels).legends[0].texts) == 8


@pytest.mark.parametrize("only", [{"critic": "lstd"}, {"critic": "local", "step_size": 90}])
def test_errors_of_zero_or_infinity_can_be_drawn(results, only):
    figure = results.plot(x="rounds", y="consensus_error", log="xy", only=only)
    assert as_files(figure)["png"].startswith(b"\x89PNG")


def test_a_line_that_blows_up_does_not_squeeze_the_others(results):
    with_it, without = (
        results.plot(x="samples", only={"step_size": steps}).axes[0].get_ylim()
        for steps in ([0.1, 90], 0.1)
    )
    assert with_it[0] == pytest.approx(without[0])
    assert with_it[1] < 3 * without[1]  # with room for the notes
    assert "zero throughout" in results.plot(y="consensus_error").axes[0].texts[0].get_text()


def test_bands_of_few_trials_stay_within_a_logarithmic_axis():
    task = {"env": "marlpe/three_state", "gamma": 0.8, "samples": 400, "every": 40}
    results = Study(**task, trials=2, learners="lstd").run(workers=1)
    errors = results.runs[0].curves["relative_error"][:, 1:]
    assert min(stats.t.interval(0.95, 1, errors.mean(0), stats.sem(errors))[0]) < 0
    (axes,) = results.plot(x="samples").axes
    band = axes.collections[0].get_paths()[0].vertices
    bottom, top = axes.get_ylim()
    assert 0 < bottom < band[:, 1].min() < band[:, 1].max() < top
    assert results.summary[0]["relative_error_low"] == band[band[:, 0] == 400, 1].min()


@pytest.mark.parametrize("n_trials", [2, 3, 10])
def test_the_positive_lower_end_still_covers(n_trials):
    rng = np.random.default_rng(0)
    shape = (n_trials, 4000)
    for errors, mean in (
        (rng.chisquare(1, shape), 1),
        (rng.rayleigh(1, shape), np.sqrt(np.pi / 2)),
    ):
        _, low, _ = mean_errors(errors)
        assert low.min() > 0
        assert np.mean(low > mean) < 0.025
