"""Comparisons of lists of policies, and of teams."""

import io
import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from toys import PaidForAction, Payer

from marlpe import Comparison, JointPolicy, compare
from marlpe.comparisons.contrasts import Runs, contrast
from marlpe.critics import LocalTD


def always(action):
    return lambda seen: action


def test_with_lists_intervals_are_welchs_over_the_training_seeds():
    actions = {"low": [0, 0, 1, 0], "high": [2, 1, 2, 1]}
    policies = {name: list(map(always, each)) for name, each in actions.items()}
    comparison = compare(PaidForAction, policies, episodes=100)
    low, high = ([run.episode_return.mean for run in runs] for runs in comparison.reports.values())
    welch = stats.ttest_ind(high, low, equal_var=False).confidence_interval()
    assert_allclose(comparison.difference("high", "low", discounted=False), (6.25, *welch))
    assert comparison.reports["high"][1].settings["policy"] == "high[1]"
    assert "over 4 training seeds" in str(comparison)
    table = comparison.table
    is_second = (table["policy"] == "high") & (table["training_seed"] == 1)
    assert_allclose(table["return"][is_second].mean(), high[1])


@pytest.mark.parametrize(("seed_spread", "shared", "own"), [(1, 0, 1), (0, 0, 1), (0.1, 3, 1)])
def test_equal_algorithms_are_rarely_called_different(seed_spread, shared, own):
    rng = np.random.default_rng(0)

    def runs():
        # The algorithms differ in which episodes suit them, though not on average.
        returns = seed_spread * rng.normal(size=(5, 1)) + shared * rng.normal(size=40)
        return Runs(list(returns + own * rng.normal(size=(5, 40))), vary=True)

    misses = np.zeros(2)
    for _ in range(400):
        first = runs()
        estimates = contrast(first, runs(), 0.05), contrast(first, None, 0.05)
        misses += [each.low > 0 or each.high < 0 for each in estimates]
    assert misses.max() <= 0.07 * 400


def test_the_luck_that_all_runs_share_adds_to_the_spread_of_the_seeds():
    rng = np.random.default_rng(0)
    of_seeds, of_episodes = stats.zscore(rng.normal(size=(2, 200)), axis=1, ddof=1)
    runs = Runs(list(of_seeds[:, None] + of_episodes), vary=True)
    margin = stats.t.ppf(0.975, 2 * 199) * np.sqrt(1 / 200 + 1 / 200)
    assert_allclose(contrast(runs, None, 0.05), (0, -margin, margin), atol=1e-9)


def test_a_comparison_repeats_the_warnings_on_returns_and_not_those_on_critics():
    slow = partial(LocalTD, step_size=1e-6)
    comparison = compare(Payer, {"a": "random", "b": "random"}, critic=slow, episodes=5)
    assert "has not converged" in comparison.reports["a"].warnings[0]
    assert "has not converged" not in str(comparison)
    assert "Warning for a, b: The result rests on only 5 episodes" in str(comparison)


def test_a_single_policy_is_a_fixed_baseline_and_a_single_seed_tells_nothing():
    policies = {"rest": always(0), "trained": [always(1), always(2), always(2)]}
    comparison = compare(PaidForAction, policies, episodes=100)
    expected = stats.ttest_1samp([5, 10, 10], 0).confidence_interval()
    assert_allclose(comparison.difference("trained", "rest", discounted=False)[1:], expected)
    lonely = compare(PaidForAction, {"a": [always(0)], "b": [always(2)]}, episodes=20)
    assert lonely.difference("b", "a")[1:] == (-np.inf, np.inf)


@pytest.mark.parametrize("lists", [(["random"] * 2, ["random"] * 3), ([], [])])
def test_lists_of_unlike_lengths_are_refused_before_any_episode(lists):
    env = Payer()
    with pytest.raises(ValueError, match=f"lengths are {{'a': {len(lists[0])}, 'b'"):
        compare(env, dict(zip("ab", lists, strict=True)))
    assert env.resets == 0


