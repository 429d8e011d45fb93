"""Each interface beside the plain script that a user would write in its place.

The sides take turns with the default threads, and the least time of each counts. Every side makes
its environments within that time. The table gives our cost, so a ratio above 1 is a loss.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import gymnasium
import mpe2  # noqa: F401 - registers its ids
import numpy as np
import pettingzoo
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from timing import heading, row

import marlpe
from marlpe.envs import NavigationBatch

COPIES = 32
NAVIGATION = "marlpe/navigation"
SPREAD = "mpe/simple_spread"


class Drift(pettingzoo.ParallelEnv):
    """Agents watch numbers drift for 50 steps. It is so cheap that our own cost shows."""

    def __init__(self, n_agents, n_numbers):
        self.possible_agents = [f"agent_{i}" for i in range(n_agents)]
        self.shape = n_agents, n_numbers
        seen, chosen = gymnasium.spaces.Box(0, 1, (n_numbers,)), gymnasium.spaces.Discrete(2)
        self.observation_space, self.action_space = lambda agent: seen, lambda agent: chosen

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, self.possible_agents
        self.numbers = self.rng.random(self.shape, np.float32)
        return dict(zip(self.agents, self.numbers, strict=True)), {}

    def step(self, actions):
        self.time += 1
        self.numbers = 0.9 * self.numbers + 0.1 * self.rng.random(self.shape, np.float32)
        seen = dict(zip(self.agents, self.numbers, strict=True))
        rewards = {agent: float(seen[agent][0]) - action for agent, action in actions.items()}
        self.agents = self.agents if self.time < 50 else []
        return seen, rewards, dict.fromkeys(seen, False), dict.fromkeys(seen, not self.agents), {}


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def by_first(observation):
    return int(observation[0] > 0.5)


def gymnasium_loop(name, policy, episodes):
    env = gymnasium.make(name)
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        ends = [False]
        while not any(ends):
            action = env.action_space.sample() if policy == "random" else policy(observation)
            observation, _, *ends, _ = env.step(action)


def parallel_loop(name_or_maker, policy, episodes):
    env = name_or_maker() if callable(name_or_maker) else pettingzoo.make("parallel", name_or_maker)
    for episode in range(episodes):
        seen, _ = env.reset(seed=episode)
        while env.agents:
            if policy == "random":
                seen, *_ = env.step({a: env.action_space(a).sample() for a in env.agents})
            else:
                seen, *_ = env.step({a: policy(seen[a]) for a in env.agents})


def turns_loop(name, policy, episodes):
    env = pettingzoo.make("aec", name)
    for episode in range(episodes):
        env.reset(seed=episode)
        for agent in env.agent_iter():
            seen, _, *ends, _ = env.last()
            env.step(None if any(ends) else env.action_space(agent).sample(seen["action_mask"]))


def copies_loop(name, act, episodes, seed=0):
    """The agents' mean returns in so many episodes of an mpe2 environment, (episodes,).

    `act` takes observations, (B, N, d), and gives actions, (B, N). Episode k has the seed
    `seed + k`.
    """
    envs = [pettingzoo.make("parallel", name) for _ in range(min(COPIES, episodes))]
    agents = envs[0].possible_agents
    returns = []
    for first in range(0, episodes, COPIES):
        playing = envs[: episodes - first]
        seen = [env.reset(seed=seed + first + k)[0] for k, env in enumerate(playing)]
        totals = [0.0] * len(playing)
        while playing[0].agents:  # all episodes of mpe2 are equally long
            actions = act(np.array([[each[agent] for agent in agents] for each in seen])).tolist()
            for k, env in enumerate(playing):
                seen[k], rewards, *_ = env.step(dict(zip(agents, actions[k], strict=True)))
                totals[k] += sum(rewards.values())
        returns += totals
    for env in envs:
        env.close()
    return np.array(returns) / len(agents)


def navigation_loop(act, episodes, seed=0):
    """The same on `NavigationBatch`."""
    envs = NavigationBatch(COPIES)
    envs.reset(seed=seed)
    returns = []
    for _ in range(0, episodes, COPIES):
        totals = 0.0
        for _ in range(envs.max_cycles):
            totals += envs.step(act(envs.observations)).rewards
        returns.append(totals.mean(1))
    return np.concatenate(returns)[:episodes]


def new_actor(name):
    """Two hidden layers of 64, which give logits."""
    env = pettingzoo.make("parallel", name)
    agent = env.possible_agents[0]
    return torch.nn.Sequential(
        torch.nn.Linear(env.observation_space(agent).shape[0], 64),
        torch.nn.Tanh(),
        torch.nn.Linear(64, 64),
        torch.nn.Tanh(),
        torch.nn.Linear(64, int(env.action_space(agent).n)),
    )


@torch.no_grad()
def sampled(actor, observations):
    chances = actor(torch.as_tensor(observations)).softmax(-1)
    actions = torch.multinomial(chances.flatten(end_dim=-2), 1)
    return actions.reshape(chances.shape[:-1]).numpy()


def stable_baselines_loop(name, model, episodes):
    evaluate_policy(model, make_vec_env(name, COPIES, seed=0), episodes)


def evaluations():
    """The label of each row, and its runs: the loop, and ours without and with the critic."""

    def runs(env, policy, episodes, loop):
        ours = partial(marlpe.evaluate, env, policy, episodes=episodes, progress=False)
        return loop, partial(ours, critic=None), ours

    for label, env, policy, episodes, loop in [
        ("CartPole, a function", "CartPole-v1", balance, 40, gymnasium_loop),
        ("Pendulum, random", "Pendulum-v1", "random", 50, gymnasium_loop),
        ("Blackjack, random", "Blackjack-v1", "random", 3000, gymnasium_loop),
        ("simple_spread, random", SPREAD, "random", 100, parallel_loop),
        ("simple, random", "mpe/simple", "random", 300, parallel_loop),
        ("connect_four, random", "classic/connect_four", "random", 100, turns_loop),
        ("200 agents, a function", partial(Drift, 200, 8), by_first, 20, parallel_loop),
        ("2,000 numbers, a function", partial(Drift, 4, 500), by_first, 100, parallel_loop),
    ]:
        plain = partial(loop, env, policy, episodes)
        yield f"{label}, {episodes:,} episodes", runs(env, policy, episodes, plain)

    for name, episodes in (SPREAD, 10), (SPREAD, 128), (NAVIGATION, 1000):
        actor = new_actor(name)
        loop = navigation_loop if name == NAVIGATION else partial(copies_loop, name)
        plain = partial(loop, partial(sampled, actor), episodes)
        label = f"{name.split('/')[1]}, a torch actor in batches, {episodes:,} episodes"
        yield label, runs(name, marlpe.TorchPolicy(actor, sample=True), episodes, plain)

    model = PPO("MlpPolicy", "Pendulum-v1", seed=0, device="cpu")
    plain = partial(stable_baselines_loop, "Pendulum-v1", model, 128)
    label = f"Pendulum, against `evaluate_policy` on {COPIES} environments, 128 episodes"
    yield label, runs("Pendulum-v1", model, 128, plain)


def others(folder):
    """Likewise. Streams and saving have no critic, and a log is evaluated with one."""
    settings = {"policies": {"a": by_first, "b": by_first}, "episodes": 50, "progress": False}
    compare = partial(marlpe.compare, SPREAD, **settings)
    plain = partial(parallel_loop, SPREAD, by_first, 100)
    yield (
        "`compare`, two functions on simple_spread",
        (plain, partial(compare, critic=None), compare),
    )

    def take(calls, steps):
        stream = marlpe.FeatureStream("CartPole-v1", balance)
        for _ in range(calls):
            stream.take(steps)

    plain = partial(gymnasium_loop, "CartPole-v1", balance, 10)  # of 500 steps
    yield "`FeatureStream` on CartPole, 5,000 steps at once", (plain, partial(take, 1, 5000))
    yield "the same, a step a call", (plain, partial(take, 5000, 1))

    log = marlpe.FeatureStream(NAVIGATION).take(20_000)

    def least_squares():
        changes = log.features - 0.99 * log.next_features * ~log.terminated[:, None]
        np.linalg.lstsq(log.features.T @ changes, log.features.T @ log.rewards)

    def through_numpy():
        np.savez(folder / "plain.npz", log.features, log.next_features, log.rewards)
        dict(np.load(folder / "plain.npz"))

    def through_marlpe():
        log.save(folder / "log.npz")
        marlpe.Transitions.load(folder / "log.npz")

    ours = partial(marlpe.evaluate, log, progress=False)
    yield "a log of 20,000 steps, against NumPy's LSTD", (least_squares, None, ours)
    yield "saving and loading it, against `savez`", (through_numpy, through_marlpe)


def least_times(runs, turns):
    """Each run's. The first turn also imports and compiles."""
    times = np.full((turns, 3), np.nan)
    for turn in times:
        for k, run in enumerate(runs):
            if run:
                before = perf_counter()
                run()
                turn[k] = perf_counter() - before
    return times.min(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turns = parser.parse_args().turns
    torch.manual_seed(0)
    heading("As a cost", "work", "the plain script, s", "without a critic", "with the default one")
    with tempfile.TemporaryDirectory() as folder:
        for label, runs in [*evaluations(), *others(Path(folder))]:
            plain, *ours = least_times(runs, turns)
            ratios = ("" if np.isnan(each) else f"{each / plain:.2f}" for each in ours)
            row(label, f"{plain:.2f}", *ratios)
