"""OpenSpiel's games through shimmy give OpenSpiel's own returns."""

import numpy as np
import pytest
from own_loops import agent_means, assert_same_returns, scrambled
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from marlpe import evaluate
from marlpe.wrappers.environments.opening import steppable

pyspiel = pytest.importorskip("pyspiel")
shimmy = pytest.importorskip("shimmy")


def choose(state, player):
    legal = state.legal_actions(player)
    return legal[scrambled([player, *state.history()], len(legal))]


def policies(env):
    def policy(player):
        return lambda seen: choose(env.unwrapped.game_state, player)

    return {agent: policy(player) for player, agent in enumerate(env.possible_agents)}


@pytest.mark.parametrize(
    "name",
    [
        "tic_tac_toe",
        "kuhn_poker(players=3)",  # chance moves, and a parameter that shimmy would lose
        "leduc_poker",
        "goofspiel(num_cards=4)",  # simultaneous
        "markov_soccer(horizon=60)",
        "coop_box_pushing(horizon=6)",  # simultaneous, with chance and rewards along the way
        "cliff_walking(horizon=7)",
        "2048(max_tile=16)",  # pays just before a chance move
    ],
)
def test_returns_are_the_games_own(name):
    game = pyspiel.load_game(name)

    def play(seed):
        rng = np.random.default_rng(seed)
        state = game.new_initial_state()
        while not state.is_terminal():
            if state.is_chance_node():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                state.apply_action(rng.choice(outcomes, p=chances))
            elif state.is_simultaneous_node():
                state.apply_actions([choose(state, i) for i in range(game.num_players())])
            else:
                state.apply_action(choose(state, state.current_player()))
        return state.returns()

    env = OrderEnforcingWrapper(shimmy.OpenSpielCompatibilityV0(game))
    assert_same_returns(evaluate(env, policies(env), episodes=6, critic=None), play)


def test_a_simultaneous_move_is_one_step():
    env = shimmy.OpenSpielCompatibilityV0(game_name="matrix_pd")
    report = evaluate(env, {"player_0": lambda seen: 0, "player_1": lambda seen: 1}, episodes=3)
    assert (report.steps, agent_means(report)) == (3, [0, 10])
    assert report.settings["env"] == "open_spiel/matrix_pd"


def test_rewards_along_the_way_are_discounted_by_their_step():
    env = shimmy.OpenSpielCompatibilityV0(game_name="cliff_walking", config={"horizon": 3})
    report = evaluate(env, lambda seen: 1, gamma=0.5, episodes=2)
    assert report.monte_carlo.mean == -1.75
    assert env.config == {"horizon": 3}


def test_a_game_that_draws_for_itself_follows_the_seed():
    env = shimmy.OpenSpielCompatibilityV0(game_name="negotiation")
    deals = [str(steppable(env).reset(seed=seed)[0]) for seed in (1, 2, 1)]
    assert deals[0] == deals[2] != deals[1]
