"""What tests/critics/messaging/test_mpi.py runs under mpiexec. Every rank checks its own part."""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose
from transcriptions import random_samples

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    CustomTD,
    DivergenceError,
    Harmonic,
    LocalTD,
    Network,
    load,
)
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import for_agents, placement_of

COMM = MPI.COMM_WORLD


class Erratic(CustomTD):
    """Calls off some rounds, and in the others each agent sends entries of its own choice."""

    def is_sent(self, kept, step):
        return self.random(step, shared=True)[0, 0] < 0.7 and self.random(step) < 0.6


LINEAR = {name: kind for name, kind in CRITICS.items() if name != "neural"} | {"custom": Erratic}


def mine(network, given, view="shared", copies=0):
    """This rank's columns of the arguments of `update`."""
    columns, axis = list(network.local_agents), 1 + copies
    return [a.take(columns, axis) if view == "own" or k == 1 else a for k, a in enumerate(given)]


def assert_same(spread, whole):
    rows = list(spread.network.local_agents)
    assert_allclose(spread.weights, whole.weights[rows], rtol=0, atol=1e-10)
    assert spread.traffic == whole.traffic
    return np.abs(spread.weights - whole.weights[rows]).max()


def matches(name, network, view="shared", **settings):
    n, copies = network.n_agents, settings.get("n_copies")
    given, _ = random_samples(np.random.default_rng(0), 45, n, 3, view, copies)
    settings |= {"view": view} | ({} if name == "lstd" or view == "shared" else {"step_size": 0.05})
    whole, spread = (LINEAR[name](each, 3, **settings) for each in (network, network.over(COMM)))
    local = mine(spread.network, given, view, bool(copies))
    whole.update(*given)
    spread.update(*(a[:7] for a in local))
    spread.update(*(a[7:] for a in local))
    worst = 0 if name == "lstd" else assert_same(spread, whole)
    whole.agree()
    spread.agree()
    return max(worst, assert_same(spread, whole)), whole, spread, given, local


def learners():
    worst = 0
    for network in (Network.ring(4), Network.erdos_renyi(22)):
        for name in LINEAR:
            worst = max(worst, matches(name, network)[0])
    for name in ("lstd", "tracking"):
        start = np.arange(66.0).reshape(22, 3)
        failing = network.unreliable(link_failure=0.3)
        matches(name, failing, "own", n_copies=2, lam=0.5, initial_weights=start)
    _, whole, spread, given, local = matches("local", network, average_reward=True)
    expected = whole.advantages(*given, share=True)[0][:, list(spread.network.local_agents)]
    assert_allclose(spread.advantages(*local, share=True)[0], expected, atol=1e-10)
    print(f"largest difference {worst:.1e}")


def agreements():
    """Each protocol, and on a tree to the last bit."""
    grid, one_way = Network.grid(12, 3), Network(nx.cycle_graph(9, nx.DiGraph))
    faults = {"message_loss": 0.2, "delay": 2, "crashes": {5: 3}}
    for network in (grid, one_way, one_way.masked(), grid.unreliable(**faults).masked()):
        _, whole, spread, _, _ = matches("lstd", network, "own")
        assert np.array_equal(spread.weights, whole.weights[list(spread.network.local_agents)])
    matches("lstd", Network.ring(12).unreliable(message_loss=0.02))
    matches("lstd", Network.complete(12).gossip().unreliable(message_loss=0.1))
    cut = ConsensusLSTD(Network.path(8).unreliable(crashes={3: 1}).over(COMM), 1, allow_bias=True)
    with pytest.raises(ValueError, match="2 parts"):
        cut.agree(1e-9)


def checkpoints():
    graph = nx.cycle_graph(10, nx.DiGraph)
    graph.add_edges_from([(3, 0), (6, 0)])
    network, folder = Network(graph).unreliable(message_loss=0.3), Path(sys.argv[1])
    for name, settings in {"push-sum": {"average_from": 3}, "lstd": {}}.items():
        _, whole, spread, given, local = matches(name, network, "own", lam=0.5, **settings)
        spread.save(folder / "spread")
        whole.save(folder / f"whole{COMM.rank}")
        gathered, scattered = load(folder / "spread"), load(folder / f"whole{COMM.rank}", comm=COMM)
        for critic, samples in ((whole, given), (gathered, given), (scattered, local)):
            critic.update(*samples)
            critic.agree()
        assert_same(scattered, whole)
        assert_same(scattered, gathered)
    with pytest.raises(OSError, match="No such file"):
        spread.save(folder / "missing" / "spread")


def offsets():
    network, path = Network.ring(8), Path(sys.argv[1], "offset")
    features = np.random.default_rng(0).normal([1, 1e7], [0, 1], (50, 8, 2))
    rewards = features[..., 1] - 1e7
    spread = ConsensusLSTD(network.over(COMM), 2, gamma=0, view="own")
    local = mine(spread.network, [features, rewards, features], "own")
    spread.update(*local)
    spread.save(path)
    spread = load(path, comm=COMM)
    spread.agree()
    assert_allclose(spread.value(local[0]), local[1], atol=1e-6)


def only_neighbours_hear():
    network = Network(nx.path_graph(8), comm=COMM)
    assert network.local_agents == (2 * COMM.rank, 2 * COMM.rank + 1)
    expected = {0: {1: [1]}, 1: {0: [0], 2: [1]}, 2: {1: [0], 3: [1]}, 3: {2: [0]}}
    rows_to = placement_of(network)._rows_to
    assert {rank: rows.tolist() for rank, rows in rows_to.items()} == expected[COMM.rank]


