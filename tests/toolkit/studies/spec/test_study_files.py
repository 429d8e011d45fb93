"""Study files as people write and save them, and the messages for their slips."""

import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from marlpe import Study
from marlpe.cli import app

TOP = 'env = "marlpe/three_state"\nsamples = 50\ntrials = 2\n'
LOCAL = '[[learners]]\ncritic = "local"\n'
WORLD = """
import numpy as np
from marlpe.envs import TabularMDP

def double(x):
    return 2 * x

def make(files, shape, extra):
    assert extra is None
    rewards = shape(np.loadtxt(files["r"][0]))
    return TabularMDP([[1, 0], [1, 0]], rewards, features=[[1], [1]], start=[1, 0])
"""


def table(path):
    return Study.load(path, plots=[]).run(workers=1).table["relative_error"].tolist()


@pytest.mark.parametrize(
    "saved",
    [
        (TOP + LOCAL).encode("utf-8-sig"),
        (TOP + LOCAL).replace("\n", " \t\r\n\r\n").encode(),
        (TOP + LOCAL).replace("50", "5e1").replace('"', "'").rstrip().encode(),
        (TOP + 'learners = "local"  # größer\nnetworks = { name = "ring" }').encode(),
        (TOP + '[learners]\ncritic = "local"').encode(),
    ],
)
def test_other_ways_to_save_give_the_same_results(saved, tmp_path):
    (tmp_path / "clean.toml").write_text(TOP + LOCAL)
    (tmp_path / "saved.toml").write_bytes(saved)
    assert table(tmp_path / "saved.toml") == table(tmp_path / "clean.toml")


