"""The habits of real environments. Those of other packages skip when these are missing."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

from marlpe import evaluate
from marlpe._core import registry

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # their dependencies'


def make(id, **arguments):
    try:
        return registry.maker(id)(**arguments)
    except ValueError as error:
        if "not installed" not in str(error):
            raise
        pytest.skip(str(error))


def assert_sound(report):
    mean, _, high = report.monte_carlo
    assert report.value == pytest.approx(mean, abs=max(high - mean, 0.05 * abs(mean), 1e-6))


@pytest.mark.parametrize("id", [id for id in registry.registered() if id.startswith("mpe/")])
def test_every_mpe2_task(id):
    assert_sound(evaluate(id, episodes=20, horizon=10))


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize(
    ("id", "arguments"),
    [
        ("mpe/simple_spread", {"continuous_actions": True}),
        ("mpe/simple_speaker_listener", {}),  # unlike observations
        ("sisl/multiwalker", {}),  # state() raises after a fall
        ("butterfly/knights_archers_zombies", {"max_cycles": 200}),  # agents die
        ("butterfly/pistonball", {"max_cycles": 3, "n_pistons": 5}),  # images
        ("classic/rps", {}),  # state() raises TypeError
        ("classic/hanabi", {}),  # turns and masks
        ("Blackjack", {}),  # a tuple of numbers
        ("Pendulum", {}),
    ],
)
def test_unusual_environments(id, arguments, view):
    assert_sound(evaluate(make(id, **arguments), episodes=15, view=view))


def test_tictactoe_has_no_illegal_move_and_is_zero_sum():
    report = evaluate(make("classic/tictactoe"), episodes=200)
    # An illegal move would cost its player 1, and pay the other nothing.
    assert_array_equal(report.episode_returns, 0)
    assert (
        report.agent_returns["player_1"].low < 0.585 - 0.288 < report.agent_returns["player_1"].high
    )
    first = report.teams["player_1"]
    assert first.win_rate.low < 737 / 1260 < first.win_rate.high
    assert first.draw_rate.low < 8 / 63 < first.draw_rate.high
    assert "all agents" not in str(report).lower()


def test_a_turn_based_game_already_made_parallel_asks_only_the_player_to_move():
    def first_legal(seen):
        return np.flatnonzero(seen["action_mask"])[0]

    env = turn_based_aec_to_parallel(make("classic/tictactoe"))
    assert evaluate(env, first_legal, episodes=2).agent_returns["player_1"].mean == 1


def test_an_aec_environment_gives_what_its_parallel_form_does():
    parallel, aec = (
        evaluate(pettingzoo.make(kind, "mpe/simple_spread"), episodes=10)
        for kind in ("parallel", "aec")
    )
    assert_array_equal(aec.returns, parallel.returns)
    assert aec.settings["env"] == "simple_spread"


def test_supersuits_wrappers_and_vector_environments():
    supersuit = pytest.importorskip("supersuit")
    plain = evaluate("mpe/simple_spread", episodes=10)

    def vector(env):
        return supersuit.pettingzoo_env_to_vec_env_v1(env)

    for wrap in (
        supersuit.black_death_v3,
        vector,
        lambda env: supersuit.concat_vec_envs_v1(vector(env), 2),
        lambda env: supersuit.frame_stack_v1(env, 2),
    ):
        report = evaluate(wrap(make("mpe/simple_spread")), episodes=10)
        assert_array_equal(report.returns, plain.returns)
        assert (report.steps, report.settings["horizon"]) == (250, 25)
    skipping = evaluate(supersuit.frame_skip_v0(make("mpe/simple_spread"), 5), episodes=10)
    assert (skipping.steps, skipping.settings["horizon"]) == (50, 5)


def test_pong_keeps_its_rewards_past_a_limit_that_each_reset_builds_anew():
    report = evaluate(make("butterfly/cooperative_pong", max_cycles=4), horizon=6, episodes=3)
    assert_allclose(report.episode_returns, 6 * 100 / 4)


def test_pictures_move_or_the_report_says_so():
    for arguments, is_still in (({}, False), ({"render_mode": None}, True)):
        report = evaluate(
            make("butterfly/pistonball", n_pistons=5, **arguments), horizon=5, episodes=2
        )
        assert any("same picture" in warning for warning in report.warnings) == is_still


def test_mpe2_continues_past_its_limit():
    report = evaluate("mpe/simple_spread", gamma=0.95, continuing=True, episodes=60)
    assert report.monte_carlo.mean == pytest.approx(-22.5, abs=2.5)  # -15 with the limit
    assert_sound(report)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_a_vector_of_cartpoles(mode):
    report = evaluate(gymnasium.make_vec("CartPole-v1", 16, mode), episodes=1000, gamma=1)
    assert_allclose([report.value, report.episode_return.mean], 22.2, atol=1.3)
    assert len(np.unique(report.returns[:16])) > 5
