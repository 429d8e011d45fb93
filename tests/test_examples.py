"""Each example runs, and prints the right result."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_five_learners(tmp_path):
    rows = re.findall(r"([\d.]+)% +([\d,]+)", run("five_learners.py", folder=tmp_path))
    assert [rounds for _, rounds in rows] == ["10,000", "10,000", "200", "200", "10", "10"]
    *td, lstd = (float(error) for error, _ in rows)
    assert lstd < min(td) <= max(td) < 6


def test_compare_policies(tmp_path):
    output = run("compare_policies.py", "--episodes", "60", folder=tmp_path)
    low, high = map(float, re.search(r"scripted - random.*95%: (\S+) to (\S+)\)", output).groups())
    assert low < 15.0 - 8.3 < high
    assert (tmp_path / "comparison.png").exists()


def test_stable_baselines_agrees_with_its_own_evaluation(tmp_path):
    pytest.importorskip("stable_baselines3")
    output = run("stable_baselines.py", folder=tmp_path)
    (ours, our_half), (theirs, their_half) = np.array(
        re.findall(r"(\S+) \+- (\S+)", output), dtype=float
    )
    assert ours > 60  # the random policy scores 22
    assert abs(ours - theirs) < 1.5 * np.hypot(our_half, their_half)
