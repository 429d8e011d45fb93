"""The default features, on tasks whose return is an exact function of the state."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose

from marlpe import FeatureStream, Report, evaluate
from marlpe.evaluation.findings import Evaluation
from marlpe.wrappers.features import default


@pytest.fixture(autouse=True)
def _no_control_variates(monkeypatch):
    """With a thousand features they take seconds, and no test here reads them."""
    monkeypatch.setattr(Evaluation, "find_luck", lambda *_, **__: None)


@pytest.fixture
def little_room(monkeypatch):
    """Fewer of a large state's numbers are kept, so that least squares is quick."""
    monkeypatch.setattr(default, "_MOST_LINEAR", 256)


class Drawn(gymnasium.Env):
    """Each episode shows one state, `draw(rng, episode)`, and pays `pay(state)` at every step."""

    action_space = Discrete(1)

    def __init__(self, space, draw, pay, length=1):
        self.observation_space, self.draw, self.pay = space, draw, pay
        self.max_cycles, self.episode = length, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, self.draw(self.np_random, self.episode)
        self.episode += 1
        return self.state, {}

    def step(self, action):
        self.time += 1
        return self.state, self.pay(self.state), False, self.time >= self.max_cycles, {}


def numbers(size, unit=1.0, offset=0.0, length=1, still_until=0, curve=np.positive):
    """The last of some normal numbers is paid. It is 0 in the episodes before `still_until`."""

    def draw(rng, episode):
        state = rng.normal(size=size)
        state[-1] *= episode >= still_until
        return unit * state + offset

    space = Box(-np.inf, np.inf, (size,), np.float64)
    return Drawn(space, draw, lambda state: curve((state[-1] - offset) / unit), length)


def scored_at_the_end(env):
    """Only the last step is paid."""
    pay = env.pay
    env.pay = lambda state: pay(state) * (env.time == env.max_cycles)
    return env


def table(space, states):
    """Each of these states has a reward that says nothing of the others'."""
    rewards = dict(zip(map(str, states), np.random.default_rng(0).normal(size=999), strict=False))

    def draw(rng, episode):
        return states[rng.integers(len(states))]

    return Drawn(space, draw, lambda state: rewards[str(state)])


GRID = list(np.ndindex(20, 15))
FAR_APART = [1024 * k for k in range(100)]
TASKS = {
    "129 numbers": (numbers(129), 300),
    "1,000 numbers and 100 episodes": (numbers(1000, length=2), 100),
    "long episodes in a tiny unit": (numbers(1, 1e-9, length=500, curve=np.abs), 25),
    "an offset": (numbers(3, offset=1.7e9, curve=np.abs), 600),
    "late and tiny": (numbers(3, 1e-9, still_until=510), 1200),
    "late and huge": (numbers(3, 1e9, still_until=510), 1200),
    "late among 200": (numbers(200, 1e-9, still_until=510), 2000),
    "a final score": (scored_at_the_end(numbers(3, length=25)), 300),
    "a final score among 200": (scored_at_the_end(numbers(200, length=5)), 600),
    "Discrete(1025)": (table(Discrete(1025), [0, 1024]), 50),
    "Discrete(1e9)": (table(Discrete(10**9), FAR_APART), 1000),
    "MultiDiscrete": (table(MultiDiscrete([20, 15]), list(np.array(GRID))), 3000),
    "Tuple": (table(Tuple([Discrete(20), Discrete(15)]), GRID), 3000),
}


@pytest.mark.parametrize("name", TASKS)
def test_the_default_critic_explains_the_return(name):
    env, episodes = TASKS[name]
    assert evaluate(env, episodes=episodes).explained_variance > 0.9


def test_a_state_with_too_many_numbers_keeps_those_that_matter(little_room):
    assert evaluate(numbers(5000, length=2), episodes=100).explained_variance > 0.9


def test_the_own_view_keeps_single_numbers_too():
    assert evaluate(numbers(200), episodes=200, view="own").explained_variance > 0.9


def test_the_choice_of_numbers_does_not_see_the_held_out_rewards(little_room):
    """Noise could be explained only by numbers that were chosen for matching it."""
    rng = np.random.default_rng(0)
    env = numbers(3000, length=2)
    env.pay = lambda state: rng.normal()
    assert evaluate(env, episodes=100).explained_variance < 0.05


def test_numbers_that_outnumber_the_episodes_fit_little_noise():
    """Groups of numbers are copies, as where a state joins the observations of several agents."""
    rng = np.random.default_rng(0)
    env = numbers(1000)
    env.draw = lambda rng, episode: np.outer(rng.normal(size=100), [1, -1] * 5).ravel()
    env.pay = lambda state: rng.normal()
    assert evaluate(env, episodes=200).explained_variance > -0.6


@pytest.mark.parametrize("name", ["129 numbers", "Discrete(1e9)"])
def test_the_features_survive_a_file_and_a_second_fitting(name, tmp_path):
    env, _ = TASKS[name]
    report = evaluate(env, episodes=30)
    state, _ = env.reset(seed=1)
    report.save(tmp_path / "report.npz")
    assert_allclose(Report.load(tmp_path / "report.npz").predict(state), report.predict(state))
    again = FeatureStream(env, features=report.features, seed=2).features
    assert_allclose(again(state), report.features(state))