class Chase(PaidForAction):
    """What the prey gains by its action, each of three hunters loses."""

    def __init__(self):
        super().__init__((0,) * 4, labels=["hunter_0", "hunter_1", "hunter_2", "prey_0"])

    def step(self, actions):
        self.fled = actions["prey_0"]
        return super().step(actions)

    def reward(self, agent, action):
        return self.rng.normal() + (self.fled if agent == "prey_0" else -self.fled)


@pytest.fixture(scope="module")
def chase():
    return compare(Chase, {"still": always(0), "flee": always(2)}, episodes=100)


def test_teams_that_move_in_opposite_directions_must_be_named(chase):
    assert chase.difference("flee", "still", team="prey", discounted=False).mean == pytest.approx(
        10
    )
    with pytest.raises(ValueError, match="pass team.*'hunter' -10 .*'prey' 10 "):
        chase.difference("flee", "still", discounted=False)
    with pytest.raises(ValueError, match="team must be one of hunter, prey"):
        chase.difference("flee", "still", team="pray")
    (difference,) = json.loads(json.dumps(chase.to_dict(), allow_nan=False))["differences"]
    assert difference["mean"] is None
    assert difference["teams"]["prey"]["episode_return"]["mean"] == pytest.approx(10)


def test_they_are_printed_apart_with_no_mean_over_all_agents(chase):
    _, hunters, prey = str(chase).split("\n\n")[:3]
    assert hunters.startswith("Team hunter")
    assert ("-10 " in hunters, "+10 " in prey, "-5 " in str(chase)) == (True, True, False)


def test_teams_that_move_together_need_no_name():
    env = PaidForAction((0, 0), labels=["speaker_0", "listener_0"])
    comparison = compare(env, {"a": always(0), "b": always(1)}, episodes=100)
    assert comparison.difference("b", "a", discounted=False).mean == pytest.approx(5)


def test_fifteen_policies_take_a_line_each_and_one_progress_bar(capsys):
    policies = {f"p{k}": always(k % 3) for k in range(15)}
    comparison = compare(PaidForAction, policies, episodes=4, progress=True)
    assert len(str(comparison).splitlines()) <= 15 + 4 + 2 * 5
    assert capsys.readouterr().err.count("100%") == 1


def test_a_saved_comparison_comes_back_whole(tmp_path):
    joint = JointPolicy(lambda seen: dict.fromkeys(seen, 1))
    comparison = compare(Chase, {"one": "random", "two": [joint, always(2)]}, episodes=20)
    comparison.save(tmp_path / "comparison.npz")
    loaded = Comparison.load(tmp_path / "comparison.npz")
    assert (loaded.to_dict(), str(loaded)) == (comparison.to_dict(), str(comparison))
    figure = loaded.plot()
    figure.savefig(io.BytesIO(), format="png")
    assert figure.axes[2].get_xlabel() == "episode return of team prey"


def test_rates_and_info_are_summed_up_over_the_training_seeds():
    class Battle(Payer):
        def reward(self, agent, action):
            return action if agent == "red_0" else 1

        def step(self, actions):
            *result, infos = super().step(actions)
            return *result, {agent: {"battle_won": actions["red_0"] == 2} for agent in infos}

    lose, draw, win = (lambda seen, action=action: action for action in range(3))
    policies = {"a": [win, win, lose, draw], "b": win}
    env = Battle(labels=["red_0", "blue_0"])
    comparison = compare(env, policies, info=["battle_won"], episodes=10)
    scores = comparison.to_dict()["scores"]
    assert scores["a"]["info"]["battle_won"] == {"mean": 0.5, "low": 0, "high": 1}
    assert scores["a"]["teams"]["red"]["draw_rate"]["mean"] == 0.25
    assert scores["b"]["teams"]["red"]["win_rate"]["low"] == pytest.approx(0.025 ** (1 / 10))
    assert str(comparison).splitlines()[-2].split() == ["a", "0.5", "(95%:", "0", "to", "1)"]
