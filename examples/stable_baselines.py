"""Train a policy with Stable-Baselines3, save it, and evaluate the saved file in both libraries.

Needs `pip install stable-baselines3`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import marlpe

ENV = "CartPole-v1"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--training-steps", type=int, default=4096)
parser.add_argument("--episodes", type=int, default=100)
options = parser.parse_args()
torch.set_num_threads(1)  # faster for a network this small

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "policy.zip")
    PPO("MlpPolicy", ENV, seed=0, device="cpu").learn(options.training_steps).save(path)
    model = PPO.load(path, device="cpu")

# Like evaluate_policy, marlpe takes the model's most likely action, in one call for many copies of
# the environment. To sample its actions instead, pass
# `functools.partial(model.predict, deterministic=False)`.
report = marlpe.evaluate(ENV, model, episodes=options.episodes)
print(report)

returns, _ = evaluate_policy(
    model,
    make_vec_env(ENV, n_envs=10, seed=1),
    n_eval_episodes=options.episodes,
    return_episode_rewards=True,
)
half_width = 1.96 * np.std(returns, ddof=1) / np.sqrt(len(returns))
ours = report.episode_return
print(f"\nmarlpe.evaluate: {ours.mean:.1f} +- {ours.high - ours.mean:.1f}")
print(f"evaluate_policy: {np.mean(returns):.1f} +- {half_width:.1f}")
