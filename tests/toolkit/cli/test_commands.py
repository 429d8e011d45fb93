import errno
import inspect
import json
import os
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from marlpe import FeatureStream, Report, evaluate
from marlpe.cli import app

MINE = """
import networkx as nx
import numpy as np
from marlpe.envs import TabularMDP

print("imported")
split = nx.empty_graph(20)

def first(seen):
    print("acting")
    return 0

def broken(seen):
    raise KeyError("lost")

def flat(states):
    return np.ones(len(states))

def holes(states):
    return np.full((len(states), 2), np.nan)

def paid(reward=1):
    return TabularMDP([[1]], [[reward]], max_cycles=5)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A user's project, with modules of its own that have the names of our folders."""
    (tmp_path / "mine.py").write_text(MINE)
    for name in ("wrappers.py", "critics/__init__.py", "core/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise RuntimeError('not marlpe')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("mine", None)
    yield tmp_path
    sys.modules.pop("mine", None)  # other files' tests have a module of that name too


def run(line):
    return CliRunner().invoke(app, line.split())


def in_a_process(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], text=True, check=True, stdout=subprocess.PIPE, **options
    )


def test_the_synthetic_task_shows_the_estimate_and_the_exact_value():
    result = run("evaluate marlpe/synthetic")
    rows = {line[2:18].strip(): line[18:].split() for line in result.stdout.splitlines()}
    assert float(rows["critic's value"][0]) == pytest.approx(
        float(rows["exact value"][0]), rel=0.01
    )
    assert result.stderr == ""


def test_json_stays_clean_whatever_prints_in_whichever_process():
    line = "-m marlpe evaluate CartPole --policy mine:first --episodes 200 --workers 2"
    result = in_a_process(
        *line.split(), "--critic", "none", "--json", "--progress", stderr=subprocess.PIPE
    )
    assert json.loads(result.stdout)["episodes"] == 200
    assert "acting" in result.stderr


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    in_a_process(
        "-m",
        "marlpe",
        "evaluate",
        "marlpe/three_state",
        "--critic=none",
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    assert "%" in os.read(screen, 10_000).decode(errors="replace")
    os.close(screen)


def test_options_reach_the_evaluation(folder):
    result = run(
        "evaluate mine.py:paid --env-arg reward=2.5 --gamma 0.5 --horizon 2 --steps 4000 "
        "--view own --seed 3 "
        "--network star --critic local --critic-arg local_steps=none --critic-arg step_size=0.1 "
        "--json --save report.npz --plot report.png"
    )
    report = json.loads(result.stdout)
    assert [report["value"], report["exact"]] == pytest.approx([3.75, 3.75])
    assert (report["steps"], report["seed"], report["critic"]["local_steps"]) == (4000, 3, None)
    assert (report["settings"]["view"], report["settings"]["network"]) == ("own", "star")
    assert Report.load(folder / "report.npz").to_dict() == report
    assert (folder / "report.png").read_bytes().startswith(b"\x89PNG")


def test_a_log_is_evaluated_from_its_file():
    FeatureStream("marlpe/three_state", horizon=4).take(80).save("log.npz")
    assert json.loads(run("evaluate log.npz --json").stdout)["episodes"] == 20


def test_compare_prints_and_plots_the_paired_difference(folder):
    line = "compare CartPole --policy random --policy left=mine:first --episodes 30"
    assert "minus random" in run(f"{line} --plot both.svg").stdout
    assert (folder / "both.svg").exists()
    assert json.loads(run(f"{line} --json").stdout)["differences"][0]["high"] < 0


def test_two_runs_may_both_have_a_policy_file(folder):
    for action in (0, 1):
        (folder / f"run{action}").mkdir()
        (folder / f"run{action}" / "policy.py").write_text(f"def act(seen):\n    return {action}")
    line = "compare marlpe/synthetic --policy a=run0/policy.py:act --policy b=run1/policy.py:act"
    result = run(f"{line} --env-arg n_agents=2 --horizon 10 --episodes 200 --workers 2 --json")
    a, b = json.loads(result.stdout)["reports"].values()
    assert abs(a["value"] - b["value"]) > 0.5
    assert a["warnings"] == []


def test_ids_that_a_module_registers_and_features_that_must_be_called():
    line = "evaluate mpe2:mpe/simple_spread-v4 --features marlpe.wrappers.features:navigation"
    assert "with 30 features" in run(f"{line} --episodes 5").stdout


def test_list_names_environments_critics_and_networks():
    assert {"marlpe/synthetic-v0", "mpe/simple_spread-v4", "primal-dual", "ring"} <= set(
        run("list").stdout.split()
    )
    assert "CartPole-v1" in json.loads(run("list --json").stdout)["environments"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("marlpe/synthetic --features mine:flat", "the feature function gave shape"),
        ("marlpe/synthetic --features mine:holes", "a feature is nan"),
        ("marlpe/synthetic --network mine:split", "the network is disconnected"),
        ("marlpe/sinthetic", "Did you mean 'marlpe/synthetic-v0'"),
        ("marlpe/synthetic --critic consensus --critic-arg step_size=9", "lower step_size"),
        ("marlpe/synthetic --critic local --critic-arg stepsize=9", "Did you mean 'step_size'"),
        ("marlpe/synthetic --policy mine:broken", "agent 'agent_0' at step 0"),
        ("marlpe/synthetic --policy mine:absent", "cannot load 'mine:absent'"),
        ("marlpe/synthetic --policy mine", "--policy takes"),
        ("marlpe/synthetic --env-arg n_agents", "KEY=VALUE"),
        ("marlpe/synthetic --env-arg agents=3", "cannot be made with"),
        ("marlpe/synthetic --gamma nan", "gamma must be"),
        ("marlpe/synthetic --save nowhere/report.npz", "folder that exists"),
        ("absent.npz", "No such file"),
    ],
)
def test_errors_are_one_line(line, message):
    result = run(f"evaluate {line} --json")
    (error,) = result.stderr.removeprefix("imported\n").splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert error.startswith("error: ")
    assert message in error


