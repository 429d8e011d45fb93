"""Evaluations on networks whose agents crash, lie or compress."""

import json

import numpy as np
import pytest
from toys import Payer

from marlpe import Network, Report, evaluate

FIVE_STEPS = 4.0951  # the value of a reward of 1 a step
SETTINGS = {"gamma": 0.9, "episodes": 50}


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize("critic", ["lstd", "consensus"])
def test_a_report_has_the_value_of_the_agents_that_are_left(critic, view):
    network = Network.complete(4).unreliable(delay=1, crashes={3: 1})
    env = Payer((1, 2, 3, 30))
    if (critic, view) == ("consensus", "own"):
        network = network.compressed(bits=4)
    report = evaluate(env, network=network, critic=critic, view=view, **SETTINGS)
    assert report.faulty == ("agent_3",)
    assert report.value == pytest.approx(2 * FIVE_STEPS, rel=0.01)
    assert report.disagreement == pytest.approx(2 * FIVE_STEPS * (view == "own"), abs=0.01)
    assert report.baseline_explained_variance is None
    assert report.explained_variance == pytest.approx(1, abs=0.01)
    assert report.monte_carlo.mean == pytest.approx(9 * FIVE_STEPS)
    assert not report.warnings
    assert "the 3 agents left, without agent_3" in str(report)
    assert (" bits" in str(report)) == ("bits" in repr(network))


def test_liars_are_named_and_their_attack_is_passed_to_load(tmp_path):
    network = Network.complete(5).attacked([0], np.negative).robust()
    report = evaluate(Payer((9, 2, 2, 2, 2)), network=network, **SETTINGS)
    assert report.value == pytest.approx(2 * FIVE_STEPS, rel=1e-3)
    assert not report.warnings
    assert np.isnan(report.plot().axes[1].lines[-1].get_ydata()).tolist() == [1, 0, 0, 0, 0]
    report.save(tmp_path / "report.npz")
    again = Report.load(tmp_path / "report.npz", attack=np.negative)
    assert json.dumps(again.to_dict()) == json.dumps(report.to_dict())
    assert again.to_dict()["faulty"] == ["agent_0"]


def test_a_report_says_when_trimming_has_left_out_an_honest_agent():
    network = Network.complete(6).attacked([0], "huge").robust(trim=2)
    report = evaluate(Payer((1, 1, 1, 1, 1, 6)), network=network, **SETTINGS)
    assert "agents whose rewards are unusual" in report.warnings[0]


def test_each_team_has_its_own_survivors():
    labels = ["red_0", "red_1", "red_2", "blue_0", "blue_1", "green_0"]
    crashes = {"red_2": 0, "blue_0": 0, "blue_1": 0, "green_0": 0}
    network = Network.complete(labels[::-1]).unreliable(crashes=crashes)
    teams = {"red": labels[:3], "blue": labels[3:5], "green": labels[5:]}
    env = Payer((1, 3, 20, 5, 7, 9), labels=labels)
    report = evaluate(env, network=network, teams=teams, **SETTINGS)
    values = [team.value / FIVE_STEPS for team in (report, *report.teams.values())]
    assert values == pytest.approx([2, 2, 6, 9], rel=1e-3)
    assert report.teams["red"].faulty == ("red_2",)
    assert "each has crashed or lied" in str(report)
