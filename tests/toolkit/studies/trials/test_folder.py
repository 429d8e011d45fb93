"""A study's folder: resuming, changes, and what earlier versions stored."""

import csv
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe import Study
from marlpe.envs import SyntheticMDP
from marlpe.studies import Results

STORED = Path(__file__).parents[3] / "support" / "format_1" / "study"
FILES = {
    "s.toml": """
env = "world.py:make"
env_kwargs = { instance = "{seed}", note = "note.txt" }
samples = 400
trials = 2
networks = "links.txt"
learners = [{ critic = "local", step_size = "pace:step", tune.local_steps = [1, 5] }]
tuning.trials = 1
plots = []
""",
    "world.py": """
import os, pathlib, time
from marlpe.envs import SyntheticMDP

def make(instance, note):
    if "STALL" in os.environ and len(list(pathlib.Path("s-results").glob("*/trial-*"))) >= 2:
        time.sleep(100)
    states = int(pathlib.Path(__file__).with_name("states.txt").read_text())
    return SyntheticMDP(4, states, instance=instance)
""",
    "pace.py": """
import pathlib
import helper

LATE = float(pathlib.Path(__file__).with_name("late.txt").read_text())

def step(k):
    from lazy import factor
    return 0.1 if k < 300 else LATE * helper.share() * factor
""",
    "helper.py": "def share():\n    return 0.5\n",
    "lazy.py": "factor = 1\n",
    "late.txt": "0.1",
    "states.txt": "6",
    "note.txt": "a",
    "links.txt": "0 1\n1 2\n2 3\n",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(project, out="out", workers=1, **changes):
    results = Study.load(project / "s.toml", **changes).run(project / out, workers=workers)
    return results, (project / out / "table.csv").read_text()


def stamps(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("trials/*.npz")}


def test_a_killed_study_goes_on_to_the_same_table(project):
    line = [sys.executable, "-m", "marlpe", "study", "s.toml", "--trials", "6", "--workers", "2"]
    environment, folder = os.environ | {"STALL": "1"}, project / "s-results"
    with subprocess.Popen(line, cwd=project, env=environment, stderr=subprocess.PIPE) as process:
        while len(stamps(folder)) < 3 and process.poll() is None:
            time.sleep(0.02)
        with pytest.raises(ValueError, match="another study is running"):
            run(project, "s-results")
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=30)  # its workers hold the pipe until they too have ended
    assert process.returncode == -signal.SIGKILL
    finished, partial = stamps(folder), Results.load(folder)
    assert partial.summary[0]["trials"] == len(finished) - 1 < 6
    assert "have not finished" in partial.notes[0]
    assert run(project, "s-results", trials=6)[1] == run(project, trials=6)[1]
    assert finished.items() < stamps(folder).items()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("s.toml", "[1, 5]", "[2, 5]"),
        ("s.toml", "trials = 2", "trials = 2\nseed = 1"),
        ("links.txt", "2 3", "1 3"),
        ("pace.py", "300", "350"),
        ("helper.py", "0.5", "0.7"),
        ("lazy.py", "1", "2"),
        ("late.txt", "0.1", "0.2"),
        ("states.txt", "6", "7"),
    ],
)
def test_a_change_runs_afresh_and_keeps_what_was_there(project, name, old, new):
    _, before = run(project)
    finished = stamps(project / "out")
    (project / name).write_text(FILES[name].replace(old, new))
    results, after = run(project)
    assert before != after == run(project, "fresh")[1]
    (aside,) = (project / "out/earlier").iterdir()
    assert str(aside) in results.notes[-1]
    assert (aside / "table.csv").read_text() == before
    assert Results.load(aside).summary[0]["trials"] == 2

    (project / name).write_text(FILES[name])
    assert (run(project)[1], stamps(project / "out")) == (before, finished)


def test_a_file_that_a_setting_names_counts_too(project):
    run(project)
    (project / "note.txt").write_text("b")
    assert "has changed" in run(project)[0].notes[-1]


def test_workers_that_are_used_again_get_the_changed_code(project):
    (project / "pace.py").write_text("def step(k):\n    return 0.1\n")
    before = run(project, workers=2)[1]
    (project / "pace.py").write_text("def step(k):\n    return 0.2\n")
    assert before != run(project, workers=2)[1] == run(project, "fresh")[1]


def test_and_the_changed_module_that_a_function_imports(project):
    before = run(project, workers=2)[1]
    (project / "lazy.py").write_text("factor = 2\n")
    assert before != run(project, workers=2)[1] == run(project, "fresh")[1]


