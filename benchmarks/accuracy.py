"""The figures of docs/measurements.md on how well the critic fits simple_spread."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
from timing import heading, row

from marlpe import evaluate
from marlpe.wrappers.features import navigation


def simple_spread():
    example = runpy.run_path(Path(__file__).parents[1] / "examples/compare_policies.py")
    run = partial(evaluate, "mpe/simple_spread", gamma=0.95, episodes=1000, workers=2)
    columns = "policy", "features", "value", "explained", "the clock alone"
    heading("simple_spread, over five seeds", *columns)
    for name, policy in (("random", "random"), ("scripted", example["scripted"])):
        for label, features in (("default", None), ("`navigation()`", navigation())):
            reports = [run(policy, features=features, seed=seed) for seed in range(5)]
            figures = np.array(
                [(r.value, r.explained_variance, r.baseline_explained_variance) for r in reports]
            )
            row(name, label, *(f"{each.min():.3f} to {each.max():.3f}" for each in figures.T))


if __name__ == "__main__":
    simple_spread()