def test_an_edge_list_from_a_spreadsheet_is_found_beside_the_study(tmp_path):
    rows = "".join(f"{k};{k % 8 + 1}\r\n" for k in range(8, 0, -1))
    (tmp_path / "my ring.csv").write_text("source;target\r\n" + rows, encoding="utf-8-sig")
    (tmp_path / "named.toml").write_text(TOP + LOCAL)
    (tmp_path / "filed.toml").write_text(TOP + 'networks = "my ring.csv"\n' + LOCAL)
    assert table(tmp_path / "filed.toml") == pytest.approx(table(tmp_path / "named.toml"))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (TOP + "trails = 3\n" + LOCAL, ["'trails'", "Did you mean 'trials'?"]),
        (TOP, ["learners: this key is needed"]),
        (TOP + "[[learners]]\ncritc = 'local'", ["learners #1: ", "'critc'", "mean 'critic'?"]),
        (TOP + "policy = 'randm'\n" + LOCAL, ["policy: ", "Did you mean 'random'?"]),
        (TOP + "env_kwargs.n_agents = [4, 0]\n" + LOCAL, ["env_kwargs: n_agents", "got 0"]),
        (TOP + LOCAL + "label = 'K={local_step}'", ["learners #1: label: ", "'local_steps'?"]),
        (TOP + "networks = { name = 'ring', label = '{nam}' }\n" + LOCAL, ["label: ", "'name'?"]),
        (TOP + "learners = []", ["learners: the list is empty"]),
        (TOP + LOCAL * 2 + "step_sise = 1", ["learners #2: ", "Did you mean 'step_size'?"]),
        (TOP + LOCAL + "tune = { steps_size = [1] }", ["learners #1: tune: ", "'step_size'?"]),
        (TOP + LOCAL + "step_size = 1\ntune.step_size = [1]", ["both set and tuned"]),
        (TOP + LOCAL + "step_size = [0.1, -1]", ["learners #1: ", "step_size must be a positive"]),
        (TOP + LOCAL + "step_size = { schedule = 'harmonik' }", ["step_size: ", "'harmonic'?"]),
        (TOP + LOCAL + "step_size = { schedule = 'harmonic' }", ["step_size: ", "'scale'"]),
        (TOP + LOCAL + "seed = 3", ["learners #1: 'seed' is a key of the whole study"]),
        (TOP + LOCAL + "average_reward = true", ["does not suit average_reward"]),
        (TOP + LOCAL * 2, ["two learners are both 'local'"]),
        (TOP + 'learners = ["lstd", "Local"]', ["learners #2: ", "Did you mean 'local'?"]),
        (TOP + 'learners = "absent.py:Mine"', ["learners #1: cannot load", "absent.py"]),
        (TOP + 'networks = ["ring", "rink"]\n' + LOCAL, ["networks #2: ", "'ring'?"]),
        (TOP + 'networks = "links.txt"\n' + LOCAL, ["networks #1: file: there is no file"]),
        (TOP + 'networks = { name = "ring", p = 1 }\n' + LOCAL, ["ring has no setting p"]),
        (TOP + "networks = { p = 1 }\n" + LOCAL, ["exactly one of the keys name, file"]),
        (
            TOP + 'networks = { name = "ring", message_loss = 0.1 }\n' + LOCAL,
            ["learners #1: on ring, message_loss = 0.1: ", "allow_bias"],
        ),
        (TOP + "metrics = ['mse', 'MSBE']\n" + LOCAL, ["metrics: ", "got 'mse'"]),
        (TOP + "gamma = '0,9'\n" + LOCAL, ["gamma: ", "from 0 to 1, got '0,9'"]),
        (TOP + "gamma = 0,9\n" + LOCAL, ["not valid TOML", "line 4"]),
        (TOP + "every = true\n" + LOCAL, ["every: ", "whole number"]),
        (TOP + "continuing = 'no'\n" + LOCAL, ["continuing: expected a valid boolean, got 'no'"]),
        (TOP + "tuning = 3\n" + LOCAL, ["tuning: expected a table"]),
        (TOP + "tuning.goal = 'rounds'\n" + LOCAL, ["needs a level"]),
        (TOP + "env_kwargs.n_agent = 3\n" + LOCAL, ["env_kwargs: ", "Did you mean 'n_agents'?"]),
        (TOP.replace("three", "tree") + LOCAL, ["env: ", "'marlpe/three_state-v0'?"]),
        (TOP + "view = 'own'\nmetrics = 'value_error'\nlearners = 'lstd'", ["exact answer"]),
        (TOP + LOCAL + "[[plots]]\nx = 'round'", ["plots #1: x must be", "'rounds'?"]),
        (TOP + LOCAL + "[[plots]]\nonly.critic = 'lokal'", ["plots #1: only: ", "'local'?"]),
        (TOP + LOCAL + "[[plots]]\nname = '../up'", ["plots #1: name: it names a file"]),
        (TOP.replace("50", "1e9\nevery = 1") + LOCAL, ["the limit is 20,000,000"]),
        (TOP + LOCAL + f"lam = {[0] * 200}\nradius = {[1] * 200}", ["the limit is 10,000"]),
        ((TOP + LOCAL).encode("utf-16"), ["save it as UTF-8"]),
        pytest.param(TOP + "a" + ".a" * 100_000 + "=1", ["64 deep"], id="dotted key"),
        pytest.param("[a" + """ . "a" . 'b'""" * 100_000 + "]", ["64 deep"], id="dotted table"),
        pytest.param(TOP + "a = " + "[" * 100_000, ["64 deep"], id="open arrays"),
        pytest.param(TOP + "a = " + "{a=" * 99 + "1" + "}" * 99, ["64 deep"], id="inline tables"),
        pytest.param(TOP + f"level = {10**400}\n" + LOCAL, ["positive number"], id="huge number"),
    ],
)
def test_a_slip_is_named_with_its_place_before_anything_is_written(text, parts, tmp_path):
    (file := tmp_path / "s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = CliRunner().invoke(app, ["study", str(file), "--workers", "1"])
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert all(part in result.stderr for part in ["s.toml: ", *parts]), result.stderr
    assert list(tmp_path.iterdir()) == [file]


def test_a_terminal_without_the_titles_letters_still_gets_the_result(tmp_path):
    (tmp_path / "s.toml").write_text(f'title = "Größe"\nplots = []\n{TOP}{LOCAL}', encoding="utf-8")
    line = [sys.executable, "-m", "marlpe", "study", tmp_path / "s.toml", "--workers", "1"]
    shown = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert shown.startswith(b"Gr\\xf6\\xdfe: 2 trials of 50 samples")


def test_env_kwargs_name_files_and_objects_beside_the_study(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "world.py").write_text(WORLD)
    (home / "r.txt").write_text("1 1\n0 0\n")
    (home / "s.toml").write_text(
        'env = "world.py:make"\nlearners = "local"\nmetrics = "mean_squared_error"\nplots = []\n'
        'env_kwargs = { files.r = ["r.txt"], shape = "world.py:double", extra = "none" }\n'
        "gamma = 0.5\nsamples = 10\ntrials = 1"
    )

    def again(folder):
        return Study.load(folder / "s.toml").run(folder / "out", workers=1)

    table = again(home).table
    assert table["mean_squared_error"][0] == pytest.approx(4**2)
    assert table["env_files"][0] == "r=['r.txt']"
    moved = home.rename(tmp_path / "moved")
    assert again(moved).notes == []
    (moved / "r.txt").write_text("1 1\n5 5\n")  # a state that is never visited
    assert "has changed" in again(moved).notes[0]
