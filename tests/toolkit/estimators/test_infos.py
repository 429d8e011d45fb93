"""The keys of `info` that an evaluation keeps for each episode."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal
from toys import Counter, Payer

from marlpe import FeatureStream, Report, Transitions, evaluate

NAN = np.nan


class Telling(Payer):
    """Its infos are `tell(env)`, after a reset and after each step."""

    def __init__(self, tell, **options):
        super().__init__(**options)
        self.tell = tell

    def reset(self, seed=None, options=None):
        observations, _ = super().reset(seed, options)
        self.is_odd = seed % 2 == 1  # as every second episode is
        return observations, self.tell(self)

    def step(self, actions):
        *rest, _ = super().step(actions)
        return *rest, self.tell(self)


class Racing(Counter):
    """Lasts 2 or 3 steps by its seed, and tells other things at a reset than at the end."""

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.last = 2 + (seed or 0) % 2
        return observation, {"laps": -1, "track": f"track_{self.last}"}

    def step(self, action):
        *rest, _ = super().step(action)
        at_end = {"is_success": self.last == 3} if self.count[0] == self.last else {}
        return *rest, {"laps": int(self.count[0]), **at_end}


def both(first, second):
    return {"agent_0": {"k": first}, "agent_1": {"k": second}}


@pytest.mark.parametrize(
    ("tell", "expected"),
    [
        (lambda env: both(env.time, env.time), [5.0, 5.0]),
        (lambda env: both(1, env.time), [3.0, 3.0]),
        (lambda env: both(True, np.bool_(env.is_odd)), [0.5, 1.0]),
        (lambda env: both(np.array([env.is_odd]), None), [False, True]),
        (lambda env: {"agent_1": {"k": np.float32(env.time)}} if env.time < 3 else {}, [2.0, 2.0]),
        (lambda env: {"__common__": {"k": env.is_odd}, "agent_0": {}}, [False, True]),
        (lambda env: {"k": env.time}, [5.0, 5.0]),
        (lambda env: both(True, True) if env.is_odd else {}, [NAN, 1.0]),
        (lambda env: both("red", "red") if env.is_odd and env.time == 0 else {}, ["", "red"]),
        (lambda env: both("won", "lost"), ["won, lost"] * 2),
    ],
)
def test_a_column_holds_each_episodes_last_value(tell, expected):
    column = evaluate(Telling(tell), episodes=4, info="k").table["k"]
    assert_array_equal(column, np.array(expected * 2), strict=True)


def test_an_agent_that_has_left_counts_with_the_last_value_that_it_was_given():
    def tell(env):
        return {agent: {"k": env.time} for agent in env.leaves if env.time <= env.leaves[agent]}

    assert evaluate(Telling(tell, leaves=(2, 5)), episodes=2, info=["k"]).info["k"].mean == 3.5


def test_a_tensor_of_one_number_is_a_number():
    torch = pytest.importorskip("torch")
    tell = lambda env: both(torch.ones(1, requires_grad=True), torch.tensor(2))  # noqa: E731
    assert evaluate(Telling(tell), episodes=2, info=["k"]).info["k"].mean == 1.5


def vector(mode):
    return SyncVectorEnv([Racing] * 3, autoreset_mode=mode)


def stable_baselines():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    return vec_env.DummyVecEnv([Racing] * 3)


@pytest.mark.parametrize(
    "make",
    [
        Racing,
        lambda: vector("NextStep"),
        lambda: vector("SameStep"),
        lambda: vector("Disabled"),
        lambda: gymnasium.wrappers.vector.DictInfoToList(vector("SameStep")),
        stable_baselines,
    ],
)
def test_no_value_comes_from_another_episode_or_copy(make):
    report = evaluate(make(), episodes=6, info=["laps", "track"])
    assert report.settings["info"] == ["laps", "track", "is_success"]
    assert report.table["laps"].tolist() == [2, 3] * 3
    assert report.table["track"].tolist() == ["track_2", "track_3"] * 3
    assert_array_equal(report.table["is_success"], np.array([False, True] * 3), strict=True)


def test_workers_and_files_keep_the_columns(tmp_path):
    class Sometimes(Payer):
        def reset(self, seed=None, options=None):
            observations, _ = super().reset(seed, options)
            return observations, {"k": self.rng.random()} if seed % 2 else {}

    alone, spread = (evaluate(Sometimes(), episodes=700, info="k", workers=n) for n in (1, 2))
    assert spread.warnings == alone.warnings
    assert "info['k'] came in 350 of 700 episodes, and its mean is over those" in alone.warnings[0]
    spread.save(tmp_path / "report.npz")
    loaded = Report.load(tmp_path / "report.npz")
    assert_array_equal(loaded.table["k"], alone.table["k"])
    assert loaded.info["k"].mean == pytest.approx(np.nanmean(alone.table["k"]))


def test_a_key_that_is_named_as_a_column_of_ours_gets_a_prefix():
    report = evaluate(Telling(lambda env: {"length": 7}), episodes=2, info="length")
    assert (report.table["length"][0], report.table["info_length"][0]) == (5, 7)


def test_a_key_that_never_comes_is_refused_with_those_that_did():
    tell = lambda env: {"agent_0": {"battle_won": True} if env.is_odd else {"dead": [1, 2]}}  # noqa: E731
    message = "'batle_won' is not in the info of 4 episodes, which has 'battle_won', 'dead'. Did"
    with pytest.raises(ValueError, match=message):
        evaluate(Telling(tell), episodes=4, info=["batle_won"])
    with pytest.raises(ValueError, match=r"of \d{2,3} episodes.*Did you mean 'battle_won'"):
        evaluate(Telling(tell), episodes=5000, info=["batle_won"])
    with pytest.raises(ValueError, match="never had a value in 2 episodes"):
        evaluate(Telling(lambda env: both(None, NAN)), episodes=2, info="k")


def test_a_compiled_task_refuses_any_key_at_once():
    with pytest.raises(ValueError, match="'won' is not in the info of Navigation, which is empty"):
        evaluate("marlpe/navigation", info="won", episodes=10**8)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda env: ([1, 2], 1), "is \\[1, 2\\], but only a number, a flag or text"),
        (lambda env: ({"r": 1}, 1), "only a number, a flag or text"),
        (lambda env: ("a", 1), "both text, 'a', and a number"),
        (lambda env: ("a", "a") if env.is_odd else (1, 1), "both text, 'a', and a number"),
    ],
)
def test_other_values_are_refused_unless_the_key_was_not_asked_for(value, message):
    def tell(env):
        first, second = value(env)
        return {"agent_0": {"is_success": first}, "agent_1": {"is_success": second}}

    with pytest.raises(ValueError, match=message):
        evaluate(Telling(tell), episodes=2, info="is_success")
    column = evaluate(Telling(tell), episodes=2).table.get("is_success", np.ones(2))
    assert column.tolist() == [1, 1]


def test_keys_must_be_text():
    with pytest.raises(ValueError, match="info must list keys as text"):
        evaluate(Racing(), info=True)


@pytest.mark.parametrize("make", [Racing, lambda: vector("SameStep")])
def test_a_stream_keeps_each_steps_values_and_its_saved_log_gives_the_last(make, tmp_path):
    keys = ["laps", "track", "is_success"]
    stream = FeatureStream(make(), info=keys)
    log = stream.take(30)
    assert_array_equal(log.info["laps"], log.times + 1)
    assert_array_equal(log.info["track"] != "", log.times == 0)
    assert_array_equal(np.isnan(log.info["is_success"]), ~log.terminated)
    assert {stream.take(n).info["track"].dtype.kind for n in (0, 1, 1, 1)} == {"U"}

    log[1:].save(tmp_path / "log.npz")
    table = evaluate(Transitions.load(tmp_path / "log.npz"), info=keys[:2]).table
    assert_array_equal(table["laps"], table["length"])
    assert_array_equal(table["is_success"], table["length"] == 3)
    assert table["track"].tolist() == [f"track_{length}" for length in table["length"]]


def own_log(info):
    """Two episodes of three steps."""
    ones = np.ones((6, 1))
    return Transitions(ones, ones, ones, np.arange(6) % 3 == 2, np.zeros(6), info=info)


def test_a_log_of_the_users_own_gives_the_last_value_within_the_horizon():
    names = np.array(["a", None, "b", None, None, None], object)
    log = own_log({"k": [1, 2, 3, 4, None, 6], "name": names, "is_success": np.arange(6) > 3})
    whole, cut = (evaluate(log, info=["k", "name"], horizon=n).table for n in (None, 2))
    assert (whole["k"].tolist(), cut["k"].tolist()) == ([3, 6], [2, 4])
    assert (whole["name"].tolist(), cut["name"].tolist()) == (["b", ""], ["a", ""])
    assert_array_equal(whole["is_success"], np.array([False, True]), strict=True)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (None, "'won' is not in the info of the log, which is empty"),
        ({"win": np.ones(6)}, "which has 'win'. Did you mean 'win'"),
        ({"won": np.full(6, NAN)}, "never had a value in the log"),
        ({"won": np.ones(2)}, "has shape \\(2,\\): expected \\(6,\\)"),
        ([{"won": 1}] * 6, "must be a dict of \\(T,\\) arrays"),
    ],
)
def test_a_log_without_the_key_is_refused(info, message):
    with pytest.raises(ValueError, match=message):
        evaluate(own_log(info), info="won")
