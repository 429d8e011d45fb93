"""An older API is told that it is older, and what to do."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from pettingzoo.utils.deprecated_module import DeprecatedModule
from toys import Counter, Payer

from marlpe import GymnasiumTeam, evaluate


class TakesNoSeed(Counter):
    def reset(self):
        return self.count


class GivesNoInfo(Counter):
    def reset(self, seed=None, options=None):
        return np.zeros(2)  # which would unpack like an observation and an info


class GivesDone(Counter):
    def step(self, action):
        return self.count, 1.0, True, {}


class TeamTakesNoSeed(Payer):
    def reset(self):
        return {}


class TeamGivesNoInfos(Payer):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0]


class TeamGivesDones(Payer):
    def step(self, actions):
        return super().step(actions)[:4]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (TimeLimit(TakesNoSeed(), 5), "TakesNoSeed follows an older API.*'seed'.*shimmy"),
        (GivesNoInfo(), r"older API: its reset\(\) must return \(observation, info\).*shimmy"),
        (GivesDone(), "older API.*got 4 values.*shimmy"),
        (TeamTakesNoSeed(), "older API.*takes no seed.*terminations and truncations"),
        (TeamGivesNoInfos(), r"older API: its reset\(\) must return \(observations, infos\)"),
        (TeamGivesDones(), "older API.*four values.*terminations and truncations"),
        (DeprecatedModule("simple_spread", 3, 4), "older version.*pass the id"),
        (gymnasium, "is a module.*parallel_env"),
        ("simple_spread_v3", "older version.*Did you mean 'mpe/simple_spread-v4'"),
        ("pettingzoo.mpe.simple_spread_v3", "older version.*'mpe/simple_spread-v4'"),
        ("pettingzoo.mpe:simple_spread_v3", "older version.*'mpe/simple_spread-v4'"),
    ],
)
def test_older_forms_are_named(env, message):
    with pytest.raises(ValueError, match=message):
        evaluate(env, episodes=3)


def test_gyms_environments_and_ids_are_older_and_the_remedy_works():
    gym = pytest.importorskip("gym")
    shimmy = pytest.importorskip("shimmy")

    class Old(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, 3.0, True, False, {}

    for use in (evaluate, GymnasiumTeam):
        with pytest.raises(ValueError, match="written for gym, which is an older API.*shimmy"):
            use(Old())
    gym.register("OnlyInGym-v0", Old, disable_env_checker=True)
    with pytest.raises(ValueError, match="registered only with gym.*GymV26CompatibilityV0"):
        evaluate("OnlyInGym-v0")
    report = evaluate(shimmy.GymV26CompatibilityV0("OnlyInGym-v0"), episodes=3)
    assert report.episode_return.mean == 3
