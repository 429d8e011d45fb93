"""`evaluate` with its defaults on the field's environments, each in a process of its own.

Needs the `dev` extra. docs/measurements.md has a part of its table. Memory is the peak, on Linux.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor

from timing import heading, row

import marlpe
from marlpe._core.registry import registered

FAMILIES = ("mpe/", "sisl/", "butterfly/", "classic/")
GYMNASIUM = (
    "Acrobot",
    "Blackjack",
    "CartPole",
    "CliffWalking",
    "CliffWalkingSlippery",
    "FrozenLake",
    "FrozenLake8x8",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "Taxi",
)
# The budgets of those that are too slow for the default.
EPISODES = {"pursuit": 10, "pistonball": 12, "cooperative_pong": 60, "collect_treasure": 200}


def rounded(value):
    """Four digits, and 0 for what is only rounding error."""
    return f"{round(value, 9) + 0.0:.4g}"


def short(value):
    """Three digits, with no exponent for thousands."""
    return f"{float(f'{value:.3g}'):g}"


def cells(name):
    """An environment's row. "(!)" marks a critic that is off from Monte Carlo."""
    short_name = name.split("/")[-1].split("-")[0]
    report = marlpe.evaluate(name, episodes=EPISODES.get(short_name), progress=False)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    label = report.settings["env"]
    if len(report.teams) > 1 and abs(report.returns).max() < 1e-9:  # the game is zero-sum
        team, report = next(iter(report.teams.items()))
        label += f", {team}"
    mean, low, high = report.monte_carlo
    value = rounded(report.value)
    if abs(report.value - mean) > 0.05 * abs(mean) and not low <= report.value <= high:
        value += " (!)"
    fits = report.explained_variance, report.baseline_explained_variance
    return [
        label,
        f"{report.episodes:,}",
        value,
        f"{rounded(mean)} ({short(low)} to {short(high)})",
        "" if report.exact is None else f"{report.exact:.4g}",
        "" if None in fits else "{:.2f} ({:.2f})".format(*fits),
        f"{megabytes:.0f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names or [
        *(name for family in FAMILIES for name in sorted(registered()) if name.startswith(family)),
        *GYMNASIUM,
    ]
    columns = "environment", "episodes", "critic", "Monte Carlo", "exact", "explained (clock)", "MB"
    heading("`evaluate` with its defaults", *columns)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for each in pool.map(cells, names):
            row(*each)
