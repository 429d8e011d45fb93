"""How much faster commands run on two cores than on one, and how soon the help answers.

Each time is the least of three, and includes the start of Python and of the workers.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

SYNTHETIC = """
    env = "marlpe/synthetic"
    env_kwargs = { instance = "{seed}" }
    samples = 2_000_000
    trials = 20
    learners = ["lstd", "consensus", { critic = "local", local_steps = [10, 100] }]
"""
NAVIGATION = """
    env = "marlpe/navigation"
    gamma = 0.95
    trials = 20
    learners = ["consensus", "local"]
"""
STUDIES = {
    "synthetic": SYNTHETIC,
    "navigation, running MSBE": NAVIGATION + "samples = 400_000",
    "the same, a tenth as long": NAVIGATION + "samples = 40_000",
}


def command(*arguments):
    """The seconds that it takes, and what it prints."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "marlpe", *map(str, arguments)]
    printed = subprocess.check_output(line)
    return time.perf_counter() - start, printed


def study(text, *options):
    """The seconds that a study takes from scratch, and its table."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "s.toml")
        file.write_text(text)
        taken, _ = command("study", file, *options)
        return taken, Path(folder, "s-results", "table.csv").read_text()


def evaluate(episodes, *options):
    """The seconds that it takes, and the value to the digits that rounding leaves alone."""
    taken, report = command(
        "evaluate", "mpe/simple_spread", "--json", "--episodes", episodes, *options
    )
    return taken, round(json.loads(report)["value"], 8)


def row(name, run):
    pairs = [(run("--workers", 1), run("--workers", 2)) for _ in range(3)]
    results = {result for pair in pairs for _, result in pair}
    assert len(results) == 1, "the number of workers changed the result"
    one = min(seconds for (seconds, _), _ in pairs)
    two = min(seconds for _, (seconds, _) in pairs)
    print(f"| {name} | {one:.1f} s | {two:.1f} s | {one / two:.2f} |", flush=True)


if __name__ == "__main__":
    print("| task | one core | two cores | ratio |\n|---|---|---|---|")
    for name, text in STUDIES.items():
        study(text, "--trials", 1)  # compiles
        row(name, partial(study, text))
    evaluate(10)
    row("`marlpe evaluate`, 1,000 episodes of mpe2", partial(evaluate, 1000))
    print(f"\n`marlpe --help` takes {min(command('--help')[0] for _ in range(3)):.2f} s")
