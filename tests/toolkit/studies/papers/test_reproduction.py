"""`marlpe reproduce`, with one trial of each study. The figures to match come from NumPy loops."""

import csv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from marlpe import Study
from marlpe.cli import app
from marlpe.critics import ConsensusLSTD
from marlpe.critics.catalogue import CRITICS
from marlpe.envs import Navigation
from marlpe.studies import Results, papers, planning, running
from marlpe.studies.papers.tasks import PrivateSpread, star_chain


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduction")
    with pytest.MonkeyPatch.context() as patch:
        # Drawing finds the faults in a plot's settings. Saving is slow, and is tested elsewhere.
        patch.setattr(running, "_render", lambda results, plot: results.plot(**dict(plot)) and {})
        line = ["reproduce", "--out", str(folder), "--trials", "1", "--workers", "1"]
        result = CliRunner().invoke(app, line)
    assert result.exit_code == 0, result.stderr
    return folder


def last(folder, metric, **only):
    return [run.curves[metric][0, -1] for run in Results.load(folder).select(**only)]


def test_the_errors_are_those_of_independent_runs(out):
    printed = last(out / "synthetic", "objective_error", step_size=0.005)
    assert_allclose(printed, 5.1, atol=2.2)
    assert_allclose(
        last(out / "navigation", "msbe", network="ring"), [0.161, 0.525, 0.195], atol=0.03
    )
    lstd, *others = last(out / "learners", "relative_error")
    assert lstd < 0.02
    assert lstd < min(others)


def test_the_comparison_treats_all_learners_alike():
    study = Study.load(Path(papers.__file__).with_name("learners.toml"))
    lstd, *tuned = planning._learners(study, Path())
    assert lstd.make is ConsensusLSTD
    assert {(len(spec.candidates), spec.agree) for spec in tuned} == {(78, True)}
    assert study.trials >= 200


def test_after_a_final_agreement_local_steps_change_only_the_rounds(out):
    often, once = Results.load(out / "learners").select(critic="local")
    assert_allclose(often.curves["relative_error"], once.curves["relative_error"])
    assert (often.last("rounds"), once.last("rounds")) == (110, 10)


def test_the_claims_are_judged(out):
    with (out / "claims.csv").open(encoding="utf-8") as file:
        verdicts = {row["claim"]: row["holds"] == "true" for row in csv.DictReader(file)}
    converges = "step, local TD (K = 50) converges as far as vanilla and batch TD."
    assert not verdicts[f"At the printed {converges}"]
    assert verdicts[f"At the changed {converges}"]
    assert not verdicts["The step 0.1 is the best for batch TD."]
    assert verdicts["The method diverges at eta = 0.5, 1."]


def test_real_mpe2_pays_what_navigation_does():
    real, ours = PrivateSpread(), Navigation(9, rewards="private")
    for env in (real, ours):
        env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(5, size=(10, 9)):
        paid = [env.step(dict(zip(env.agents, actions, strict=True)))[1] for env in (real, ours)]
        assert paid[0] == pytest.approx(paid[1], abs=1e-5)


def test_the_star_task_pays_for_the_transition():
    env = star_chain(8, 3)
    start = env.reset(seed=0)[0]["agent_0"]
    seen, paid, *_ = env.step(dict.fromkeys(env.agents, 0) | {"agent_0": (end := (start + 1) % 3)})
    assert seen["agent_0"] == end
    assert paid["agent_2"] == pytest.approx(2**0.5 + 2 * np.sin(np.pi * (start - end) / 8))


def test_an_unknown_study_is_named(tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "cycle", "--out", str(tmp_path)])
    assert "Did you mean 'cycles'?" in result.stderr


@pytest.mark.parametrize("name", ["communication", "liars-and-delays"])
def test_the_examples_rank_every_learner_alike(name):
    study = Study.load(Path(__file__).parents[4] / "examples" / "studies" / f"{name}.toml")
    lstd, *tuned = planning._learners(study, Path())
    assert {spec.make for spec in (lstd, *tuned)} == set(CRITICS.values())
    assert {len(spec.tuned["step_size"]) for spec in tuned} == {9}
    assert all(spec.agree or spec.columns[0]["local_steps"] == "none" for spec in tuned)
