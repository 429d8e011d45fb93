"""`Report.estimate`. Under the random policy a step of `Drift` pays 2 on average."""

import time
from itertools import count

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics
from toys import Drift, PaidForAction, Payer

from marlpe import FeatureStream, Report, compare, evaluate
from marlpe._core.steps import Steps
from marlpe.envs import TabularMDP
from marlpe.estimators.control_variates import ControlVariates
from marlpe.estimators.intervals import controlled, estimate, half_width
from marlpe.reports.warnings import concerns_only_a_critic
from marlpe.wrappers.rollout.seeds import first_of_evaluation

DISCOUNTED = 2 * (1 + 0.5 + 0.25)


def gain(report, discounted=True):
    return 1 + report.episodes_saved(discounted) / report.episodes


def covers(interval, truth):
    return interval.low <= truth <= interval.high


def always_one(observation):
    return 1


@pytest.fixture(scope="module")
def report():
    return evaluate(Drift, gamma=0.5, episodes=400)


def test_both_returns_are_narrower_and_right(report):
    assert covers(report.estimate(), DISCOUNTED)
    assert covers(report.estimate(discounted=False), 6)
    assert min(gain(report), gain(report, discounted=False)) > 4
    ratio = half_width(report.monte_carlo) / half_width(report.estimate())
    assert report.episodes_saved() == round(400 * (ratio**2 - 1))
    assert f"which saves {report.episodes_saved():,} episodes" in str(report)


def test_the_episodes_are_those_of_a_run_without_a_critic(report):
    plain = evaluate(Drift, gamma=0.5, episodes=400, critic=None)
    np.testing.assert_array_equal(plain.returns, report.returns)
    assert plain.estimate() == plain.monte_carlo == report.monte_carlo
    assert plain.estimate(discounted=False) == plain.episode_return
    assert (plain.critic, plain.features, plain.value, plain.warnings) == (None, None, None, [])
    with pytest.raises(ValueError, match="critic=None"):
        plain.predict([0.0])


@pytest.mark.parametrize("critic", ["lstd", None])
def test_saving_keeps_the_estimates(critic, tmp_path):
    report = evaluate(Drift, episodes=100, critic=critic)
    report.save(tmp_path / "report.npz")
    loaded = Report.load(tmp_path / "report.npz")
    assert (loaded.to_dict(), str(loaded)) == (report.to_dict(), str(report))
    assert loaded.to_dict()["estimate"]["monte_carlo"] == report.estimate()._asdict()
    assert loaded.scalars()["estimate/episode_return_low"] == report.estimate(False).low


def test_the_luck_of_the_actions_is_what_they_paid_above_their_mean():
    class FixedStart(Drift):
        def draw_start(self):
            return 1.0

    report = evaluate(lambda: FixedStart(noise=0), gamma=0.5, episodes=1000)
    np.testing.assert_allclose(report.luck["return"], report.episode_returns - 6, atol=0.4)
    np.testing.assert_allclose(
        report.luck["discounted_return"], report.returns - DISCOUNTED, atol=0.3
    )


def test_later_episodes_get_the_luck_of_the_critics_that_were_fitted(monkeypatch):
    monkeypatch.setattr("marlpe.estimators.control_variates._MOST_STEPS", 100)
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._CHUNK_STEPS", 200)  # cuts episodes
    report = evaluate(Drift, gamma=0.5, episodes=500)
    assert covers(report.estimate(), DISCOUNTED)
    assert gain(report) > 3


class NoStarts:
    def can_give(self, n_episodes, n_each, gain):
        return False


class WorthlessStarts:
    def can_give(self, n_episodes, n_each, gain):
        return True

    def mean_values(self, episodes, played, n_each, values_of):
        return 0 * played


def luck_of(states, deviations, rewards, starts):
    """For episodes of one step."""
    ends = np.ones(len(rewards), bool)
    times = np.zeros(len(rewards), int)
    steps = Steps(states, rewards, states, ends, ~ends, ends, times, ends, None, deviations)
    variates = ControlVariates(np.ones((1, 1)), np.ones(1))
    variates.add(steps)
    return variates.luck(rewards, starts)[:, 0]


@pytest.mark.parametrize("starts", [NoStarts(), WorthlessStarts()])
def test_no_episode_has_a_part_in_its_own_critic(starts):
    rng = np.random.default_rng(0)
    states, deviations = rng.normal(size=(60, 8)), rng.normal(size=(60, 2)).astype(np.float32)
    rewards = states[:, :1] * (deviations[:, :1] + 10) + rng.normal(size=(60, 1))
    before = luck_of(states, deviations, rewards, starts)
    rewards[7] += 10
    after = luck_of(states, deviations, rewards, starts)
    is_in_its_fold = np.arange(60) % 5 == 7 % 5
    np.testing.assert_allclose(after[is_in_its_fold], before[is_in_its_fold], atol=1e-5)
    assert np.abs(after - before)[~is_in_its_fold].max() > 0.01


