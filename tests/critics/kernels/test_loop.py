"""The compiled loop cuts agents, features and time into pieces. No cut may show in the results."""

import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import transcriptions
from driving import feed
from numpy.testing import assert_allclose, assert_equal
from transcriptions import Directions, random_samples

from marlpe.critics import (
    ConsensusLSTD,
    ConsensusTD,
    CustomTD,
    LocalTD,
    Network,
    PushSumTD,
    TrackingTD,
)
from marlpe.critics.catalogue import CRITICS


@pytest.mark.parametrize(
    ("learner", "rule", "options", "n", "d", "view", "n_copies"),
    [
        (LocalTD, transcriptions.local, {"local_steps": 7}, 263, 5, "shared", None),
        (LocalTD, transcriptions.local, {"local_steps": 7}, 11, 270, "shared", None),
        (LocalTD, transcriptions.local, {"local_steps": 3}, 6, 33, "own", None),
        (ConsensusTD, transcriptions.consensus, {}, 27, 83, "shared", 2),
        (TrackingTD, transcriptions.tracking, {"laziness": 0.3}, 18, 45, "shared", None),
    ],
)
def test_many_agents_and_long_vectors_follow_the_rule_however_they_are_cut(
    learner, rule, options, n, d, view, n_copies
):
    rng, graph = np.random.default_rng(0), nx.barabasi_albert_graph(n, 2, seed=0)
    given, full = random_samples(rng, 36, n, d, view, n_copies)
    start, step = rng.normal(size=(n, d)), 0.05 / d
    expected = rule(graph, Directions(full, 0.9, 0.5), list(start), 36, lambda k: step, **options)
    settings = {"gamma": 0.9, "lam": 0.5, "view": view, "n_copies": n_copies} | options
    whole, cut = (
        feed(
            learner(Network(graph), d, step_size=step, initial_weights=start, **settings), given, at
        )
        for at in ([], [1, 2, 7, 20, 21])
    )
    assert_allclose(whole.weights, expected, rtol=0, atol=1e-10)
    assert_equal(cut.state_dict(), whole.state_dict())


def test_so_they_do_on_a_processor_with_the_narrowest_registers():
    script = (
        "from test_loop import *\n"
        "from marlpe.critics.kernels.simd import REGISTER\n"
        "assert REGISTER == 4\n"
        "test_many_agents_and_long_vectors_follow_the_rule_however_they_are_cut(\n"
        "    LocalTD, transcriptions.local, {'local_steps': 3}, 7, 45, 'own', 3\n"
        ")"
    )
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


@pytest.mark.parametrize("name", sorted(CRITICS.keys() - {"neural", "lstd"}))
@pytest.mark.parametrize("step_size", [None, 0.01])
def test_one_bad_step_changes_nothing_whichever_agent_has_it(name, step_size):
    # The last of these agents comes in a later block than the first.
    network = Network.ring(300).unreliable(message_loss=0.2 * (CRITICS[name] is PushSumTD))
    given, _ = random_samples(np.random.default_rng(0), 21, 300, 5, "shared", None)
    disturbed, calm = (CRITICS[name](network, 5, step_size=step_size, lam=0.5) for _ in range(2))
    for phi, rewards, after, *flags in zip(*given, strict=True):
        with pytest.raises(ValueError, match=r"rewards\[0, 299\] is nan"):
            disturbed.update(1000 * phi, np.r_[rewards[:-1], np.nan], after, *flags)
        for critic in (disturbed, calm):
            critic.update(phi, rewards, after, *flags)
    assert_equal(disturbed.state_dict(), calm.state_dict())


@pytest.mark.parametrize("kind", [ConsensusLSTD, ConsensusTD, LocalTD, PushSumTD, CustomTD])
def test_a_critic_is_freed_without_the_garbage_collector(kind):
    critic = kind(Network.path(3), 2)
    critic.update(*random_samples(np.random.default_rng(0), 3, 3, 2, "shared", None)[0])
    critic.agree()
    gc.disable()
    try:
        alive = weakref.ref(critic)
        del critic
        assert alive() is None
    finally:
        gc.enable()


def test_a_compiled_rule_that_gives_too_few_vectors_is_refused():
    class Forgetful(LocalTD):
        scheme = LocalTD.scheme._replace(keeps=("weights", "velocity"), learn=None)

    with pytest.raises(ValueError, match="merge must return 2 vectors, got 1"):
        Forgetful(Network.path(2), 1).update([1], [1, 2], [1])
