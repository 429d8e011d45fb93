"""Score the policy that ppo_navigation.py saved on the real mpe2, beside the random policy."""

import argparse
from pathlib import Path

import torch
from ppo_navigation import GAMMA, Actors

import marlpe


def load_policy(path):
    """The shared actor of the task "spread", as a policy that draws its actions."""
    actors = Actors(n_inputs=18, n_actors=1)
    try:
        actors.load_state_dict(torch.load(path))
    except RuntimeError:
        raise SystemExit(f"{path} is not a policy from `ppo_navigation.py --task spread`") from None
    return marlpe.TorchPolicy(actors, sample=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, nargs="?", default=Path("ppo/policy.pt"))
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="saved_policy.png")
    options = parser.parse_args()

    policies = {"random": "random", "trained": load_policy(options.policy)}
    comparison = marlpe.compare(
        "mpe/simple_spread", policies, gamma=GAMMA, episodes=options.episodes, seed=options.seed
    )
    for name, report in comparison.reports.items():
        mean, low, high = report.episode_return
        print(f"{name}: episode return {mean:.2f} (95%: {low:.2f} to {high:.2f})")
    comparison.plot().savefig(options.plot)
