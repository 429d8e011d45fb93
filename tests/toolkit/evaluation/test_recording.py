"""The table's seeds, and `record`, which plays their episodes again."""

import math
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence
from toys import Counter, PaidForAction, ShortOrLong, coin

from marlpe import BatchPolicy, FeatureStream, TabularPolicy, evaluate, record
from marlpe.envs import Navigation, TabularMDP
from marlpe.experience.setup import open_setup


def grey(level):
    return np.full((4, 6, 3), level % 256, np.uint8)


class Drawn(PaidForAction):
    """Its picture shows the time."""

    def render(self):
        return grey(self.time)


class DrawnCounter(Counter):
    render_mode = "rgb_array"

    def render(self):
        return grey(int(self.count[0]))


class DrawnTable(TabularMDP):
    def __init__(self):
        rng = np.random.default_rng(0)
        transitions = rng.dirichlet(np.ones(4), (4, 2, 2))
        super().__init__(transitions, rng.random((4, 2, 2)), terminal=[3], reward_noise=0.5)

    def render(self):
        return grey(int(self.state()))


def batch_coin(observations):
    return np.random.randint(5, size=observations.shape[:-1])  # noqa: NPY002


def frames(path):
    with Image.open(path) as gif:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def levels(path):
    return [int(frame[0, 0, 0]) for frame in frames(path)]


def table_of(env, policy, episodes, **settings):
    constant = lambda states: np.ones((len(states), 1))  # noqa: E731
    return evaluate(env, policy, episodes=episodes, features=constant, **settings).table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episode.gif"


def assert_replays(env, policy, path, episodes=7, **settings):
    table = table_of(env, policy, episodes, seed=5, **settings)
    for row in (0, episodes - 1):
        episode = record(env, policy, path, seed=table["seed"][row], **settings)
        assert episode == (pytest.approx(table["return"][row]), table["length"][row])
    assert len(set(table["return"])) > 1


@pytest.mark.parametrize(
    ("env", "policy", "settings"),
    [
        (Drawn(), "random", {}),
        (Drawn(), coin, {"horizon": 8}),
        (Drawn(), lambda seen: random.randrange(3), {"continuing": True, "gamma": 0.5}),
        (Drawn(), {"a": coin, "b": "random"}, {"teams": {"a": ["agent_0"], "b": ["agent_1"]}}),
        (DrawnTable(), "random", {}),
        (DrawnTable(), TabularPolicy(np.tile([0.2, 0.8], (4, 2, 1))), {"horizon": 2}),
        ("marlpe/navigation", "random", {"env_kwargs": {"max_cycles": 2}, "horizon": 4}),
        ("marlpe/navigation", "random", {"env_kwargs": {"continuous_actions": True}, "horizon": 3}),
        ("marlpe/navigation", BatchPolicy(batch_coin), {"horizon": 4, "episodes": 300}),
        ("mpe/simple_tag", "random", {"horizon": 3}),
    ],
)
def test_a_seed_from_the_table_gives_that_very_episode(env, policy, settings, path):
    assert_replays(env, policy, path, **settings)


def test_a_policy_replays_whose_generator_has_been_used_since(path):
    rng = np.random.default_rng(1)
    policy = lambda seen: rng.integers(3)  # noqa: E731
    table = table_of(Drawn(), policy, 1)
    rng.random()
    episode = record(Drawn(), policy, path, seed=table["seed"][0])
    assert episode.episode_return == pytest.approx(table["return"][0])


def test_a_policy_replays_that_draws_from_its_own_generator_and_from_a_space(path):
    env = Drawn()
    rng = np.random.default_rng(1)
    assert_replays(env, lambda seen: min(rng.integers(3), env.choices.sample()), path)
    assert rng.random() == np.random.default_rng(1).random()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_copy_of_a_vector_environment_replays_and_no_frame_is_of_its_next_episode(mode, path):
    class Lasting(DrawnCounter):
        def step(self, action):
            self.last = self.count[0] + 1 if action and self.count[0] > 1 else 99
            return super().step(action)

    env = SyncVectorEnv([Lasting] * 3, autoreset_mode=mode)
    table = table_of(env, coin, 6)
    assert len(set(table["length"])) > 1
    for seed, length in zip(table["seed"], table["length"], strict=True):
        assert record(env, coin, path, seed=seed).length == length
        assert levels(path) == list(range(length + (mode == "NextStep")))


@pytest.mark.parametrize("make", [ShortOrLong, lambda: SyncVectorEnv([ShortOrLong] * 3)])
def test_the_seed_is_the_one_that_reset_was_given(make):
    table = table_of(make(), "random", 20)
    env = ShortOrLong()
    for seed, length in zip(table["seed"].tolist(), table["length"], strict=True):
        env.reset(seed=seed)
        assert env.last == length


def test_a_compiled_tabular_episode_is_the_one_after_that_reset():
    env = DrawnTable()
    table = table_of(env, TabularPolicy(np.tile([0.0, 1.0], (4, 2, 1))), 400)
    returns = []
    for seed in table["seed"].tolist():
        env.reset(seed=seed)
        returns.append(0.0)
        while env.agents:
            returns[-1] += np.mean(list(env.step(dict.fromkeys(env.agents, 1))[1].values()))
    assert_allclose(table["return"], returns)


def test_compiled_and_stepped_policies_share_their_seeds_whatever_the_budget():
    resting = BatchPolicy(lambda seen: np.zeros(seen.shape[:-1], int))
    compiled, stepped = (table_of(Navigation(), each, 5) for each in (resting, lambda seen: 0))
    assert_array_equal(compiled["seed"], stepped["seed"])
    assert_allclose(compiled["return"], stepped["return"])
    few, many = (table_of(Navigation(), BatchPolicy(batch_coin), n) for n in (30, 400))
    assert_array_equal(few["return"], many["return"][:30])


