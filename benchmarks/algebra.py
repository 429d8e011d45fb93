"""LSTD and many copies against bare NumPy, changing networks against fixed ones, and compiling.

BLAS has one thread.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

import networkx as nx
import numpy as np
from threadpoolctl import threadpool_limits
from timing import heading, row, samples, seconds

from marlpe.critics import ConsensusLSTD, ConsensusTD, Network

GAMMA, STEP, COPIES = 0.9, 0.05, 128
RING = Network.ring(3)
FIRST_RUNS = {
    "`evaluate`": "marlpe.evaluate('mpe/simple_spread', gamma=0.95, episodes=40)",
    "the first TD learner": (
        "from marlpe.critics import ConsensusTD, Network\n"
        "critic, x = ConsensusTD(Network.ring(5), 8), numpy.ones((100, 8))\n"
        "critic.update(x, x[:, :5], x), critic.agree(), critic.value(x)"
    ),
}


def kinds_of_features(count, d):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(count, d))
    return {
        "independent": lambda: normal,
        "one dependent": lambda: np.column_stack([normal[:, 1:], normal[:, 1] + normal[:, 2]]),
        "half dependent": lambda: normal[:, : d // 2].repeat(2, axis=1),
        "ten tilings": lambda: np.hstack(np.eye(d // 10)[rng.integers(d // 10, size=(10, count))]),
        "smooth": lambda: np.cos(normal[:, :3] @ normal[:3] + 7 * rng.random(d)),
    }


def fit(features, rewards, next_features):
    critic = ConsensusLSTD(RING, features.shape[1], gamma=GAMMA)
    critic.update(features, rewards, next_features)
    critic.agree()
    return critic.weights


def bare_fit(features, rewards, next_features):
    """A plain solve, though its answer is of no use where features are dependent."""
    with suppress(np.linalg.LinAlgError):
        np.linalg.solve(features.T @ (features - GAMMA * next_features), features.T @ rewards)


def once(run, *arguments):
    start = perf_counter()
    run(*arguments)
    return perf_counter() - start


def least_squares():
    names = list(kinds_of_features(1, 1))
    heading("LSTD from `update` to `weights`: cost against bare NumPy", "d, T", *names)
    for d, count in [(30, 20_000), (300, 5000), (1200, 3600), (4000, 8000)]:
        kinds, rewards = kinds_of_features(count + 1, d), samples(count, 3, 1)[1]
        cells, theirs = [], None
        for name in names if d < 4000 else names[:3]:
            features = kinds[name]()
            arrays = features[:-1], rewards, features[1:]
            if d < 1000:
                ours, theirs = seconds(partial(fit, *arrays), partial(bare_fit, *arrays))
            else:
                ours, theirs = once(fit, *arrays), theirs or once(bare_fit, *arrays)
            cells.append(f"{ours / theirs:.2f}")
        row(f"{d:,}, {count:,}", *cells, *[""] * (len(names) - len(cells)))


def numpy_td(mix, stream):
    w = np.zeros((len(mix), stream[0][0].shape[1]))
    for phi, rewards, after in stream:
        w = mix @ w + STEP / COPIES * ((rewards + (GAMMA * after - phi) @ w.T).T @ phi)


def numpy_lstd(mix, stream):
    d = stream[0][0].shape[1]
    matrix, targets = np.zeros((d, d)), np.zeros((len(mix), d))
    for phi, rewards, after in stream:
        matrix += phi.T @ (phi - GAMMA * after)
        targets += rewards.T @ phi


def step_by_step(critic, stream):
    for step in stream:
        critic.update(*step)


def copies():
    heading(f"One step of {COPIES} copies a call: times as fast as NumPy", "N, d", "TD", "LSTD")
    learners = {numpy_td: partial(ConsensusTD, step_size=STEP), numpy_lstd: ConsensusLSTD}
    for n_agents, d in [(3, 8), (9, 36), (20, 100), (9, 346), (100, 64), (3, 1000)]:
        arrays = samples(32 * COPIES, n_agents, d)
        stream = list(zip(*(np.split(array, 32) for array in arrays), strict=True))
        network, cells = Network.ring(n_agents), []
        for lines, make in learners.items():
            critic = make(network, d, gamma=GAMMA, n_copies=COPIES)
            bare = partial(lines, network.weights.toarray(), stream)
            theirs, ours = seconds(bare, partial(step_by_step, critic, stream), spell=0.2)
            cells.append(f"{theirs / ours:.2f}")
        row(f"{n_agents}, {d}", *cells)


def schedules():
    title = "Random trees in turn: cost against the first of them, fixed"
    heading(title, "N, graphs", "a block", "one sample a call", "`agree`")
    for n_agents, n_graphs in [(20, 1000), (200, 300), (1000, 100)]:
        graphs = [nx.random_labeled_tree(n_agents, seed=seed) for seed in range(n_graphs)]
        critics = [ConsensusTD(each, 16) for each in (Network.changing(graphs), Network(graphs[0]))]
        arrays = samples(2000, n_agents, 16)
        stream = list(zip(*arrays, strict=True))
        runs = [
            [partial(critic.update, *arrays) for critic in critics],
            [partial(step_by_step, critic, stream) for critic in critics],
            [critic.agree for critic in critics],
        ]
        ratios = (np.divide(*seconds(*pair, spell=0.2)) for pair in runs)
        row(f"{n_agents:,}, {n_graphs:,}", *(f"{ratio:.1f}" for ratio in ratios))


def compiling_seconds(code, variables):
    """What a run with an empty cache takes beyond the next run."""
    script = f"import marlpe, numpy, time\n{code}\nprint(time.process_time())"
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | variables | {"NUMBA_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        options = {"env": variables, "stderr": subprocess.DEVNULL, "cwd": folder}
        command = [sys.executable, "-c", script]
        first, second = (float(subprocess.check_output(command, **options)) for _ in range(2))
    return first - second


def compiling(other):
    heading("Compiling", "run", "seconds", "cost against the other version")
    for name, code in FIRST_RUNS.items():
        ours = compiling_seconds(code, {})
        ratio = f"{ours / compiling_seconds(code, {'PYTHONPATH': other}):.2f}" if other else ""
        row(name, f"{ours:.1f}", ratio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", metavar="FOLDER", help="one that holds another marlpe")
    other = parser.parse_args().other
    with threadpool_limits(1):
        least_squares()
        copies()
        schedules()
    compiling(other and str(Path(other).resolve()))
