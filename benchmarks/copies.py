"""`evaluate(critic=None)` beside the loop that a user would write to batch an actor over 32 copies.

All run on one core and take turns, and the least processor time of each counts. Every side makes
its environments within that time.
"""

import argparse
from functools import partial
from time import process_time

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


def least_times(runs, turns):
    """Each run's, after a turn that imports and compiles."""
    times = np.empty((1 + turns, len(runs)))
    for turn in times:
        for k, run in enumerate(runs):
            before = process_time()
            run()
            turn[k] = process_time() - before
    return times[1:].min(0)


def beside_loops(names, episodes, turns):
    columns = "environment", "the loop, s", "`BatchPolicy`, times that", "`TorchPolicy`, times that"
    heading(f"{episodes:,} episodes, beside a loop over {COPIES} copies", *columns)
    for name in names:
        actor = new_actor(name)
        act = partial(sampled, actor)
        loop = navigation_loop if name == NAVIGATION else partial(copies_loop, name)
        evaluate = partial(marlpe.evaluate, name, episodes=episodes, critic=None, progress=False)
        policies = [marlpe.BatchPolicy(act), marlpe.TorchPolicy(actor, sample=True)]
        runs = [partial(loop, act, episodes), *(partial(evaluate, each) for each in policies)]
        bare, *ours = least_times(runs, turns)
        row(name, f"{bare:.3f}", *(f"{each / bare:.2f}" for each in ours))


def beside_stable_baselines(names, episodes, turns):
    columns = "environment", "`evaluate`, s", "one environment, s", f"{COPIES} environments, s"
    heading(f"{episodes:,} episodes of a PPO model, beside `evaluate_policy`", *columns)
    for name in names:
        model = PPO("MlpPolicy", name, seed=0, device="cpu")
        runs = [
            partial(marlpe.evaluate, name, model, episodes=episodes, critic=None, progress=False),
            partial(evaluate_on_copies, model, name, episodes, 1),
            partial(evaluate_on_copies, model, name, episodes, COPIES),
        ]
        row(name, *(f"{each:.2f}" for each in least_times(runs, turns)))


def evaluate_on_copies(model, name, episodes, n_envs):
    return evaluate_policy(model, make_vec_env(name, n_envs, seed=0), episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--names", nargs="*", default=["mpe/simple_spread", "mpe/simple", NAVIGATION]
    )
    parser.add_argument("--gymnasium", nargs="*", default=["CartPole-v1", "Pendulum-v1"])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    beside_loops(options.names, options.episodes, options.turns)
    beside_stable_baselines(options.gymnasium, options.episodes, options.turns)