def test_a_log_has_no_seeds_and_cannot_be_recorded(path):
    log = FeatureStream(Drawn()).take(20)
    assert "seed" not in evaluate(log).table
    with pytest.raises(ValueError, match="a log holds nothing to draw"):
        record(log, "random", path)


def test_compiled_copies_are_drawn_as_the_environment_draws_itself(path):
    record("marlpe/navigation", lambda seen: 2, path, seed=1000, horizon=3)
    stepped = frames(path)
    pushing = BatchPolicy(lambda seen: np.full(seen.shape[:-1], 2))
    record("marlpe/navigation", pushing, path, seed=1000, horizon=3)
    assert_array_equal(frames(path), stepped)


def test_the_frames_show_every_step_at_the_rate_asked_for(path):
    record(Drawn(), "random", path, fps=4)
    assert levels(path) == [0, 1, 2, 3, 4, 5]
    with Image.open(path) as gif:
        assert (gif.size, gif.info["duration"], gif.info["loop"]) == ((600, 400), 250, 0)


def test_a_long_episode_has_evenly_spaced_frames_and_its_last(path, monkeypatch):
    monkeypatch.setattr("marlpe.reports.gif._MOST_FRAMES", 6)
    assert record(Drawn(max_cycles=203), "random", path).length == 203
    assert levels(path) == [0, 41, 82, 123, 164, 203]


def test_an_episode_that_never_ends_is_cut_as_in_the_table(path, monkeypatch):
    monkeypatch.setattr("marlpe.experience.setup._PATIENCE", 300)
    monkeypatch.setattr("marlpe.reports.gif._MOST_FRAMES", 3)
    episode = record(Drawn(max_cycles=None), "random", path, gamma=0.5)
    assert math.isnan(episode.episode_return)
    assert episode.length == table_of(Drawn(max_cycles=None), "random", 1, gamma=0.5)["length"][0]


def test_drawing_with_the_episodes_random_numbers_does_not_change_it(path):
    class Sparkling(Drawn):
        def render(self):
            return grey(self.rng.integers(99) + coin(None))

    assert_replays(Sparkling(), coin, path)


def test_an_episode_that_its_seed_does_not_decide_is_not_passed_off(path, monkeypatch):
    class Growing(Drawn):
        def is_over(self):
            return self.time >= 7**self.resets

    monkeypatch.setattr("marlpe.reports.gif._MOST_FRAMES", 8)
    with pytest.warns(UserWarning, match="two different episodes"):
        assert record(Growing(max_cycles=None), "random", path).length == 49
    assert levels(path) == [0, 8, 16, 24, 32, 40, 48, 49]


def test_a_policy_that_changes_with_use_is_not_passed_off_either(path):
    class Tiring:
        calls = 0

        def predict(self, observation):
            self.calls += 1
            return int(self.calls < 8)

    with pytest.warns(UserWarning, match="two different episodes"):
        record(Drawn(), Tiring(), path)


def test_the_zombies_timer_does_not_carry_over_from_the_episode_before():
    pytest.importorskip("pymunk")
    env = "butterfly/knights_archers_zombies"
    settings = {"gamma": 1, "horizon": 25, "continuing": False, "view": "shared", "seed": 0}
    with open_setup(env, "random", None, **settings) as setup:
        first = setup.task.take(25)
        setup.task.seek(0)
        assert_array_equal(setup.task.take(25).states, first.states)


def test_a_function_gets_the_render_mode_if_it_takes_one_and_its_environment_is_closed(path):
    made = []

    def make(render_mode=None):
        made.append((Drawn(), render_mode))
        return made[-1][0]

    record(make, "random", path, seed=3.0)
    record(lambda: make(), "random", path)
    assert [(env.closed, mode) for env, mode in made] == [(True, "rgb_array"), (True, None)]


def test_the_users_environment_and_generators_are_left_as_found(path):
    env = Navigation(render_mode="rgb_array")
    env.reset(seed=1)
    state, before = env.np_random.bit_generator.state, random.getstate()
    record(env, lambda seen: random.randrange(5), path, horizon=2)
    assert (env.np_random.bit_generator.state, random.getstate()) == (state, before)


def test_an_environment_that_is_told_the_mode_in_each_call_is_drawn(path):
    class Older(Counter):
        def render(self, mode="human"):
            return self.count[0] / 3 * np.ones((2, 2)) if mode == "rgb_array" else True

    record(gymnasium.wrappers.TimeLimit(Older(), 9), "random", path)
    assert levels(path) == [0, 85, 170, 255]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Counter(), "gives None.*render_mode='rgb_array'"),
        (gymnasium.make("CartPole-v1"), "gives None"),
        (gymnasium.make("Taxi-v4", render_mode="ansi"), "its render_mode is 'ansi'"),
        ("marlpe/synthetic", "cannot be recorded"),
    ],
)
def test_an_environment_that_cannot_render_is_refused_before_any_step(env, message, path):
    with pytest.raises(ValueError, match=message):
        record(env, lambda seen: pytest.fail("a step was taken"), path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "episode.mp4"}, "path must name a GIF"),
        ({"path": "no/such/folder.gif"}, "its folder does not exist"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"fps": 0}, "fps must be a number from"),
    ],
)
def test_bad_arguments_are_refused_before_any_reset(arguments, message, path):
    env = Drawn()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        record(env, "random", **{"path": path} | arguments)
    assert env.resets == 0
