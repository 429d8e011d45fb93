"""Copies must play the episodes that a single environment does, or not be used."""

import itertools
import random
from collections import deque
from functools import partial

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import Counter, PaidForAction, Payer, ShortOrLong

from marlpe import BatchPolicy, compare, evaluate, record
from marlpe.experience import environments
from marlpe.wrappers.environments import parallel_copies

run = partial(evaluate, critic=None)

FIRST_ACTION = BatchPolicy(lambda seen: np.zeros(seen.shape[:-1], int))
BY_SIGN = BatchPolicy(lambda seen: (seen[..., 0] > 0).astype(int))
DICE = BatchPolicy(lambda seen: np.random.randint(3, size=seen.shape[:-1]))  # noqa: NPY002


@pytest.fixture(autouse=True)
def _environments_take_no_time(monkeypatch):
    """Or on a busy machine fewer of them would be made."""
    monkeypatch.setattr(environments, "perf_counter", lambda: 0)


def uneven_dice(seen):
    """How many numbers it draws depends on what each copy sees."""
    rolls = [random.randrange(3) if number > 0 else 0 for number in seen.ravel()]
    return np.reshape(rolls, seen.shape[:-1])


class Drift(PaidForAction):
    """It shows noise, can be drawn, and notes in `log` what is done to it."""

    def __init__(self, log=None, max_cycles=5):
        super().__init__(max_cycles=max_cycles)
        self.note = (log if log is not None else []).append
        self.note("make")

    def observe(self, agent):
        return self.rng.normal(size=1)

    def step(self, actions):
        self.note("step")
        return super().step(actions)

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)

    def close(self):
        self.note("close")


def make_drift(log=None, **settings):
    return lambda: Drift(log, **settings)


def assert_same_episodes(report, expected):
    assert report.table.keys() == expected.table.keys()
    for name, column in expected.table.items():
        assert_array_equal(report.table[name], column, err_msg=name)


def first_legal(seen):
    return seen["action_mask"].argmax(-1)


class Succeeds(ShortOrLong):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": bool(self.last > 1), "count": self.count[0]}


def clipped_cart_pole():
    return gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)


@pytest.mark.parametrize(
    ("env", "policy", "settings"),
    [
        ("mpe/simple_spread", BY_SIGN, {"episodes": 6, "horizon": 28}),
        ("classic/tictactoe", BatchPolicy(first_legal), {"episodes": 5}),
        (clipped_cart_pole, BY_SIGN, {"steps": 700}),
        (Succeeds, FIRST_ACTION, {"episodes": 70, "info": ["count"]}),
        (make_drift(), BY_SIGN, {"episodes": 40, "continuing": True, "gamma": 0.5}),
        (partial(Payer, leaves=(2, 9)), FIRST_ACTION, {"episodes": 40, "view": "own"}),
    ],
)
def test_any_number_of_copies_plays_the_episodes_of_one(env, policy, settings):
    alone, by_default, seven = (run(env, policy, copies=n, **settings) for n in (1, None, 7))
    assert [each.settings["copies"] for each in (alone, by_default, seven)] == [1, 32, 7]
    assert_same_episodes(by_default, alone)
    assert_same_episodes(seven, alone)


@pytest.mark.parametrize("view", ["shared", "own"])
def test_the_critic_learns_the_same_from_copies(view):
    alone, many = (evaluate(Drift, BY_SIGN, episodes=70, view=view, copies=n) for n in (1, None))
    assert many.value == pytest.approx(alone.value, rel=1e-9)


@pytest.mark.parametrize("policy", ["random", BY_SIGN])
def test_compiled_code_plays_the_same_episodes_with_copies(policy):
    usual, five = (run("marlpe/navigation", policy, episodes=12, copies=n) for n in (None, 5))
    assert_same_episodes(five, usual)


def test_one_call_serves_all_copies():
    shapes = []
    policy = BatchPolicy(lambda seen: shapes.append(seen.shape) or BY_SIGN.function(seen))
    run(Drift, policy, episodes=320)
    assert shapes[-50:] == [(32, 2, 1)] * 50
    assert len(shapes) <= 50 + 80  # the rest are the trial's


