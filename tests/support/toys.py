"""Tiny environments whose values can be worked out by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

BOX = spaces.Box(-np.inf, np.inf, (1,), np.float64)


class Payer(ParallelEnv):
    """Pays each agent its fixed reward, from step `joins` to step `leaves`. It shows the time."""

    def __init__(self, rewards=(1.0, 1.0), max_cycles=5, leaves=None, joins=None, labels=None):
        self.possible_agents = list(labels or (f"agent_{i}" for i in range(len(rewards))))
        self.pay = dict(zip(self.possible_agents, rewards, strict=True))
        self.leaves = dict(
            zip(self.possible_agents, leaves or [np.inf] * len(rewards), strict=True)
        )
        self.joins = dict(zip(self.possible_agents, joins or [0] * len(rewards), strict=True))
        self.max_cycles = max_cycles
        self.metadata, self.render_mode = {"name": "payer"}, None
        self.choices = spaces.Discrete(3)  # one object for all agents, as in some real ones
        self.resets, self.closed, self.actions = 0, False, []

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return self.choices

    def observe(self, agent):
        return np.array([float(self.time)])

    def reward(self, agent, action):
        return self.pay[agent]

    def is_over(self):
        return self.max_cycles is not None and self.time >= self.max_cycles

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.resets += 1
        self.agents = [a for a in self.possible_agents if self.joins[a] == 0]
        return {a: self.observe(a) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.actions = [*self.actions[-99:], actions]
        rewards = {a: self.reward(a, actions[a]) for a in self.agents}
        self.time += 1
        seen = self.agents + [a for a in self.possible_agents if self.joins[a] == self.time]
        terminated = {a: self.time >= self.leaves[a] for a in seen}
        truncated = {a: self.is_over() for a in seen}
        self.agents = [a for a in seen if not (terminated[a] or truncated[a])]
        observations = {a: self.observe(a) for a in seen}
        return (
            observations,
            dict.fromkeys(seen, 0.0) | rewards,
            terminated,
            truncated,
            {a: {} for a in seen},
        )

    def close(self):
        self.closed = True


class OneState(Payer):
    def observe(self, agent):
        return np.ones(1)


class FixedLimit(OneState):
    """Its limit is out of sight, so it cannot be lifted."""

    def __init__(self, limit):
        super().__init__(max_cycles=None)
        self.is_over = lambda: self.time >= limit


class PaidForAction(Payer):
    """Pays the action itself, plus noise that the action does not change."""

    def reward(self, agent, action):
        return action + self.rng.normal()


class Counter(gymnasium.Env):
    """Counts from 0 up to `last`, and pays 1 a step. It reuses its observation's array."""

    observation_space, action_space = BOX, spaces.Discrete(2)

    def __init__(self, last=3):
        self.last, self.count = last, np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.zeros(1)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, bool(self.count[0] == self.last), False, {}


class ShortOrLong(Counter):
    """Lasts 1 step or 39, with equal chance: the mean return is 20."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.last = self.np_random.choice([1, 39])
        return result


def coin(observation):
    """A policy that draws from NumPy's global generator."""
    return np.random.randint(2)  # noqa: NPY002


def scripted_navigator(i):
    """Agent i of simple_spread heads for landmark i."""

    def act(observation):
        aim = observation[4 + 2 * i : 6 + 2 * i] - 0.4 * observation[:2]
        axis = int(abs(aim[1]) > abs(aim[0]))
        return 0 if abs(aim[axis]) < 0.1 else 1 + 2 * axis + int(aim[axis] > 0)

    return act


SCRIPTED = {f"agent_{i}": scripted_navigator(i) for i in range(3)}


class Drift(gymnasium.Env):
    """Three steps from a normal start x. Each pays x, the action (0 or 1), and a little noise."""

    observation_space, action_space = BOX, spaces.Discrete(2)

    def __init__(self, noise=0.1):
        self.noise = noise

    def draw_start(self):
        return self.np_random.normal(1.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.draw_start(), 0
        return np.array([self.x]), {}

    def step(self, action):
        self.time += 1
        reward = self.x + 2 * action + self.noise * self.np_random.normal()
        return np.array([self.x]), reward, False, self.time == 3, {}
