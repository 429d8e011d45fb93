"""The accuracy figures of docs/measurements.md."""

import contextlib
import runpy
from functools import partial
from pathlib import Path

import numpy as np
from timing import heading, row

from marlpe import DivergenceError, FeatureStream, Network, evaluate
from marlpe.critics import BatchTD, ConsensusLSTD, ConsensusTD, LocalTD, PrimalDualTD
from marlpe.envs import SyntheticMDP, TabularMDP, solve
from marlpe.wrappers.features import navigation

N_AGENTS = 20
N_FEATURES = 5
STEP_SIZES = np.geomspace(0.02, 0.5, 15)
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
        critic = make(Network.ring(N_AGENTS), N_FEATURES)
        rounds = []
        errors.append([])
        for start in range(0, len(samples), every):
            critic.update(samples[start : start + every])
            reading = critic
            if critic.traffic.rounds == 0:  # as if it stopped here, and agreed
                reading = make(critic.network, N_FEATURES)
                reading.load_state_dict(critic.state_dict())
                reading.agree()
            rounds.append(reading.traffic.rounds)
            distance = np.linalg.norm(reading.weights - target) / N_AGENTS**0.5
            errors[-1].append(distance / np.linalg.norm(target))
    return np.array(rounds), np.mean(errors, axis=0)


def synthetic():
    trials = []
    for k in range(10):
        env = SyntheticMDP(instance=k)
        samples = FeatureStream(env, features=env.features, seed=k).take(10_000)
        trials.append((samples, solve(env, gamma=0.99).fixed_point(env.features)))
    runs = {name: [] for name in TD} | {"LSTD, one `agree`": [curve(ConsensusLSTD, trials)]}
    for name, (make, factor) in TD.items():
        for step_size in STEP_SIZES * factor:
            with contextlib.suppress(DivergenceError):
                runs[name].append(curve(partial(make, step_size=step_size), trials))

    columns = "critic", "rounds to 5%", "error after 10,000 samples", "rounds by then"
    heading("The synthetic task, each learner at its best step size", *columns)
    for name, curves in runs.items():
        fewest = min(rounds[errors <= 0.05].min(initial=10**9) for rounds, errors in curves)
        best = min(errors[-1] for _, errors in curves)
        rounds, _ = curves[0]
        row(name, f"{fewest:,}", f"{best:.2%}", f"{rounds[-1]:,}")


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


def coverage():
    moves = [[0.6, 0.3, 0.1], [0.3, 0.5, 0.2], [0.3, 0.3, 0.4]]
    episodic = TabularMDP(moves, [[0, 1], [3, 2], [-1, 0]], terminal=[2], reward_noise=1)
    cases = {
        "three states with an end, 100 episodes": (episodic, {"gamma": 0.9, "episodes": 100}),
        "the same, 600 steps": (episodic, {"gamma": 0.9, "steps": 600}),
        "synthetic, horizon 25, 200 episodes": (
            "marlpe/synthetic",
            {"horizon": 25, "episodes": 200},
        ),
        "synthetic, continuing, defaults": ("marlpe/synthetic", {}),
    }
    heading("How often the 95% interval holds the exact value, over 400 seeds", "task", "covered")
    for name, (env, settings) in cases.items():
        reports = (evaluate(env, seed=seed, progress=False, **settings) for seed in range(400))
        covered = [r.monte_carlo.low <= r.exact <= r.monte_carlo.high for r in reports]
        row(name, f"{np.mean(covered):.1%}")


if __name__ == "__main__":
    synthetic()
    coverage()
    simple_spread()