@pytest.mark.parametrize("budget", [{"episodes": 40}, {"steps": 30}, {"steps": 900}])
def test_short_episodes_are_not_favoured(budget):
    env = ShortOrLong()
    report = run(ShortOrLong, FIRST_ACTION, **budget)
    assert report.settings["copies"] == 32
    lengths = []
    seeds = itertools.count(int(report.table["seed"][0]))
    while len(lengths) < budget.get("episodes", 0) or sum(lengths) < budget.get("steps", 0):
        env.reset(seed=next(seeds))
        lengths.append(env.last)
    assert_array_equal(report.table["return"], lengths)


@pytest.mark.parametrize("budget", [{"episodes": 3}, {"steps": 600}])
def test_a_small_budget_plays_and_makes_only_what_it_needs(budget):
    log = []
    run(make_drift(log, max_cycles=200), DICE, **budget)
    assert log.count("make") == log.count("close") == 3
    assert log.count("step") <= 600 + 9 * 50  # the rest are the trial's


def test_what_a_policy_draws_does_not_depend_on_the_budget():
    few, many = (run(Drift, DICE, episodes=n) for n in (35, 70))
    assert few.settings["copies"] == 32
    assert_array_equal(few.returns, many.returns[:35])


def test_dear_environments_are_few_and_play_the_same_episodes(monkeypatch):
    expected = run(Drift, DICE, episodes=40)
    log = []
    monkeypatch.setattr(environments, "perf_counter", itertools.count().__next__)
    assert_same_episodes(run(make_drift(log), DICE, episodes=40), expected)
    assert log.count("make") == 2
    log.clear()
    run(make_drift(log), DICE, episodes=40, copies=8)
    assert log.count("make") == 8


def test_episodes_that_would_not_fit_in_memory_together_are_played_later(monkeypatch):
    class SeldomLong(Counter):
        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            self.last = 60 if seed % 32 > 8 else 1
            self.held.clear()
            return result

        def step(self, action):
            self.held.append(action)
            most.append(len(self.held))
            return super().step(action)

    SeldomLong.held, most = [], []
    expected = run(SeldomLong, FIRST_ACTION, episodes=32, copies=1)
    monkeypatch.setattr(parallel_copies, "_HELD_BYTES", 50_000)  # 100 steps
    assert_same_episodes(run(SeldomLong, FIRST_ACTION, episodes=32, copies=32), expected)
    assert 200 < max(most) < 300


def test_large_observations_get_fewer_copies():
    class Pictures(Counter):
        observation_space = gymnasium.spaces.Box(0, 1, (64, 64, 3))

        def reset(self, **settings):
            return np.zeros((64, 64, 3), np.float32), super().reset(**settings)[1]

        def step(self, action):
            return np.zeros((64, 64, 3), np.float32), *super().step(action)[1:]

    policy = BatchPolicy(lambda seen: np.zeros(seen.shape[:-3], int))
    assert run(Pictures, policy, episodes=2).settings["copies"] == 2


def the_same_object():
    env = Drift()
    return lambda: env


def wrappers_of_one():
    env = ShortOrLong()
    return lambda: gymnasium.Wrapper(env)


def only_one_can_be_made():
    licences = [None]
    return lambda: licences.pop() or Drift()


def each_is_another_task():
    lengths = itertools.count(3)
    return lambda: Drift(max_cycles=next(lengths))


def a_shared_goal():
    class Shared(Drift):
        def reset(self, seed=None, options=None):
            Shared.goal = seed % 7
            return super().reset(seed)

        def reward(self, agent, action):
            return Shared.goal * (self.time == 4)

    return Shared


def rare_global_draws():
    class Gusty(Drift):
        def reward(self, agent, action):
            return float(random.random() < 0.002)

    return Gusty


def a_curriculum():
    class ByResets(Drift):
        def reward(self, agent, action):
            return float(self.resets > 30)

    return ByResets


