"""Each example runs, and prints the right result."""

import copy
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.critics import NeuralTD

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_five_learners_prints_their_rounds_and_errors(tmp_path):
    rows = re.findall(r"([\d.]+)% +([\d,]+)", run("five_learners.py", folder=tmp_path))
    assert [rounds for _, rounds in rows] == ["10,000", "10,000", "200", "200", "10", "10"]
    *td, lstd = (float(error) for error, _ in rows)
    assert lstd < min(td) <= max(td) < 6


def test_compare_policies_covers_the_true_difference(tmp_path):
    output = run("compare_policies.py", "--episodes", "60", folder=tmp_path)
    low, high = map(float, re.search(r"scripted .*\+.*95%: (\S+) to (\S+)\)", output).groups())
    assert low < 26.4 - 11.9 < high
    assert (tmp_path / "comparison.png").exists()


def test_results_for_a_paper_writes_a_table_and_a_figure(tmp_path):
    assert "over 2 tasks and 3 training seeds" in run("results_for_a_paper.py", folder=tmp_path)
    (row,) = re.findall(r"spread, 3 agents & .*", (tmp_path / "results.tex").read_text())
    means = re.findall(r"& \$(?:\\mathbf\{)?([-\d.]+)", row)
    assert len(means) == 2
    assert all(-26.4 < float(mean) < -8 for mean in means)  # above random, and below PPO
    assert (tmp_path / "results.pdf").read_bytes().startswith(b"%PDF")


def test_stable_baselines_agrees_with_its_own_evaluation(tmp_path):
    pytest.importorskip("stable_baselines3")
    output = run("stable_baselines.py", folder=tmp_path)
    (ours, our_half), (theirs, their_half) = np.array(
        re.findall(r"(\S+) \+- (\S+)", output), dtype=float
    )
    assert ours > 60  # the random policy scores 22
    assert abs(ours - theirs) < 1.5 * np.hypot(our_half, their_half)


@pytest.fixture
def run_here(tmp_path, monkeypatch, capsys):
    """As `run`, but in this process, which has already paid for importing torch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("advantages", "low", "high"), [("model", 95, 100), ("shared", 95, 100), ("private", 0, 10)]
)
def test_actors_need_the_teams_advantage(advantages, low, high, run_here, tmp_path):
    output = run_here("networked_actor_critic.py", "--advantages", advantages, "--rollouts=150")
    best, share = map(float, re.search(r"best (\S+): (\S+)%", output).groups())
    values, levels = np.zeros(4), np.arange(4)
    for _ in range(200):  # value iteration over the number of workers
        up, down = values[[1, 2, 3, 3]] - values, values[[0, 0, 1, 2]] - values
        efforts = np.linspace(0, 1, 6)[:, None]
        values = (levels - efforts + 0.9 * (values + 0.5 * efforts * up + 0.1 * down)).max(0)
    assert best == pytest.approx(values[0], abs=0.005)
    assert low <= share <= high
    assert (tmp_path / "actor_critic.png").exists()


@pytest.mark.parametrize("critic", ["central", "marlpe"])
def test_ppo_learns_a_policy_that_beats_random_on_mpe2(critic, run_here, tmp_path):
    pytest.importorskip("torch")
    output = run_here("ppo_navigation.py", "--critic", critic, "--rollouts=20", "--copies=32")
    assert json.loads(output)["last_return"] > -24.5  # the random policy scores -26.4
    assert (tmp_path / "ppo" / "curve.png").exists()
    if critic == "marlpe":
        output = run_here("evaluate_saved_policy.py", "--episodes=30")
        random, trained = map(float, re.findall(r"episode return (\S+)", output))
        assert trained > random + 1


def test_ppo_on_the_ring_learns_only_with_the_teams_advantage(run_here):
    pytest.importorskip("torch")
    options = "ppo_navigation.py", "--task=opposite", "--rollouts=15", "--copies=96", "--critic"
    ours, private = (json.loads(run_here(*options, critic)) for critic in ("marlpe", "private"))
    assert ours["last_return"] > -32 > private["last_return"]


def test_torchrls_loss_gets_the_teams_advantages_from_the_critic(run_here, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("vmas")
    objectives = pytest.importorskip("torchrl.objectives")
    collectors = pytest.importorskip("torchrl.collectors")
    rollouts, minibatches, critics = [], [], []

    def spy(owner, name, record):
        original = getattr(owner, name)

        def method(self, *arguments, **settings):
            record(self, *arguments)
            return original(self, *arguments, **settings)

        monkeypatch.setattr(owner, name, method)

    def collect(collector, iterate=collectors.Collector.__iter__):
        for data in iterate(collector):
            rollouts.append(data.clone())
            yield data

    monkeypatch.setattr(collectors.Collector, "__iter__", collect)
    spy(NeuralTD, "update", lambda critic, *_: critics.append(copy.deepcopy(critic)))
    spy(objectives.ClipPPOLoss, "forward", lambda _, batch: minibatches.append(batch))
    output = run_here("torchrl_ppo.py", "--rollouts=2", "--copies=4", "--episodes=2")
    assert np.isfinite(json.loads(output)["return"])

    # TorchRL's own GAE of the team's reward, on the mean of the values before the last update.
    data, after = rollouts[-1], rollouts[-1]["next"]
    values, next_values = (
        torch.tensor(critics[-1].value(each["agents", "observation"].flatten(-2))).mean(-1, True)
        for each in (data, after)
    )
    assert values.std() > 0
    rewards, flags = after["agents", "reward"].mean(-2), (after["done"], after["terminated"])
    expected, _ = objectives.value.functional.generalized_advantage_estimate(
        0.95, 0.9, values, next_values, rewards.double(), *flags
    )
    batch = minibatches[-1]
    actions = data["agents", "action"].flatten(0, 1)
    _, rows = (batch["agents", "action"][:, None] == actions).all((2, 3)).nonzero(as_tuple=True)
    assert_allclose(
        batch["advantage"], expected.reshape(-1, 1, 1)[rows].expand(-1, 3, 1), atol=1e-5
    )


def test_a_custom_scheme_learns_with_a_quarter_of_the_floats(tmp_path):
    output = run("custom_scheme.py", folder=tmp_path)
    (_, plain), (error, pieces) = re.findall(r"error (\S+), (\S+) floats", output)
    assert float(error) < 0.1
    assert int(plain.replace(",", "")) == 4 * int(pieces.replace(",", ""))