def test_a_network_comes_from_a_file(tmp_path):
    (path := tmp_path / "links.csv").write_text(
        "from,to\n" + "".join(f"0,{i}\n" for i in range(1, 20))
    )
    command = ["evaluate", "marlpe/synthetic", "--steps", "500", "--json", "--network"]
    traffic = json.loads(CliRunner().invoke(app, [*command, str(path)]).stdout)["traffic"]
    assert (traffic["rounds"], traffic["messages"]) == (2, 2 * 19)  # a star
    assert "No such file" in CliRunner().invoke(app, [*command, "missing.txt"]).stderr


@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_every_setting_of_evaluate_is_an_option_with_the_same_default(command):
    options = {each.name: each.default for each in get_command(app).commands[command].params}
    for name, parameter in inspect.signature(evaluate).parameters.items():
        # Those may be repeated, or are decided by --scheduler.
        others = ("env_kwargs", "network", "teams", "info", "workers")
        if parameter.kind is parameter.KEYWORD_ONLY and name not in others:
            assert options[name] == parameter.default


@pytest.mark.parametrize("value", ["[" * 1000 + "]" * 1000, "-" * 100_000 + "1"], ids=["[", "-"])
def test_an_absurd_value_is_refused_with_its_option(value):
    result = run(f"evaluate mine:paid --env-arg reward={value}")
    assert "error: the value of --env-arg reward is nested too deeply\n" in result.stderr


def test_a_plot_that_cannot_be_written_leaves_the_old_one(folder, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder / "a.svg").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    result = run("evaluate mine:paid --episodes 20 --plot a.svg")
    assert "No space left on device: 'a.svg'" in result.stderr
    assert (result.exit_code, (folder / "a.svg").read_text()) == (1, "old")