@pytest.mark.parametrize(
    ("unsafe", "cause"),
    [
        (the_same_object, "not new"),
        (wrappers_of_one, "not new"),
        (only_one_can_be_made, "environment 2 failed .IndexError"),
        (each_is_another_task, "other episodes than alone"),
        (a_shared_goal, "share some state"),
        (rare_global_draws, "global generator"),
        (a_curriculum, "changes as it is used"),
    ],
)
def test_an_unsafe_environment_is_played_alone_or_refused(unsafe, cause):
    alone, by_default = (run(unsafe(), FIRST_ACTION, episodes=40, copies=n) for n in (1, None))
    assert by_default.settings["copies"] == 1
    assert_same_episodes(by_default, alone)
    with pytest.raises(ValueError, match=f"copies=4 is not possible.*{cause}"):
        run(unsafe(), FIRST_ACTION, episodes=40, copies=4)


IN_MODULE = {"resets": 0}


def counters():
    """Functions that count their calls, each in another kind of place."""
    number, in_list, history, window = 0, [0], [], deque(maxlen=40)

    class Books:
        resets = 0

    def in_a_closure():
        nonlocal number
        number += 1
        return number

    def in_a_list():
        in_list[0] += 1
        return in_list[0]

    def in_a_class():
        Books.resets += 1
        return Books.resets

    def in_the_module():
        IN_MODULE["resets"] += 1
        return IN_MODULE["resets"]

    def by_a_history():
        history.append(None)
        return len(history)

    def by_a_window():
        window.append(None)
        return len(window)

    return in_a_closure, in_a_list, in_a_class, in_the_module, by_a_history, by_a_window


@pytest.mark.parametrize("count", counters())
def test_a_curriculum_may_count_outside_the_environment(count):
    class ByAllResets(Drift):
        def reset(self, seed=None, options=None):
            self.is_hard = count() > 30
            return super().reset(seed)

        def reward(self, agent, action):
            return float(self.is_hard)

    assert run(ByAllResets, FIRST_ACTION, episodes=4).settings["copies"] == 1
    assert count() < 10  # the trial has moved it back


def test_resets_may_draw_from_global_generators():
    class Scattered(Drift):
        def reset(self, seed=None, options=None):
            return super().reset(random.getrandbits(30))

    alone, many = (run(Scattered, BY_SIGN, episodes=40, copies=n) for n in (1, None))
    assert many.settings["copies"] == 32
    assert_same_episodes(many, alone)


def test_a_maker_that_gives_out_is_not_asked_again():
    def licensed():
        licences = [None] * 5
        return lambda: licences.pop() or Drift()

    assert_same_episodes(run(licensed(), DICE, episodes=40), run(Drift, DICE, episodes=40))
    with pytest.raises(ValueError, match="environment 6 failed"):
        run(licensed(), DICE, episodes=40, copies=8)


def test_a_later_environment_that_starts_otherwise_is_not_used():
    class Far(Drift):
        def observe(self, agent):
            return super().observe(agent) + 9

    kinds = itertools.chain([Drift] * 3, itertools.repeat(Far))
    report = run(lambda: next(kinds)(), BY_SIGN, episodes=8)
    assert_same_episodes(report, run(Drift, BY_SIGN, episodes=8))


def test_an_environment_on_the_screen_is_made_only_once():
    def make():
        env = Drift(log)
        env.render_mode = "human"
        return env

    log = []
    assert run(make, BY_SIGN, episodes=3).settings["copies"] == log.count("make") == 1


def test_a_policy_with_a_reset_is_given_one_environment():
    class Memory:
        def reset(self):
            self.total = 0

        def __call__(self, seen):
            self.total = self.total + seen[..., 0]
            return (self.total > 0).astype(int)

    assert run(Drift, BatchPolicy(Memory()), episodes=3).settings["copies"] == 1


