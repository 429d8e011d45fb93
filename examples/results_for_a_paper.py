"""From the saved policies of two algorithms, three seeds and two tasks, to a table and a figure."""

from pathlib import Path

import numpy as np

import marlpe


def load(algorithm, n_agents, seed):
    weights = np.load(Path(__file__).parent / "policies" / f"{algorithm}-{n_agents}-{seed}.npy")
    return lambda observation: np.argmax(observation @ weights)


comparisons = {}
for n in (2, 3):
    policies = {name: [load(name, n, seed) for seed in range(3)] for name in ("CEM", "ES")}
    comparisons[f"spread, {n} agents"] = marlpe.compare(
        "mpe/simple_spread", policies, env_kwargs={"N": n}, episodes=100
    )

summary = marlpe.aggregate(comparisons)
print(summary)
Path("results.tex").write_text(summary.to_latex(), encoding="utf-8")
summary.plot().savefig("results.pdf")
