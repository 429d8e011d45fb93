"""The accuracy figures of docs/measurements.md."""

import contextlib
import runpy
from functools import partial
from pathlib import Path

import numpy as np

from marlpe import DivergenceError, FeatureStream, Network, evaluate
from marlpe.critics import BatchTD, ConsensusLSTD, ConsensusTD, LocalTD, PrimalDualTD
from marlpe.envs import SyntheticMDP, TabularMDP, solve
from marlpe.wrappers.features import navigation

STEPS = np.geomspace(0.02, 0.5, 15)
TD = {  # each with the factor on those step sizes
    "consensus TD": (ConsensusTD, 1),
    "primal-dual TD": (PrimalDualTD, 1),
    "local TD, K = 100": (partial(LocalTD, local_steps=100), 1),
    "batch TD, M = 100": (partial(BatchTD, batch_size=100), 100),
    "local TD, one `agree`": (partial(LocalTD, local_steps=None), 1),
}


def curve(make, trials, every=100):
    """The rounds, and the mean over trials of the agents' RMS relative error, as samples arrive."""
    errors = []
    for samples, target in trials:
        critic, rounds = make(Network.ring(20), 5), []
        errors.append([])
        for start in range(0, len(samples), every):
            critic.update(samples[start : start + every])
            reading = critic
            if critic.traffic.rounds == 0:  # as if it stopped here, and agreed
                reading = make(critic.network, 5)
                reading.load_state_dict(critic.state_dict())
                reading.agree()
            rounds.append(reading.traffic.rounds)
            errors[-1].append(
                np.linalg.norm(reading.weights - target) / np.linalg.norm(target) / 20**0.5
            )
    return np.array(rounds), np.mean(errors, axis=0)


def synthetic():
    trials = []
    for k in range(10):
        env = SyntheticMDP(instance=k)
        samples = FeatureStream(env, features=env.features, seed=k).take(10_000)
        trials.append((samples, solve(env, gamma=0.99).fixed_point(env.features)))
    print(
        "| critic | rounds to 5% | error after 10,000 samples | rounds by then |\n|---|---|---|---|"
    )
    runs = {name: [] for name in TD} | {"LSTD, one `agree`": [curve(ConsensusLSTD, trials)]}
    for name, (make, factor) in TD.items():
        for step in STEPS * factor:
            with contextlib.suppress(DivergenceError):
                runs[name].append(curve(partial(make, step_size=step), trials))
    for name, curves in runs.items():
        fewest = min(rounds[errors <= 0.05].min(initial=10**9) for rounds, errors in curves)
        best = min(errors[-1] for _, errors in curves)
        print(f"| {name} | {fewest:,} | {best:.2%} | {curves[0][0][-1]:,} |")


def simple_spread():
    scripted = runpy.run_path(Path(__file__).parents[1] / "examples/compare_policies.py")[
        "scripted"
    ]
    print("| policy | features | value | explained | the clock alone |\n|---|---|---|---|---|")
    for name, policy in (("random", "random"), ("scripted", scripted)):
        for label, features in (("default", None), ("`navigation()`", navigation())):
            run = partial(
                evaluate, "mpe/simple_spread", policy, gamma=0.95, episodes=1000, workers=2
            )
            reports = [run(features=features, seed=seed) for seed in range(5)]
            figures = np.array(
                [(r.value, r.explained_variance, r.baseline_explained_variance) for r in reports]
            )
            spans = (
                f"{low:.3f} to {high:.3f}"
                for low, high in zip(figures.min(0), figures.max(0), strict=True)
            )
            print(f"| {name} | {label} | {' | '.join(spans)} |", flush=True)


def coverage():
    moves = [[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4]]
    episodic = TabularMDP(moves, [[0, 1], [3, 2], [-1, 0]], terminal=[2], reward_noise=1)
    cases = {
        "three states with an end, 100 episodes": partial(
            evaluate, episodic, gamma=0.9, episodes=100
        ),
        "the same, 600 steps": partial(evaluate, episodic, gamma=0.9, steps=600),
        "synthetic, horizon 25, 200 episodes": partial(
            evaluate, "marlpe/synthetic", horizon=25, episodes=200
        ),
        "synthetic, continuing, defaults": partial(evaluate, "marlpe/synthetic"),
    }
    print("| task | covered |\n|---|---|")
    for name, run in cases.items():
        reports = (run(seed=seed, progress=False) for seed in range(400))
        covered = [r.monte_carlo.low <= r.exact <= r.monte_carlo.high for r in reports]
        print(f"| {name} | {np.mean(covered):.1%} |")


if __name__ == "__main__":
    for table in (synthetic, coverage, simple_spread):
        table()
        print()