def test_a_policy_that_looks_into_its_environment_is_played_alone():
    made = []

    def make():
        made.append(Drift())
        return made[-1]

    def expert(seen):
        return np.full(seen.shape[:-1], made[0].time % 3)

    report = run(make, BatchPolicy(expert), episodes=40)
    made.clear()
    assert_same_episodes(report, run(make, BatchPolicy(expert), episodes=40, copies=1))
    with pytest.raises(ValueError, match="the policy holds the environment"):
        run(make, BatchPolicy(expert), episodes=40, copies=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda seen: (seen > seen.mean(0))[..., 0].astype(int),
        lambda seen: (seen[:, 0] > 0).astype(int),  # which has a fitting shape in any case
        lambda seen: (seen.sum(1) > random.gauss(0, 1)).astype(int),
    ],
)
@pytest.mark.parametrize("is_in_dict", [False, True])
def test_a_policy_that_counts_axes_from_the_left_goes_on_working(function, is_in_dict):
    class Square(Drift):
        def observe(self, agent):
            return self.rng.normal(size=2)

    policy = {"agent": BatchPolicy(function)} if is_in_dict else BatchPolicy(function)
    alone, by_default = (run(Square, policy, episodes=5, copies=n) for n in (1, None))
    assert_same_episodes(by_default, alone)


@pytest.mark.parametrize(
    ("policy", "copies", "expected"),
    [
        (DICE, None, 32),
        (DICE, 5, 5),
        (BatchPolicy(uneven_dice), None, 1),
        (BatchPolicy(uneven_dice), 5, 5),
    ],
)
def test_a_seed_replays_its_episode(policy, copies, expected, tmp_path):
    report = run(make_drift(), policy, episodes=38, copies=copies)
    assert report.settings["copies"] == expected
    for row in (0, 17, 37):
        seed = report.table["seed"][row]
        episode = record(make_drift(), policy, tmp_path / "a.gif", seed=seed, copies=copies)
        assert episode.episode_return == pytest.approx(report.table["return"][row])


@pytest.mark.parametrize("copies", [None, 7])
def test_workers_change_nothing_and_play_no_episode_twice(copies, tmp_path):
    class Noted(ShortOrLong):
        def reset(self, *, seed=None, options=None):
            with (tmp_path / "seeds").open("a") as file:
                print(seed, file=file)
            return super().reset(seed=seed)

        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, float(action), *rest

    def draw(seen):
        for _ in range(int(seen.sum()) if copies else 0):  # then all copies of a batch must play
            random.random()
        return np.reshape(random.choices((0, 1), k=seen.size), seen.shape[:-1])

    spread = run(Noted, BatchPolicy(draw), episodes=400, copies=copies, workers=2)
    resets = (tmp_path / "seeds").read_text().split()
    alone = run(Noted, BatchPolicy(draw), episodes=400, copies=copies)
    assert spread.to_dict() == alone.to_dict()
    assert_same_episodes(spread, alone)
    # The warm-up, and the opening of each worker's share, are replayed to see that they repeat.
    assert sum(resets.count(str(seed)) > 1 for seed in alone.table["seed"]) < 60


def test_policies_with_different_batches_are_compared_on_the_same_seeds():
    policies = {"single": lambda seen: int(seen[0] > 0), "batched": BY_SIGN}
    reports = compare(Drift, policies, episodes=40).reports
    assert [report.settings["copies"] for report in reports.values()] == [1, 32]
    assert_same_episodes(*reports.values())


@pytest.mark.parametrize(
    ("env", "copies", "message"),
    [
        (Drift(), 4, "pass an id or a function"),
        (partial(gymnasium.make_vec, "CartPole-v1", 3), 4, "has 3 of its own"),
        (Drift, 0, "copies must be"),
        (Drift, 1025, "1,?024"),
    ],
)
def test_copies_that_cannot_be_had_are_refused(env, copies, message):
    with pytest.raises(ValueError, match=message):
        run(env, FIRST_ACTION, episodes=5, copies=copies)


def test_all_environments_are_closed_after_an_error():
    log = []
    policy = BatchPolicy(lambda seen: np.full(seen.shape[:-1], 3 * (log.count("make") > 2)))
    with pytest.raises(ValueError, match="outside its action space"):
        run(make_drift(log), policy, episodes=40)
    assert log.count("make") == log.count("close") == 32