def test_features_that_could_fit_any_noise_cover_as_they_should():
    rng = np.random.default_rng(0)
    n_covered = 0
    for _ in range(100):
        states, deviations = rng.normal(size=(50, 45)), rng.normal(size=(50, 1)).astype(np.float32)
        rewards = rng.normal(size=(50, 1))
        luck = luck_of(states, deviations, rewards, NoStarts())
        n_covered += covers(controlled(rewards[:, 0], luck) or estimate(rewards[:, 0]), 0)
    assert n_covered >= 93


def test_a_perfect_critic_leaves_room_for_an_outcome_that_never_came():
    returns = np.arange(100) % 2.0
    _, low, high = controlled(returns, returns - 0.5)
    assert (0.5 - low, high - 0.5) == pytest.approx([0.5 * 0.036] * 2, rel=0.05)


@pytest.mark.parametrize(("share", "is_used"), [(-0.05, False), (0.01, False), (0.1, True)])
def test_luck_is_taken_off_only_where_that_is_clearly_narrower(share, is_used):
    returns = np.random.default_rng(0).normal(size=1000)
    assert (controlled(returns, share * returns) is not None) == is_used


def test_summed_rewards_have_the_summed_luck():
    mean, summed = (
        evaluate(PaidForAction, episodes=100, team_reward=each) for each in ("mean", "sum")
    )
    assert gain(mean) > 1.1
    np.testing.assert_allclose(summed.luck["return"], 2 * mean.luck["return"], atol=1e-4)


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_rewards_of_any_size_gain_alike(size, report):
    def scaled():
        return gymnasium.wrappers.TransformReward(Drift(), lambda reward: size * reward)

    assert gain(evaluate(scaled, gamma=0.5, episodes=400)) == pytest.approx(gain(report), rel=0.01)


def test_a_compiled_task_gains_from_its_starts():
    mdp = TabularMDP(np.eye(3), [[0, 0], [1, 3], [5, 1]], reward_noise=0.1)
    report = evaluate(mdp, horizon=4, episodes=500)
    assert covers(report.estimate(), report.exact)
    assert gain(report) > 5


@pytest.mark.parametrize("view", ["shared", "own"])
def test_each_team_has_its_own_luck(view):
    class Sides(Payer):
        def observe(self, agent):
            self.x = self.rng.normal() if self.time == 0 and agent == "red" else self.x
            return np.array([self.x])

        def reward(self, agent, action):
            return self.x if agent == "red" else action

    report = evaluate(lambda: Sides(labels=["red", "blue"]), episodes=300, view=view)
    for each, truth in ((report, 2.5), (report.teams["red"], 0), (report.teams["blue"], 5)):
        assert covers(each.estimate(discounted=False), truth)
        assert gain(each, discounted=False) > 3


def test_an_agent_that_joins_later_is_absent_from_further_starts_too():
    class Late(Payer):
        def observe(self, agent):
            self.x = self.rng.normal() if self.time == 0 else self.x
            return np.array([self.x])

        def reward(self, agent, action):
            return self.x

    report = evaluate(lambda: Late(joins=[0, 2]), episodes=200, view="own")
    assert covers(report.estimate(), 0)
    assert gain(report) > 3


def test_a_policy_with_a_memory_plays_as_it_does_alone():
    class Alternating:
        def reset(self):
            self.last = 0

        def __call__(self, observation):
            self.last = 1 - self.last
            return self.last

    report = evaluate(Drift, Alternating(), episodes=200)
    assert covers(report.estimate(discounted=False), 3 + 4)
    assert gain(report) > 3


def test_few_episodes_and_logs_get_the_plain_interval():
    log = FeatureStream(Drift(), "random").take(600)
    for report in (evaluate(Drift, episodes=49), evaluate(log)):
        assert (report.luck, report.episodes_saved()) == ({}, 0)
        assert report.estimate() == report.monte_carlo


class Curriculum(Drift):
    """Its starts move on after so many resets."""

    def __init__(self, after):
        super().__init__()
        self.after, self.resets = after, 0

    def draw_start(self):
        self.resets += 1
        return super().draw_start() + 10 * (self.resets > self.after)


class Levels(Drift):
    """It goes through its starts in turn, and no number of its own tells that."""

    def __init__(self):
        super().__init__()
        self.levels = count()

    def draw_start(self):
        return next(self.levels) % 7.0


def with_few_levels(otherwise):
    """It has levels for the seeds of the episodes that are played, and for no others."""
    last_seed = first_of_evaluation(0, 1) + 10**6

    class FewLevels(Drift):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed) if (seed or 0) <= last_seed else otherwise()

    return FewLevels


