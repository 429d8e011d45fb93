"""`evaluate` with its defaults on the field's environments, each in a process of its own.

Needs the `dev` extra. Prints the table of docs/environments.md. Memory is the peak, on Linux.
"""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor

import marlpe
from marlpe._core.registry import registered

FAMILIES = ("mpe/", "sisl/", "butterfly/", "classic/")
GYMNASIUM = (
    "Acrobot Blackjack CartPole CliffWalking CliffWalkingSlippery FrozenLake FrozenLake8x8 "
    "MountainCar MountainCarContinuous Pendulum Taxi"
)
SLOW = {
    "pursuit": 10,
    "pistonball": 12,
    "cooperative_pong": 60,
    "collect_treasure": 200,
}  # episodes


def row(name):
    report = marlpe.evaluate(
        name, episodes=SLOW.get(name.split("/")[-1].split("-")[0]), progress=False
    )
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    mean, _, high = report.monte_carlo
    fits = report.explained_variance, report.baseline_explained_variance
    gap = abs(report.value - mean)
    cells = [
        report.settings["env"],
        f"{report.episodes:,}",
        f"{round(report.value, 9) + 0.0:.4g}"
        + " (!)" * (gap > max(high - mean, 0.05 * abs(mean), 1e-6)),
        f"{round(mean, 9) + 0.0:.4g} ± {float(f'{round(high - mean, 9):.2g}'):g}",
        "" if report.exact is None else f"{report.exact:.4g}",
        "" if None in fits else "{:.2f} ({:.2f})".format(*fits),
        f"{megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names or [
        *(name for family in FAMILIES for name in sorted(registered()) if name.startswith(family)),
        *GYMNASIUM.split(),
    ]
    print("| environment | episodes | critic | Monte Carlo | exact | explained (clock) | MB |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(row, names):
            print(line, flush=True)
