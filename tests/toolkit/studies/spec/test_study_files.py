"""Study files as people write and save them, and the messages for their slips."""

import os
import re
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


RICH = '''env = "marlpe/three_state"
title = """trim
= 3"""
metrics = [
    "relative_error",
    "metrics.py:worst",
]
networks = [
    "ring",  # ] crashes
    { name = "complete", liars = [0], trim = 1, crashes = { 3 = 5 } },
]

[[learners]]
critic = "lstd"

[[learners]]
critic = "local"
local_steps = 5
tune.step_size = [0.1, 0.2]

[[plots]]
x = "bits"
y = "worst"
'''
METRICS = """
def worst(weights): return abs(weights).max()
def whole(weights): return weights
def broken(critic): return critic.wieghts
def odd(w): return 0
def rounds(weights): return 0
"""


@pytest.mark.parametrize(
    ("right", "wrong", "line", "part"),
    [
        ("three_state", "tree", 1, "env: "),
        ("title", "titel", 2, "Did you mean 'title'?"),
        ('"relative_error"', '"relative"', 5, "Did you mean 'relative_error'?"),
        (":worst", ":absent", 6, "cannot load"),
        (":worst", ":odd", 6, "parameter must be one of weights, target"),
        (":worst", ":rounds", 6, "'rounds' is in use"),
        ('"relative_error"', '"metrics.py:whole"', 4, "must return one number"),
        ('"relative_error"', '"metrics.py:broken"', 4, "broken raised AttributeError"),
        ('"ring"', '{ name = "ring", delay = -1 }', 9, "delay must be"),
        ('"ring"', '{ name = "path", masked = true }', 9, "only one neighbour"),
        ('"ring"', '{ name = "server", bits = 4 }', 9, "a server's links"),
        ('"ring"', '{ name = "ring", attack = "huge" }', 9, "none does"),
        ('"ring"', '{ name = "ring", masked = true }', 18, "shows its weights"),
        ('"ring"', '{ name = "ring", message_loss = 0.1 }', 17, "allow_bias"),
        ("trim = 1", "trim = 4", 10, "to hear at least 9"),
        ("trim = 1", "trim = 0", 10, "hears 1 of the liars"),
        ("[0]", "[8]", 10, "no such agent"),
        ("[0]", "2", 10, "use n_liars"),
        ("3 = 5", "scout = 5", 10, "no such agent"),
        ("{ 3 = 5 }", "3", 10, "a table of agents and rounds"),
        ('"lstd"', '"lsdt"', 14, "Did you mean 'lstd'?"),
        ('"lstd"', '"lstd"\nminimize = "bits"', 15, "one of rounds, messages"),
        ("local_steps = 5", "local_steps = 0", 18, "local_steps must be"),
        ("local_steps = 5", "minimize = 'messages'", 18, "add agree = true"),
        ("0.2]", "-1]", 19, "step_size must be"),
        ('"bits"', '"bit"', 22, "Did you mean 'bits'?"),
        ('y = "worst"', 'y = "worse"', 23, "Did you mean 'worst'?"),
        ("[[plots]]", "[tuning]\ncandidates.step = 1\n[[plots]]", 22, "no learner has"),
    ],
)
def test_a_slip_is_named_with_its_line(right, wrong, line, part, tmp_path):
    (tmp_path / "metrics.py").write_text(METRICS)
    (tmp_path / "s.toml").write_text(RICH.replace(right, wrong), newline="\r\n")
    with pytest.raises(ValueError, match=f"s.toml: line {line}: .*{re.escape(part)}"):
        Study.load(tmp_path / "s.toml").run(tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


def test_a_key_that_was_changed_on_loading_has_no_line(tmp_path):
    (tmp_path / "s.toml").write_text(TOP + LOCAL)
    with pytest.raises(ValueError, match=r"s\.toml: trials: "):
        Study.load(tmp_path / "s.toml", trials=0)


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