@pytest.mark.parametrize("make", [lambda: Curriculum(50), lambda: Curriculum(150), Levels])
def test_starts_that_change_with_the_resets_are_left_alone(make):
    report = evaluate(make, always_one, episodes=100)
    assert report.estimate() == report.monte_carlo
    assert any("seed alone does not decide" in warning for warning in report.warnings)


def test_starts_that_come_in_turn_are_not_used_up():
    env = Levels()
    evaluate(lambda: env, always_one, episodes=100)
    assert next(env.levels) < 120


@pytest.mark.parametrize("workers", [1, 2])
def test_a_further_reset_that_fails_does_not_fail_the_run(workers):
    def fail():
        raise LookupError("no such level")

    report = evaluate(with_few_levels(fail), lambda _: 1, precision=0.4, workers=workers)
    assert report.estimate() == report.monte_carlo
    assert report.episodes > 200
    (warning,) = report.warnings
    assert "a further reset failed with LookupError('no such level')" in warning
    assert concerns_only_a_critic(warning)


def test_further_starts_that_are_not_finite_leave_no_episode_out():
    blank = with_few_levels(lambda: (np.array([np.nan]), {}))
    report = evaluate(blank, always_one, episodes=100)
    assert not np.isnan(report.luck["return"]).any()
    assert "not finite" in report.warnings[0]


def test_a_count_of_resets_costs_nothing_where_nobody_can_see_it():
    assert gain(evaluate(lambda: Curriculum(10**9), always_one, episodes=100)) > 2


def test_the_users_own_curriculum_is_not_run_on():
    env = Curriculum(150)
    report = evaluate(env, always_one, episodes=100)
    assert env.resets < 110
    assert report.estimate() == report.monte_carlo
    assert any("changes with its resets" in warning for warning in report.warnings)


def test_further_resets_do_not_hurry_a_curriculum_under_a_precision():
    report = evaluate(lambda: Curriculum(300), always_one, precision=0.4)
    assert report.episodes < 300
    assert covers(report.estimate(discounted=False), 9)


def test_a_recorder_of_returns_is_no_obstacle_and_keeps_its_books():
    env = RecordEpisodeStatistics(Drift())
    assert gain(evaluate(env, always_one, episodes=100)) > 2
    assert env.episode_count == 0


def test_a_recorder_of_videos_gets_no_further_resets():
    class RecordVideo(gymnasium.Wrapper):
        """Stands in for Gymnasium's, which needs MoviePy."""

    report = evaluate(lambda: RecordVideo(Drift()), always_one, episodes=100)
    assert report.estimate() == report.monte_carlo
    assert list(map(concerns_only_a_critic, report.warnings)) == [True]


def test_dear_resets_are_not_repeated(monkeypatch):
    resets = []

    class Dear(Drift):
        def draw_start(self):
            resets.append(None)
            return super().draw_start()

    # By this clock a reset takes a second, and nothing else takes any time.
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(resets)))
    report = evaluate(lambda: Dear(noise=1), always_one, episodes=100)
    assert len(resets) < 110
    assert any("would take longer" in warning for warning in report.warnings)


def test_a_difference_loses_the_luck_that_the_seeds_do_not_cancel():
    comparison = compare(Drift, {"one": always_one, "random": "random"}, episodes=300)
    one, random = comparison.reports.values()
    difference = comparison.difference("one", "random", discounted=False)
    assert covers(difference, 3)
    paired = estimate(one.episode_returns - random.episode_returns)
    assert half_width(difference) < half_width(paired) / 2
    assert comparison.score("one") == one.estimate()


def test_episodes_that_chose_the_features_are_left_out(monkeypatch):
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._WARM_UP_STEPS", 90)

    class Wide(Drift):
        """Among so many numbers, some fit the first episodes' rewards by chance."""

        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (130,), np.float64)

        def reset(self, **options):
            x, info = super().reset(**options)
            self.seen = np.append(x, self.np_random.normal(size=129))
            return self.seen, info

        def step(self, action):
            return self.seen, *super().step(action)[1:]

    comparison = compare(Wide, {"one": [always_one] * 2, "random": "random"}, episodes=200)
    report = comparison.reports["random"]
    is_known = ~np.isnan(report.luck["return"])
    assert is_known.tolist() == [False] * 30 + [True] * 170
    luckless = (report.episode_returns - report.luck["return"])[30:]
    assert report.estimate(discounted=False).mean == pytest.approx(luckless.mean())
    assert covers(comparison.score("one", discounted=False), 9)
    one = comparison.reports["one"][0]
    assert comparison.score("one").mean == pytest.approx(one.estimate().mean)
    assert evaluate(Wide, episodes=55).luck == {}  # too few would be left
    assert covers(comparison.difference("one", "random", discounted=False), 3)


def test_the_figure_shows_the_narrower_interval(report):
    (band,) = report.plot().axes[1].patches
    _, low, high = report.estimate()
    assert (band.get_y(), band.get_height()) == pytest.approx((low, high - low))
