"""LSTD and many copies against bare NumPy, changing networks against fixed ones, and compiling.

BLAS has its default threads, as in a user's program. `OPENBLAS_NUM_THREADS=1` gives it one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter

import networkx as nx
import numpy as np
from scipy.signal import lfilter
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
        "smooth": lambda: np.cos(normal[:, :3] @ normal[:3] + 7 * rng.random(d)),
        "half dependent": lambda: normal[:, : d // 2].repeat(2, axis=1),
        "ten tilings": lambda: np.hstack(np.eye(d // 10)[rng.integers(d // 10, size=(10, count))]),
        "one-hot, a third unvisited": lambda: np.eye(d)[rng.integers(2 * d // 3, size=count)],
    }


def fit(features, rewards, next_features, **settings):
    critic = ConsensusLSTD(RING, features.shape[-1], gamma=GAMMA, **settings)
    critic.update(features, rewards, next_features)
    critic.agree()
    return critic.weights


def bare_fit(features, rewards, next_features, lam=0.0, view="shared"):
    """One plain solve, though its answer is of no use where features are dependent."""
    if view == "own":
        d = features.shape[-1]
        features, next_features = features.reshape(-1, d), next_features.reshape(-1, d)
        rewards = rewards.ravel()
    z = lfilter([1], [1, -GAMMA * lam], features, axis=0) if lam else features
    with suppress(np.linalg.LinAlgError):
        np.linalg.solve(z.T @ (features - GAMMA * next_features), z.T @ rewards)


def once(run):
    start = perf_counter()
    run()
    return perf_counter() - start


def costs_of_fitting(d, count, n_kinds=None, **settings):
    viewers = (RING.n_agents,) if settings.get("view") == "own" else ()
    kinds = kinds_of_features((count + 1) * np.prod(viewers, dtype=int), d)
    rewards = samples(count, RING.n_agents, 1)[1]
    for make in list(kinds.values())[:n_kinds]:
        features = make().reshape(count + 1, *viewers, d)
        arrays = features[:-1], rewards, features[1:]
        run, bare = (partial(each, *arrays, **settings) for each in (fit, bare_fit))
        ours, theirs = seconds(run, bare, spell=0.3)
        yield f"{ours / theirs:.2f}"


def least_squares():
    names = list(kinds_of_features(1, 1))
    heading("LSTD from `update` to `weights`: cost against bare NumPy", "d, T", *names)
    sizes = [(30, 1000), (30, 20_000), (100, 2000), (300, 100), (300, 600), (300, 5000)]
    for d, count in [*sizes, (1200, 400), (1200, 3600), (2500, 5000)]:
        row(f"{d:,}, {count:,}", *costs_of_fitting(d, count))
    row("4,000, 8,000", *costs_of_fitting(4000, 8000, n_kinds=3), *[""] * (len(names) - 3))
    row("1,200, 3,600, traces", *costs_of_fitting(1200, 3600, lam=0.8))
    row("300, 2,000, own view", *costs_of_fitting(300, 2000, view="own"))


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


def agreeing(network):
    """The seconds of an `agree` from a round in which none has started, and from one that has.

    Also the traffic of the first.
    """
    new, known, traffic = [], [], []
    for n_rounds in range(4):
        for times in (new, known):
            critic = ConsensusTD(network, 16, allow_bias=True)
            critic.update(*samples(n_rounds, network.n_agents, 16))
            times.append(once(critic.agree))
        traffic.append(critic.traffic)
    return min(new), min(known), traffic[0]


def schedules():
    trees = {
        f"{n_agents:,}, {count:,}": [nx.random_labeled_tree(n_agents, seed=k) for k in range(count)]
        for n_agents, count in [(20, 1000), (200, 300), (1000, 100)]
    }
    pairs = {size: (Network.changing(graphs), Network(graphs[0])) for size, graphs in trees.items()}
    variants = {
        "": lambda network: network,
        ", failing links": lambda network: network.unreliable(link_failure=0.3),
        ", 4 bits": lambda network: network.compressed(bits=4),
    }
    title = "Random trees in turn: cost against the first of them, fixed"
    heading(title, "N, graphs", "a block", "one sample a call")
    for (variant, change), (size, pair) in product(variants.items(), pairs.items()):
        critics = [ConsensusTD(change(network), 16) for network in pair]
        arrays = samples(500, pair[0].n_agents, 16)
        stream = list(zip(*arrays, strict=True))
        runs = [
            [partial(critic.update, *arrays) for critic in critics],
            [partial(step_by_step, critic, stream) for critic in critics],
        ]
        row(size + variant, *(f"{np.divide(*seconds(*each, spell=0.1)):.1f}" for each in runs))

    variants = {
        "": variants[""],
        ", failing links": variants[", failing links"],
        ", lost messages": lambda network: network.unreliable(message_loss=0.3),
    }
    columns = "from a new round", "from a known round", "times the rounds", "times the messages"
    heading("The same for `agree`", "N, graphs", *columns)
    for (variant, change), (size, pair) in product(variants.items(), pairs.items()):
        (new, known, traffic), (_, fixed, least) = (agreeing(change(each)) for each in pair)
        more = traffic.rounds / least.rounds, traffic.messages / least.messages
        row(size + variant, *(f"{ratio:.1f}" for ratio in (new / fixed, known / fixed, *more)))


def compiling_seconds(code, variables):
    """What a run with an empty cache takes beyond the next run. Each is the least of five."""
    script = f"import marlpe, numpy, time\n{code}\nprint(time.process_time())"
    command = [sys.executable, "-c", script]
    times = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            own = os.environ | variables | {"NUMBA_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
            options = {"env": own, "stderr": subprocess.DEVNULL, "cwd": folder}
            times.append([float(subprocess.check_output(command, **options)) for _ in range(2)])
    first, second = np.min(times, axis=0)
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
    least_squares()
    copies()
    schedules()
    compiling(other and str(Path(other).resolve()))
