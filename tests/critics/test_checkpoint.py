import copy
import pickle
import subprocess
import sys

import joblib
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from transcriptions import random_samples

from marlpe._core import storage
from marlpe.critics import BatchTD, ConsensusLSTD, Harmonic, LocalTD, Network, load
from marlpe.critics.base.saving import to_tree
from marlpe.critics.catalogue import CRITICS

GIVEN, _ = random_samples(np.random.default_rng(0), 33, 6, 3)


@pytest.mark.parametrize("name", CRITICS)
def test_copies_go_on_exactly_like_the_original(name, tmp_path):
    options = {"ridge": np.arange(3.0)} if name == "lstd" else {"step_size": Harmonic(1, 10)}
    if name == "neural":
        pytest.importorskip("torch")
        options["rollout"] = 7
    network = Network(nx.grid_2d_graph(2, 3))
    critic = CRITICS[name](network, np.int64(3), gamma=np.float32(0.9), lam=0.5, **options)
    critic.update(*GIVEN)
    critic.save(tmp_path / "critic")
    twins = [load(tmp_path / "critic"), copy.deepcopy(critic), pickle.loads(pickle.dumps(critic))]
    for each in (critic, *twins):
        each.update(*GIVEN)
        each.agree()
    for twin in twins:
        assert type(twin) is type(critic)
        assert twin.network.agents == network.agents
        assert twin.network.traffic == network.traffic
        assert_equal(twin.state_dict(), critic.state_dict())


def test_a_users_schedule_is_passed_again(tmp_path):
    def schedule(k):
        return 1 / (k + 10)

    LocalTD(Network.ring(6), 3, step_size=schedule).save(path := tmp_path / "critic.npz")
    with pytest.raises(ValueError, match="pass it again, as step_size="):
        load(path)
    assert load(path, step_size=schedule).step_size is schedule
    with pytest.raises(ValueError, match="no function of yours as eta"):
        load(path, step_size=schedule, eta=1)


def test_later_changes_to_the_callers_arrays_reach_neither_critic_nor_file(tmp_path):
    ridge = np.ones(3)
    critic = ConsensusLSTD(Network.ring(6), 3, ridge=ridge)
    ridge[:] = -1
    critic.save(tmp_path / "critic")
    assert_equal(load(tmp_path / "critic").ridge, np.ones(3))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (LocalTD(Network.ring(6), 3), "critic 'LocalTD'"),
        (BatchTD(Network.ring(5), 3), r"shape \(5, 3\): expected \(6, 3\)"),
        (BatchTD(Network.ring(6), 3, gamma=0.5), "gamma 0.5"),
        (BatchTD(Network.ring(6), 3, batch_size=2), "batch_size 2"),
    ],
)
def test_the_state_of_another_critic_is_refused(other, message):
    critic = BatchTD(Network.ring(6), 3)
    critic.update(*GIVEN)
    before = critic.state_dict()
    with pytest.raises(ValueError, match=message):
        critic.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="traces"):
        critic.load_state_dict(before | {"weights": np.ones((6, 3)), "traces": [[[np.nan] * 3]]})
    assert_equal(critic.state_dict(), before)


def test_a_state_loaded_under_another_ridge_is_solved_again():
    plain, ridged, loaded = (ConsensusLSTD(Network.ring(6), 3, ridge=ridge) for ridge in (0, 1, 1))
    for critic in (plain, ridged):
        critic.update(*GIVEN)
        critic.agree()
    loaded.load_state_dict(plain.state_dict())
    loaded.agree()
    assert_equal(loaded.weights, ridged.weights)


def test_a_state_with_its_agents_in_another_order_is_refused():
    state = LocalTD(Network.path(["a", "b"]), 1).state_dict()
    with pytest.raises(ValueError, match="in the order"):
        LocalTD(Network.path(["b", "a"]), 1).load_state_dict(state)
    with pytest.raises(ValueError, match="in the order"):
        LocalTD(Network.path(["B", "A"]), 1).load_state_dict(state)


def test_a_warm_start_through_the_state_is_no_blow_up():
    critic = LocalTD(Network.ring(4), 1, gamma=0.9, step_size=0.1)
    critic.load_state_dict(critic.state_dict() | {"weights": np.ones((4, 1))})
    critic.update([1], [0] * 4, [1])
    np.testing.assert_allclose(critic.weights, 0.99)


def test_a_pickled_critic_goes_on_in_another_process(tmp_path):
    critic = LocalTD(Network.ring(3), 1, gamma=0, step_size=0.5, local_steps=1)
    critic.update([1], [3, 0, 0], [1])
    (tmp_path / "critic").write_bytes(pickle.dumps(critic))
    script = "import pickle; c = pickle.load(open('critic', 'rb')); c.update([1], [3, 0, 0], [1])"
    command = [sys.executable, "-c", script + "; print(c.weights.mean())"]
    assert float(subprocess.check_output(command, cwd=tmp_path)) == pytest.approx(0.75)


@pytest.mark.parametrize("name", ["local", "lstd"])
def test_mapped_and_shallow_copies_have_arrays_of_their_own(name, tmp_path):
    critic = CRITICS[name](Network.ring(3), 1, gamma=0)
    sample = np.ones(1), np.full(3, 2.0), np.ones(1)
    critic.update(*sample)
    before = critic.state_dict()
    joblib.dump(critic, tmp_path / "critic")
    for other in (joblib.load(tmp_path / "critic", mmap_mode="r"), copy.copy(critic)):
        other.update(*sample)
        other.agree()
        assert_allclose(other.weights, 2 if name == "lstd" else 2 * (1 - 0.9**2))
    np.testing.assert_equal(critic.state_dict(), before)


def test_a_state_is_refused_with_another_forget():
    kind = CRITICS["lstd"]
    with pytest.raises(ValueError, match="forget 0.9"):
        kind(Network.ring(3), 1).load_state_dict(kind(Network.ring(3), 1, forget=0.9).state_dict())


@pytest.mark.parametrize("damage", [1, "x"])
def test_a_damaged_array_is_named(damage, tmp_path):
    tree = to_tree(LocalTD(Network.ring(4), 3))
    tree["state"]["weights"] = damage
    storage.write(tmp_path / "critic", "critic", tree)
    with pytest.raises(ValueError, match=r"state\['weights'\]"):
        load(tmp_path / "critic")
