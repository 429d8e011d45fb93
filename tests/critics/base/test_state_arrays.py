import copy
import enum
import io
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

from marlpe.critics import ConsensusLSTD, Network
from marlpe.critics.catalogue import CRITICS


def samples(seed):
    rng = np.random.default_rng(seed)
    features, next_features = rng.normal(size=(2, 30, 3))
    return features, rng.normal(size=(30, 5)), next_features


def through_torch(checkpoint):
    torch, file = pytest.importorskip("torch"), io.BytesIO()
    torch.save(checkpoint, file)
    assert b"marlpe" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", CRITICS)
def test_every_critic_goes_on_from_a_plain_torch_load(name):
    pytest.importorskip("torch")
    settings = {"rollout": 25} if name == "neural" else {}
    critic = CRITICS[name](Network.ring(5), 3, **settings)
    critic.update(*samples(0))
    state = critic.state_dict()
    loaded = through_torch({"epoch": 1, "critic": state})["critic"]
    twin = CRITICS[name](Network.ring(5), 3, **settings)
    twin.load_state_dict(loaded)
    for each in (critic, twin):
        each.update(*samples(1))
    assert_equal(twin.state_dict(), critic.state_dict())


def test_a_state_may_be_copied_and_merged_and_have_labels_of_any_type():
    seats = enum.IntEnum("Seat", "north")
    labels = [np.int64(7), np.str_("a"), seats.north, ("b", np.float32(2)), frozenset()]
    critic, twin = (ConsensusLSTD(Network.ring(labels), 3, view=np.str_("shared")) for _ in "ab")
    features, rewards, next_features = samples(0)
    critic.update(1e9 + features, rewards, 1e9 + next_features)
    loaded = through_torch({**copy.deepcopy(critic.state_dict()), "epoch": 1})
    assert loaded["agents"] == [7, "a", 1, ("b", 2.0), "frozenset()"]
    assert "origin" in loaded
    twin.load_state_dict(loaded)
    assert_equal(twin.state_dict(), critic.state_dict())


def test_elsewhere_its_arrays_are_plain(monkeypatch):
    state = ConsensusLSTD(Network.ring(5), 3).state_dict()
    weights = state["weights"]
    assert type(pickle.loads(pickle.dumps(state))["weights"]) is np.ndarray
    assert type(2 * weights) is np.ndarray
    assert type(weights.sum()) is np.float64
    assert repr(weights[0]) == "array([0., 0., 0.])"
    monkeypatch.setitem(sys.modules, "torch", None)
    assert type(pickle.loads(pickle.dumps(weights, protocol=2))) is np.ndarray