def test_what_changes_no_trial_reuses_them(project):
    run(project)
    finished = stamps(project / "out")
    (project / "links.txt").write_text("# mine\n1,2\n3,2\n1,0")
    (project / "s.toml").write_text(FILES["s.toml"].replace("critic =", 'label = "x", critic ='))
    results, _ = run(project, trials=3, title="new", level=0.5)
    assert (results.summary[0]["learner"], results.summary[0]["trials"]) == ("x", 3)
    assert finished.items() < stamps(project / "out").items()


def test_a_damaged_or_misplaced_trial_is_run_again(project):
    _, table = run(project)
    trials = project / "out/trials"
    for content in (b"PK", (trials / "trial-0-0.npz").read_bytes()):
        (trials / "trial-0-1.npz").write_bytes(content)
        assert "1 of 2 trials" in Results.load(project / "out").notes[0]
        assert run(project)[1] == table


@pytest.mark.parametrize(
    "text",
    [None, '{"kind": "study", "form', '{"kind": "study", "format": 1}', "[" * 100_000],
    ids=["missing", "cut short", "incomplete", "deep"],
)
def test_a_damaged_index_costs_no_trial(project, text):
    _, table = run(project)
    finished = stamps(project / "out")
    index = project / "out/study.json"
    index.unlink() if text is None else index.write_text(text)
    with pytest.raises(ValueError, match="study.json is missing or damaged: run the study"):
        Results.load(project / "out")
    assert (run(project)[1], stamps(project / "out")) == (table, finished)


def test_nor_does_it_when_another_study_comes_between(project):
    _, table = run(project)
    finished = stamps(project / "out")
    (project / "out/study.json").unlink()
    assert run(project, seed=1)[1] != table
    assert (run(project)[1], stamps(project / "out")) == (table, finished)


class Shop(gymnasium.Env):
    """It pays the prices that `load(seed)` gives, one a step."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, load):
        self.load = load

    def reset(self, seed=None, options=None):
        self.prices = list(self.load(seed))
        return 0, {}

    def step(self, action):
        return 0, self.prices.pop(0), not self.prices, False, {}


def run_shop(load, out):
    """Its notes, and each trial's last error."""
    env = partial(Shop, load)
    study = Study(env=env, features=[[1]], learners="consensus", samples=300, trials=2, plots=[])
    results = study.run(out, workers=1)
    return results.notes, results.runs[0].curves["msbe"][:, -1].tolist()


def test_a_file_that_only_a_later_trial_reads_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(seed):
        if not (file := Path(f"day-{seed}.txt")).exists():
            file.write_text("1\n" * 300)
        return np.loadtxt(file)

    run_shop(load, "first")  # this makes the files
    _, before = run_shop(load, "out")
    *_, last = sorted(tmp_path.glob("day-*"), key=lambda file: file.stat().st_mtime_ns)
    last.write_text("2\n" * 300)
    notes, after = run_shop(load, "out")
    assert after == pytest.approx([before[0], 4 * before[1]])
    assert f"The file {last.name} has changed" in notes[0]


def test_so_does_one_that_is_read_once_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = cache(lambda: np.loadtxt("prices.txt"))
    Path("prices.txt").write_text("1\n" * 400)
    run_shop(lambda seed: prices(), "out")
    Path("prices.txt").write_text("1\n" * 399 + "2\n")
    assert "prices.txt has changed" in run_shop(lambda seed: prices(), "out")[0][0]


