"""Gymnasium environments with `Tuple` spaces: lbforaging, rware, highway-env, and their like."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from own_loops import agent_means, assert_same_returns, last_flags, scrambled

from marlpe import GymnasiumTeam, JointPolicy, evaluate
from marlpe.wrappers import FeatureWrapper

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # their dependencies'

FORAGING = "Foraging-5x5-2p-2f-v3"
IDLE = {"agent_0": 0, "agent_1": 0}


class Pair(gymnasium.Env):
    """Four steps, each of which gives `reward(actions)`."""

    observation_space = Tuple([Box(0, 9, (1,), np.float32)] * 2)
    action_space = Tuple([Discrete(3)] * 2)

    def __init__(self, reward=lambda actions: [1.0, 3.0], info=()):
        self.reward, self.info = reward, dict(info)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return (np.float32([0]),) * 2, self.info

    def step(self, actions):
        self.time += 1
        seen = (np.float32([self.time]),) * 2
        return seen, self.reward(actions), self.is_over(), False, self.info

    def is_over(self):
        return self.time == 4


def tuple_loop(env, choose):
    def play(seed):
        observations, _ = env.reset(seed=seed)
        returns = np.zeros(len(observations))
        while True:
            actions = tuple(map(choose, observations))
            observations, reward, terminated, truncated, info = env.step(actions)
            returns += info.get("agents_rewards", reward)
            if terminated or truncated:
                return returns

    return play


def test_a_list_of_rewards_marks_a_team():
    report = evaluate(Pair(), episodes=5)
    assert (list(report.agent_returns), agent_means(report)) == (["agent_0", "agent_1"], [4, 12])
    assert report.settings["env"] == "Pair"


def test_a_feature_wrapper_takes_such_a_team():
    env = FeatureWrapper(Pair, lambda states: states)
    env.reset(seed=0)
    features, rewards, *_ = env.step(IDLE)
    assert (features["agent_1"].tolist(), rewards) == ([1, 1], {"agent_0": 1, "agent_1": 3})


def test_one_agent_with_tuples_is_not_split():
    report = evaluate(Pair(sum), lambda seen: (1, 2), episodes=5)
    assert agent_means(report) == [12]
    assert len(evaluate("Blackjack", episodes=5).agent_returns) == 1


def test_one_agent_may_refuse_the_trial_action():
    def reward(actions):
        assert actions == (1, 2)
        return 1.0

    assert agent_means(evaluate(Pair(reward), lambda seen: (1, 2), episodes=3)) == [4]


def test_the_trial_step_leaves_the_environment_as_it_was():
    env = Pair()
    env.reset(seed=5)
    evaluate(env, episodes=3)
    assert env.np_random.random() == np.random.default_rng(5).random()


def test_declared_agents_share_a_single_reward():
    env = Pair(sum)
    env.n_agents = 2
    policy = {"agent_0": lambda seen: 1, "agent_1": lambda seen: 2}
    assert agent_means(evaluate(env, policy, episodes=5)) == [12, 12]


def test_masks_come_from_the_info_or_a_method():
    masks = [[0, 1, 0], [0, 0, 1]]
    by_method = Pair(list)
    by_method.get_avail_actions = lambda: masks
    for env in (Pair(list, {"action_mask": masks}), gymnasium.Wrapper(by_method)):
        assert agent_means(evaluate(env, episodes=5)) == [4, 8]


def test_with_a_flag_for_each_agent_the_episode_goes_on_until_all_are_set():
    env = Pair()
    env.is_over = lambda: [env.time >= 2, env.time >= 5]
    assert agent_means(evaluate(env, episodes=5)) == [5, 15]


def test_a_state_of_its_own_is_used():
    env = Pair()
    env.state = lambda: np.full(7, env.time)
    assert evaluate(gymnasium.Wrapper(env), episodes=5).state_shape == (7,)


def test_own_rewards_in_the_info_must_agree_with_the_reward():
    own = {"agents_rewards": (1.0, 3.0)}
    assert agent_means(evaluate(Pair(lambda actions: 2.0, own), episodes=3)) == [4, 12]
    with pytest.raises(ValueError, match="the reward is 6, which is neither the mean nor the sum"):
        evaluate(Pair(lambda actions: 6.0, own), episodes=3)


def test_too_many_rewards_are_refused():
    env = Pair(lambda actions: [1, 2, 3])
    env.n_agents = 2
    with pytest.raises(ValueError, match="gave 3 rewards, but has 2 agents"):
        evaluate(env, episodes=5)


def forage(observation):
    """Walks to the first food, and loads it."""
    down, right = observation[:2] - observation[6:8]
    if abs(down) + abs(right) == 1:
        return 5
    return 1 + int(down > 0) if abs(down) > abs(right) else 3 + int(right > 0)


def test_lbforaging_gives_what_its_own_loop_does():
    pytest.importorskip("lbforaging")

    def play(seed):  # on a fresh board, where no player of an earlier episode is in the way
        return tuple_loop(gymnasium.make(FORAGING, disable_env_checker=True), forage)(seed)

    report = evaluate(f"lbforaging:{FORAGING}", forage, episodes=30)
    assert_same_returns(report, play)
    assert (report.settings["env"], report.settings["horizon"]) == (FORAGING, 50)


def test_lbforagings_limit_is_a_truncation_and_can_be_lifted():
    pytest.importorskip("lbforaging")
    assert last_flags(gymnasium.make(FORAGING, disable_env_checker=True), IDLE) == (50, False, True)
    assert evaluate(FORAGING, lambda seen: 0, horizon=60, episodes=2).steps == 120


def test_lbforaging_stays_whole_in_a_gymnasium_team():
    pytest.importorskip("lbforaging")
    team = GymnasiumTeam(FORAGING, 2, split=lambda rewards, seen, info: rewards)
    report = evaluate(team, lambda seen: tuple(map(forage, seen)), episodes=1)
    assert agent_means(report) == agent_means(evaluate(FORAGING, forage, episodes=1))


# Its shelves stand next to the goals, so that chance moves deliver some.
WAREHOUSE = {"layout": "xgx\nxgx", "max_steps": 40, "request_queue_size": 2}


def warehouse(**arguments):
    pytest.importorskip("rware")
    return gymnasium.make("rware-tiny-2ag-v2", disable_env_checker=True, **WAREHOUSE | arguments)


class Restless:
    """Acts at random, and alike after each reset."""

    def reset(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, observations):
        return {agent: self.rng.choice([1, 1, 2, 3, 4]) for agent in observations}


def test_rware_gives_what_its_own_loop_does():
    env = warehouse()
    policy = Restless()

    def play(seed):
        policy.reset()
        return tuple_loop(env, lambda seen: policy([0])[0])(seed)

    report = evaluate(env, JointPolicy(policy), episodes=8)
    assert_same_returns(report, play)
    assert report.settings["horizon"] == 40


def test_rwares_limit_can_be_lifted_and_its_inactivity_is_an_end():
    env = warehouse(max_steps=5)
    assert evaluate(env, horizon=8, episodes=2).steps == 16
    assert env.unwrapped.max_steps == 5
    assert last_flags(env, IDLE) == (5, False, True)
    assert last_flags(warehouse(max_inactivity_steps=3), IDLE) == (3, True, False)


QUICK_ROADS = {"duration": 4, "simulation_frequency": 3, "initial_vehicle_count": 1}


def intersection(id, **config):
    pytest.importorskip("highway_env")
    config = QUICK_ROADS | {"spawn_probability": 0} | config
    return gymnasium.make(id, config=config, disable_env_checker=True)


def drive(observation):
    return scrambled(observation, 3)


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_highway_envs_vehicles_get_their_own_rewards(version):
    report = evaluate(intersection(f"intersection-multi-agent-{version}"), drive, episodes=2)
    assert_same_returns(report, tuple_loop(intersection("intersection-multi-agent-v0"), drive))
    assert len(set(agent_means(report))) == 2


def test_a_crash_ends_the_episode_though_multi_agent_wrapper_hides_that():
    env = intersection("intersection-multi-agent-v1")

    def crash(observation):
        env.unwrapped.controlled_vehicles[0].crashed = True
        return 1

    assert evaluate(env, crash, episodes=1).steps == 1


def test_highway_envs_single_vehicle_stays_single():
    env = intersection("intersection-v0")

    def play(seed):
        observation, _ = env.reset(seed=seed)
        rewards = []
        for _ in range(4):
            observation, reward, *_ = env.step(drive(observation))
            rewards.append(reward)
        return [sum(rewards)]

    assert_same_returns(evaluate(env, drive, episodes=1), play)


def test_the_seed_decides_the_start_of_lbforaging_for_one_policy_that_acts_for_all():
    pytest.importorskip("lbforaging")
    team = GymnasiumTeam(FORAGING)
    first, again = (team.reset(seed=0)[0]["agent_0"] for _ in range(2))
    np.testing.assert_array_equal(first, again)
