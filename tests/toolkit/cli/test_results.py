"""Teams, tables, cross-play and `aggregate` on the command line."""

import csv
import json
import sys

import pytest
from typer.testing import CliRunner

from marlpe.cli import app

DUEL = """
from toys import Payer

class Duel(Payer):
    def __init__(self, scale=1):
        super().__init__((scale,) * 3, labels=["red_0", "red_1", "=blue_0"])

    def reward(self, agent, action):
        return self.pay[agent] * action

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
        ("aggregate duel.py", "not a marlpe comparison"),
    ],
)
def test_slips_get_one_line(line, message):
    result = run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
