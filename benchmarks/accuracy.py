"""The accuracy figures of docs/measurements.md."""

import contextlib
import runpy
from functools import partial
from pathlib import Path

import numpy as np
from timing import heading, row

from marlpe import DivergenceError, FeatureStream, Network, evaluate
from marlpe.critics import BatchTD, ConsensusLSTD, ConsensusTD, LocalTD, PrimalDualTD
from marlpe.envs import SyntheticMDP, solve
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


if __name__ == "__main__":
    synthetic()
    simple_spread()
