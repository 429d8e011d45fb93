"""SMAC's interface, in the forms of SMAC, SMACv2 and EPyMARL."""

import gymnasium
import numpy as np
import pytest
from own_loops import agent_means, last_flags

from marlpe import evaluate
from marlpe.wrappers.environments.opening import steppable


class Battle:
    """As SMAC. A step pays the sum of the actions, of which each unit is allowed one."""

    def __init__(self, won_at=None):
        self.won_at = won_at
        self.episode_limit = 5

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 4, "obs_shape": 1, "episode_limit": self.episode_limit}

    def get_obs(self):
        return [np.float32([self.time])] * 2

    def get_state(self):
        return np.float32([self.time, 1, 2])

    def get_avail_actions(self):
        is_dead = self.time >= 2
        return [[0, 1, 0, 0], [1, 0, 0, 0] if is_dead else [0, 0, 0, 1]]

    def seed(self):
        return 7

    def reset(self):
        self.time = 0
        return self.get_obs(), self.get_state()

    def step(self, actions):
        self.time += 1
        is_won = self.time == self.won_at
        return sum(actions), is_won or self.time >= self.episode_limit, {"battle_won": is_won}

    def close(self):
        raise NotImplementedError


class Epymarl:
    """As EPyMARL's wrapper of SMAC, which passes on a seed that SMAC does not take."""

    def __init__(self):
        self.env = Battle()
        self.episode_limit = self.env.episode_limit

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()[0], {}

    def step(self, actions):
        reward, terminated, info = self.env.step(actions)
        return self.get_obs(), reward, terminated, False, info


@pytest.mark.parametrize("make", [Battle, Epymarl])
def test_all_get_the_teams_reward_under_the_masks(make):
    report = evaluate(make, episodes=5)
    assert agent_means(report) == [4 + 4 + 1 + 1 + 1] * 2
    assert (report.state_shape, report.settings["env"]) == ((3,), make.__name__)


@pytest.mark.parametrize("make", [Battle, Epymarl])
def test_the_limit_is_a_truncation_and_can_be_lifted(make):
    assert last_flags(make(), {"agent_0": 1, "agent_1": 0}) == (5, False, True)
    assert agent_means(evaluate(make, horizon=8, episodes=3)) == [14, 14]
    value = evaluate(make, gamma=0.5, continuing=True, episodes=3).monte_carlo.mean
    assert value == pytest.approx(4 + 2 + 0.5)


def test_a_limit_that_cannot_be_lifted_is_no_end_of_a_continuing_task():
    class Fixed(Battle):
        episode_limit = property(lambda self: 5, lambda self, limit: None)

    with pytest.raises(ValueError, match="truncated after 5"):
        evaluate(Fixed(), continuing=True, episodes=3)


def test_an_expert_that_is_a_method_of_the_environment_does_not_reset_it():
    class WithExpert(Lottery):
        resets = 0

        def reset(self):
            self.resets += 1

        def expert(self, seen):
            return 0

    with_expert, plain = WithExpert(), WithExpert()
    evaluate(with_expert, with_expert.expert, episodes=3)
    evaluate(plain, episodes=3)
    assert with_expert.resets == plain.resets


def test_a_win_is_an_end_and_its_info_is_passed_on():
    env = steppable(Battle(won_at=1))
    env.reset(seed=0)
    _, _, terminated, truncated, infos = env.step({"agent_0": 1, "agent_1": 3})
    assert (terminated["agent_1"], truncated["agent_1"]) == (True, False)
    assert infos["agent_1"]["battle_won"]


def test_limits_and_seeds_reach_a_gymnasium_environment_behind_the_interface():
    pytest.importorskip("lbforaging")

    class Gymma:
        """As EPyMARL's wrapper of Gymnasium environments."""

        def __init__(self):
            self._env = gymnasium.make("Foraging-5x5-4p-1f-v3", disable_env_checker=True)

        def reset(self, seed=None, options=None):
            self.seen, _ = self._env.reset(seed=seed)

        def step(self, actions):
            self.seen, *rest = self._env.step(actions)
            return self.seen, *rest

        get_obs = get_state = lambda self: self.seen

        def get_avail_actions(self):
            return [[1, 0, 0, 0, 0, 0]] * 4

    assert evaluate(Gymma(), horizon=55, episodes=1).steps == 55
    env = steppable(Gymma())
    assert str(env.reset(seed=1)) == str(env.reset(seed=1))


class Lottery:
    """Has only the three methods, and a reward for each agent, drawn after `seed(seed)`."""

    get_obs = get_state = lambda self: np.zeros((2, 1))

    def get_avail_actions(self):
        return np.ones((2, 3))

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        pass

    def step(self, actions):
        return [self.rng.random(), 2.0], True, {}


def test_own_rewards_and_a_seed_method():
    first, second = (evaluate(Lottery(), episodes=5) for _ in range(2))
    assert agent_means(first)[1] == 2
    assert first.returns.tolist() == second.returns.tolist()
    assert len(set(first.returns)) == 5


def test_another_form_of_step_is_refused():
    env = Lottery()
    env.step = lambda actions: (0,) * 6
    with pytest.raises(ValueError, match="got 6 values"):
        evaluate(env)