def stages():
    """Each rank keeps the state of its links, and a file has all of it."""
    folder, graph = Path(sys.argv[1]), Network.k_regular(10, 6)
    one_way = Network(nx.cycle_graph(9, nx.DiGraph))
    cases = [
        ("tracking", graph.unreliable(delay=2, asleep=0.2).compressed(4, keep=2)),
        ("local", one_way.compressed(4)),
        ("push-sum", one_way.unreliable(delay=2, message_loss=0.3)),
        ("push-sum", one_way.unreliable(link_failure=0.3).compressed(3)),
        ("custom", graph.unreliable(delay=2, crashes={4: 9})),
        ("consensus", graph.attacked([0, 5], "noise").robust(2).compressed(8)),
        ("lstd", graph.attacked([3]).robust().unreliable(crashes={4: 9})),
    ]
    for name, network in cases:
        _, whole, spread, given, local = matches(name, network, "own")
        spread.update(*local)
        whole.update(*given)
        spread.save(folder / "stages")
        gathered, scattered = load(folder / "stages"), load(folder / "stages", comm=COMM)
        for critic, samples in ((whole, given), (gathered, given), (scattered, local)):
            critic.update(*samples)
            critic.agree()
        assert_same(scattered, whole)
        assert_same(scattered, gathered)
        assert scattered.faulty.tolist() == whole.faulty[list(spread.network.local_agents)].tolist()
    matches("consensus", graph.attacked([0], lambda message: message + 1).robust())


def errors():
    network, is_odd_one = Network.ring(8).over(COMM), COMM.rank == 2
    given, _ = random_samples(np.random.default_rng(0), 50, 8, 3, "own")
    phi, rewards, after, *_ = mine(network, given, "own")
    critic = ConsensusTD(network, 3, view="own", step_size=0.1)
    critic.update(phi, rewards, after)
    before = critic.weights, critic.traffic
    faults = [
        ((phi, rewards * np.nan, after), ValueError, r"rewards\[0, 0\] is nan"),
        ((phi, given[1], after), ValueError, "but this rank has 2 agents"),
        ((phi[:9], rewards[:9], after[:9]), ValueError, "differ in their numbers of steps"),
        ((phi * 1e3, rewards, after), DivergenceError, "blew up at time step 50"),
    ]
    for arguments, error, message in faults:
        with pytest.raises(error, match=message):
            critic.update(*(arguments if is_odd_one else (phi, rewards, after)))
    with pytest.raises(ValueError, match="differ in their calls"):
        critic.agree() if is_odd_one else critic.update(phi, rewards, after)
    assert np.array_equal(critic.weights, before[0])
    assert critic.traffic == before[1]

    for kind, bad in product((LocalTD, ConsensusLSTD), (np.nan, np.inf, -1e120)):
        other, spoilt = kind(network, 3), rewards.copy()
        spoilt[33, 1] = bad if is_odd_one else 0
        with pytest.raises(ValueError, match=r"rewards\[33, 1\] is"):
            other.update(given[0][:, 0], spoilt, given[2][:, 0])
        assert not other.weights.any()
    with pytest.raises(ValueError, match="differ in their features"):
        LocalTD(network, 3).update(phi[:, 0], rewards, after[:, 0])
    with pytest.raises(ValueError, match="differ in their settings"):
        replace(critic, step_size=0.1 + is_odd_one).agree()
    with pytest.raises(ValueError, match="differ in their settings"):
        replace(critic, step_size=Harmonic(1 + COMM.rank, 100)).agree()
    with pytest.raises(ValueError, match="differ in their histories"):
        (replace(critic) if is_odd_one else critic).agree()
    with pytest.raises(ValueError, match="differ in their links"):
        Network.erdos_renyi(8, seed=COMM.rank).over(COMM)
    with pytest.raises(ValueError, match="leave comm out"):
        for_agents(network, network.agents)
    with pytest.raises(ValueError, match="4 ranks need an agent each"):
        Network.ring(3).over(COMM)

    class Faulty(CustomTD):
        def learn(self, kept, g, step):
            return (kept[0] + (1 / (step.time - 20) if is_odd_one else 0),)

    with pytest.raises((ZeroDivisionError, RuntimeError), match="division by zero"):
        Faulty(network, 1).update(np.ones((50, 1)), rewards, np.ones((50, 1)))

    # A rank whose agents earn nothing must not take its neighbours' values for a blow-up.
    critic = ConsensusTD(network, 1, gamma=0.5)
    critic.update(np.ones((600, 1)), np.full((600, 2), 4e6 * is_odd_one), np.ones((600, 1)))
    critic.agree()
    assert_allclose(critic.weights, 2e6)


def one_rank_leaves(how):
    """While the others wait for it."""
    critic = LocalTD(Network.ring(4).over(COMM), 1)
    if COMM.rank != 1:
        critic.agree()
    elif how == "by an error":
        raise KeyError("the user's own mistake")


def one_rank_leaves_several_communicators(how):
    """The other is told so on each of them, and on one that is new to marlpe."""
    *comms, unused = (COMM.Dup() for _ in range(4))
    critics = [LocalTD(Network.ring(4).over(comm), 1) for comm in comms]
    if COMM.rank == 1:
        if how == "after finalizing":
            MPI.Finalize()
        return
    comms[2].Free()
    for call in (critics[0].agree, critics[1].agree, lambda: Network.ring(4).over(unused)):
        with pytest.raises(RuntimeError, match="rank 1 has ended"):
            call()
    print("all checks passed")


if len(sys.argv) > 3:
    one_rank_leaves_several_communicators(sys.argv[2])
elif len(sys.argv) > 2:
    one_rank_leaves(sys.argv[2])
else:
    learners()
    agreements()
    checkpoints()
    offsets()
    only_neighbours_hear()
    stages()
    errors()
    print("all checks passed")
