"""Teams, tables, cross-play and `aggregate` on the command line."""

import csv
import json
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from marlpe.cli import app, values

DUEL = """
import numpy
from toys import Payer

class Duel(Payer):
    def __init__(self, scale=1):
        super().__init__((scale,) * 3, labels=["red_0", "red_1", "=blue_0"])

    def reward(self, agent, action):
        return self.pay[agent] * action

class Drawn(Duel):
    def __init__(self, scale=1, render_mode=None):
        super().__init__(scale)
        self.render_mode = render_mode

    def render(self):
        return numpy.full((4, 6, 3), 40 * self.time, numpy.uint8)

zero, one, two = (lambda seen, action=action: action for action in range(3))
seeds = [zero, one]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "duel.py").write_text(DUEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("duel", None)
    return tmp_path


def run(line):
    return CliRunner().invoke(app, line.split())


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_teams_their_policies_and_the_table(folder):
    line = "evaluate duel:Duel --episodes 3 --team a=red_0,red_1 --team b==blue_0 --team-reward sum"
    line += " --policy a=duel:one --policy b=duel:two --network a=path --network b=ring"
    scalars = json.loads(run(f"{line} --flat --csv episodes.csv").stdout)
    assert (scalars["teams/a/episode_return"], scalars["teams/b/draw_rate"]) == (10, 1)
    table = rows(folder / "episodes.csv")
    assert len(table) == 3
    assert (table[0]["length"], table[0]["'=blue_0_return"]) == ("5", "10.0")


def test_cross_play(folder):
    line = "cross-play duel:Duel --episodes 2 --team red=red_0,red_1 --team blue==blue_0"
    line += " --policy red/-a=duel:zero --policy red/b=duel:one --policy blue=duel:two"
    result = json.loads(run(f"{line} --json --plot games.png --csv games.csv").stdout)
    assert result["policies"] == {"red": ["-a", "b"], "blue": ["duel:two"]}
    assert result["matrices"]["red"] == [[0], [5]]
    assert [row["red_policy"] for row in rows(folder / "games.csv")] == ["'-a", "'-a", "b", "b"]
    assert (folder / "games.png").exists()


def test_from_training_seeds_to_a_table_over_tasks(folder):
    line = "compare duel:Duel --episodes 2 --policy A=duel:seeds --policy B=duel:two"
    line += " --policy B=duel:one"
    assert "over 2 training seeds" in run(f"{line} --save small.npz").stdout
    run(f"{line} --env-arg scale=10 --save 2.npz")
    line = "aggregate small.npz large=2.npz --range large=0,200 --latex table.tex --plot all.pdf"
    result = json.loads(run(f"{line} --json").stdout)
    assert result["tasks"] == ["small", "large"]
    assert result["scores"]["B"] == [[1, 0.5], [0.5, 0.25]]
    assert "large & " in (folder / "table.tex").read_text()
    assert (folder / "all.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate duel:Duel --team red_0", "--team takes NAME=AGENT,AGENT"),
        ("evaluate duel:Duel --team a=red_0", "no team has the agents"),
        ("evaluate duel:Duel --policy duel:one --policy duel:two", "--policy takes NAME="),
        ("evaluate duel:Duel --policy a=random --policy a=random", "twice for 'a'"),
        ("evaluate duel:Duel --csv missing/a.csv", "a folder that exists"),
        ("evaluate duel:Duel --csv a --save a", "the same file"),
        ("cross-play duel:Duel --policy random", "TEAM/LABEL=POLICY"),
        ("record duel:Drawn a.png", "must name a GIF"),
        ("record duel:Drawn missing/a.gif", "a folder that exists"),
        ("record duel:Duel a.gif", "render"),
        ("aggregate duel.py", "not a marlpe comparison"),
    ],
)
def test_slips_get_one_line(line, message):
    result = run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_labels_and_paths_may_hold_an_equals_sign(folder):
    (folder / "lr=1").mkdir()
    (folder / "lr=1" / "agent.py").write_text("act = lambda seen: 1")
    line = "compare duel:Duel --episodes 2 --policy lr=0=duel:zero --policy lr=1=lr=1/agent.py:act"
    scores = json.loads(run(f"{line} --policy lr=1/agent.py:act --json --save N=3.npz").stdout)
    means = {name: each["episode_return"]["mean"] for name, each in scores["scores"].items()}
    assert means == {"lr=0": 0, "lr=1": 5, "lr=1/agent.py:act": 5}
    summary = json.loads(run("aggregate N=3.npz --range N=3=0,10 --json").stdout)
    assert summary["scores"]["lr=1"] == [[0.5]]


def test_a_team_may_list_agents_whose_labels_are_tuples():
    assert values.teams(["a=('red', 0), ('red', 1)"]) == {"a": ["('red', 0)", "('red', 1)"]}


def test_record_plays_a_row_of_the_table_again(folder):
    options = "--env-arg scale=2 --horizon 4 --team a=red_0,red_1 --team b==blue_0"
    options += " --policy a=random --policy b=duel:two"
    run(f"evaluate duel:Drawn {options} --episodes 3 --csv episodes.csv")
    row = rows(folder / "episodes.csv")[2]
    line = f"record duel:Drawn row.gif {options} --seed {row['seed']} --fps 5"
    episode = json.loads(run(f"{line} --json").stdout)
    assert episode == {"episode_return": pytest.approx(float(row["return"])), "length": 4}
    with Image.open(folder / "row.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (5, 200)
    assert run(line).stdout.startswith("Wrote row.gif: 4 steps")