def test_late_samples_from_a_database_count_and_its_log_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def sql(statement):
        with closing(sqlite3.connect("shop.db", isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    def load(seed):
        with Path("visits.log").open("a") as log:
            log.write("a visit")
        assert Path("visits.log").read_text()
        return [1] * 299 + list(sql("select price from late")[0])

    sql("create table late as select 1 as price")
    _, before = run_shop(load, "out")
    finished = stamps(tmp_path / "out")
    assert run_shop(load, "out") == ([], before)
    for price in (50, 70):
        sql(f"update late set price = {price}")
        assert before != run_shop(load, "out")[1] == run_shop(load, f"fresh-{price}")[1]
    sql("update late set price = 1")
    assert (run_shop(load, "out")[1], stamps(tmp_path / "out")) == (before, finished)


@pytest.mark.parametrize("name", ["table.csv", "study.json", "trials"])
def test_other_peoples_files_are_left_alone(project, name):
    (project / "out").mkdir()
    (project / "out" / name).write_text("{}")
    with pytest.raises(ValueError, match=f"{name} was not written by a study"):
        run(project)
    assert (project / "out" / name).read_text() == "{}"


def test_objects_that_cannot_be_copied_need_one_worker(tmp_path):
    env = SyntheticMDP(3)
    env.lock = threading.Lock()
    study = Study(env=env, learners="lstd", samples=50, trials=2, plots=[])
    with pytest.raises(ValueError, match="or use one worker"):
        study.run(tmp_path, workers=2)
    assert study.run(tmp_path, workers=1).notes == []


def test_a_folder_of_format_1_opens_whole():
    """Never write it again."""
    results = Results.load(STORED)
    with (STORED / "table.csv").open() as file:
        rows = list(csv.DictReader(file))
    table = results.table
    assert table.pop("bits").tolist() == [64 * int(row["floats"]) for row in rows]
    assert list(table) == list(rows[0])
    assert table["learner"].tolist() == [row["learner"] for row in rows]
    for name in ("seed", "samples", "floats", "relative_error", "msbe"):
        assert_allclose(table[name], [float(row[name] or "nan") for row in rows], rtol=1e-9)
    assert (results.versions["marlpe"], results.settings["gamma"]) == ("0.1.0", 0.8)
    assert [row["diverged"] for row in results.summary] == [0, 0, 2] * 2
    assert "local, local_steps = 5" in str(results)
    assert len(results.plot(x=["samples", "bits"]).axes) == 2


def test_a_stored_setting_named_bits_makes_way_for_the_traffic(tmp_path):
    file = shutil.copytree(STORED, tmp_path / "out") / "study.json"
    file.write_text(file.read_text().replace("local_steps", "bits"))
    table, stored = Results.load(tmp_path / "out").table, Results.load(STORED).table
    assert table["learner_bits"].tolist() == stored["local_steps"].tolist()
    assert table["bits"].tolist() == stored["bits"].tolist()


def test_a_users_metric_is_measured_anew_when_its_code_or_data_change(project):
    (data := project / "size.txt").write_text("0.1")
    code = "import pathlib\ndef size(weights):\n    return float(pathlib.Path({!r}).read_text())"
    (project / "mine.py").write_text(code := code.format(str(data)))

    def measured():
        results = Study.load(project / "s.toml", metrics="mine.py:size").run(
            project / "out", workers=1
        )
        return set(results.table["size"]), len(results.notes)

    assert measured() == measured() == ({0.1}, 0)
    data.write_text("0.2")
    assert measured() == ({0.2}, 1)
    (project / "mine.py").write_text(code + " * 2")
    assert measured() == ({0.4}, 1)


@pytest.mark.parametrize("has_index", [True, False])
def test_a_study_runs_in_a_folder_of_format_1_and_keeps_what_was_there(project, has_index):
    shutil.copytree(STORED, project / "out")
    if not has_index:
        (project / "out/study.json").unlink()
    assert run(project)[1] == run(project, "fresh")[1]
    (aside,) = (project / "out/earlier").iterdir()
    assert stamps(aside) == stamps(STORED)
    assert (aside / "table.csv").read_bytes() == (STORED / "table.csv").read_bytes()


def test_a_newer_format_asks_for_an_upgrade(project):
    file = shutil.copytree(STORED, project / "out") / "study.json"
    file.write_text(json.dumps({"kind": "study", "format": 2}))
    for attempt in (partial(Results.load, project / "out"), partial(run, project)):
        with pytest.raises(ValueError, match="upgrade marlpe"):
            attempt()


def test_figures_that_are_no_longer_drawn_move_aside(tmp_path, monkeypatch):
    monkeypatch.setattr("marlpe.studies.running._render", lambda *arguments: {"png": b""})
    study = partial(Study, env="marlpe/three_state", learners="local", samples=200, trials=2)
    study(plots={"name": "a"}).run(tmp_path, workers=1)
    results = study(plots={"name": "b"}).run(tmp_path, workers=1)
    assert [file.name for file in tmp_path.glob("*.png")] == ["b.png"]
    (moved,) = tmp_path.glob("earlier/*/a.png")
    assert str(moved.parent) in results.notes[0]


def test_rows_keep_their_seeds_where_a_trial_is_missing(project):
    whole = run(project, trials=3)[0].table
    (project / "out/trials/trial-0-1.npz").unlink()
    table = Results.load(project / "out").table
    for name in ("trial", "seed", "relative_error"):
        assert table[name].tolist() == whole[name][whole["trial"] != 1].tolist()
