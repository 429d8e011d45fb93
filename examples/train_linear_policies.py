"""Train and save the policies that results_for_a_paper.py evaluates. It takes some seconds.

Each is a matrix from an agent's observation to the scores of its five actions. The cross-entropy
method and an evolution strategy find them, on the compiled form of mpe2's simple_spread.
"""

from pathlib import Path

import numpy as np

from marlpe.envs import NavigationBatch

GENERATIONS = 60
POPULATION = 64
EPISODES = 16  # for each member of a generation


def returns(envs, population, seed):
    """The mean episode return of each of the (members, observation, 5) policies."""
    envs.reset(seed=seed)
    weights = population.repeat(EPISODES, axis=0)
    total = sum(envs.step((envs.observations @ weights).argmax(-1)).rewards for _ in range(25))
    return total.reshape(len(population), -1).mean(1)


def cross_entropy(envs, shape, rng):
    mean, spread = np.zeros(shape), np.ones(shape)
    for _ in range(GENERATIONS):
        population = rng.normal(mean, spread, (POPULATION, *shape))
        ranking = returns(envs, population, int(rng.integers(2**31))).argsort()
        elite = population[ranking[-POPULATION // 4 :]]
        mean, spread = elite.mean(0), elite.std(0)
    return mean


def evolution_strategy(envs, shape, rng):
    mean = np.zeros(shape)
    for _ in range(GENERATIONS):
        noise = rng.normal(size=(POPULATION, *shape))
        scores = returns(envs, mean + noise, int(rng.integers(2**31)))
        mean += np.tensordot((scores - scores.mean()) / scores.std(), noise, 1) / POPULATION
    return mean


if __name__ == "__main__":
    folder = Path(__file__).parent / "policies"
    folder.mkdir(exist_ok=True)
    for n_agents in (2, 3):
        envs = NavigationBatch(POPULATION * EPISODES, N=n_agents)
        for name, train in (("CEM", cross_entropy), ("ES", evolution_strategy)):
            for seed in range(3):
                weights = train(envs, (6 * n_agents, 5), np.random.default_rng(seed))
                np.save(folder / f"{name}-{n_agents}-{seed}.npy", weights.astype(np.float32))
