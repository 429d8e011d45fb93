"""TorchRL's multi-agent PPO on VMAS navigation, with its own central critic or with marlpe's.

    --critic central   TorchRL's value network, `GAE` and value loss, on the team's reward
    --critic marlpe    a network for each agent, trained on its own reward, and the team's advantage

The actor, the collector and `ClipPPOLoss` are the same for both. Needs torchrl and vmas.
"""

import argparse
import json
import time

import torch
from rich.console import Console
from rich.progress import track
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import VmasEnv
from torchrl.modules import MultiAgentMLP, ProbabilisticActor, TanhNormal
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from marlpe.critics import Network, NeuralTD

GAMMA, LAMBDA, STEP_SIZE, MAX_GRAD_NORM = 0.95, 0.9, 2e-3, 1.0
AGENTS, TIME_LIMIT, STEPS, EPOCHS, MINIBATCHES = 3, 100, 25, 4, 4
OBSERVATION, ACTION, REWARD = (("agents", name) for name in ("observation", "action", "reward"))


def marlpe_critic(n_observed, n_copies, seed):
    """No value network for the loss, and a function that writes advantages and then learns."""
    settings = {"gamma": GAMMA, "lam": LAMBDA, "rollout": STEPS, "max_grad_norm": MAX_GRAD_NORM}
    network, d = Network.ring(AGENTS), AGENTS * n_observed
    critic = NeuralTD(network, d, n_copies=n_copies, epochs=EPOCHS, seed=seed, **settings)

    def add_advantages(data):
        now = data.transpose(0, 1)  # TorchRL has (B, T), and marlpe (T, B)
        after = now["next"]
        states, next_states = now[OBSERVATION].flatten(-2), after[OBSERVATION].flatten(-2)
        flags = after["terminated"][..., 0], after["done"][..., 0]
        samples = states, after[REWARD][..., 0], next_states, *flags
        advantages, _ = critic.advantages(*samples, share=True, gae_lambda=LAMBDA)
        critic.update(*samples)
        data["advantage"] = advantages.transpose(0, 1)[..., None]

    return None, add_advantages


def central_critic(n_observed, n_copies, seed):
    """A value network for the loss to train, and a function that writes advantages."""
    values = TensorDictModule(mlp(n_observed, 1, centralized=True), [OBSERVATION], ["state_value"])
    gae = GAE(gamma=GAMMA, lmbda=LAMBDA, value_network=values, deactivate_vmap=True)

    @torch.no_grad()
    def add_advantages(data):
        rewards = data["next"][REWARD]
        data["next", "reward"] = rewards.mean(-2, keepdim=True).expand_as(rewards)
        for flag in ("done", "terminated"):
            data["next", "agents", flag] = data["next", flag][..., None].expand_as(rewards)
        gae(data)

    gae.set_keys(done=("agents", "done"), terminated=("agents", "terminated"))
    return values, add_advantages


def mlp(n_inputs, n_outputs, centralized):
    shape = {"depth": 2, "num_cells": 64, "activation_class": torch.nn.ReLU}
    return MultiAgentMLP(
        n_inputs, n_outputs, AGENTS, centralized=centralized, share_params=True, **shape
    )


def make_env(n_copies, seed):
    """Each agent is paid for nearing its own goal, and pays for its own collisions."""
    task = {"n_agents": AGENTS, "shared_rew": False, "max_steps": TIME_LIMIT}
    return VmasEnv("navigation", num_envs=n_copies, seed=seed, **task)


def make_actor(n_observed):
    network = torch.nn.Sequential(mlp(n_observed, 4, centralized=False), NormalParamExtractor())
    parameters = [("agents", "loc"), ("agents", "scale")]
    return ProbabilisticActor(
        TensorDictModule(network, [OBSERVATION], parameters),
        in_keys=parameters,
        out_keys=[ACTION],
        distribution_class=TanhNormal,
        return_log_prob=True,
    )


def train(make_critic, n_rollouts, n_copies, seed):
    """The trained actor."""
    env = make_env(n_copies, seed)
    torch.manual_seed(seed)
    n_observed = env.observation_spec[OBSERVATION].shape[-1]
    actor = make_actor(n_observed)
    value_network, add_advantages = make_critic(n_observed, n_copies, seed)
    loss = ClipPPOLoss(
        actor,
        value_network,
        entropy_coeff=1e-3,
        normalize_advantage=True,
        normalize_advantage_exclude_dims=(-2,),
    )
    loss.set_keys(action=ACTION)
    optimizer = torch.optim.Adam(loss.parameters(), STEP_SIZE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_rollouts)

    size = STEPS * n_copies
    collector = Collector(
        env,
        actor,
        frames_per_batch=size,
        total_frames=n_rollouts * size,
        auto_register_policy_transforms=False,
    )
    for data in track(collector, "Training", n_rollouts, console=Console(stderr=True)):
        add_advantages(data)
        rows = data.reshape(-1)
        for _ in range(EPOCHS):
            for batch in torch.randperm(size).chunk(MINIBATCHES):
                terms = loss(rows[batch])
                optimizer.zero_grad()
                sum(term for name, term in terms.items() if name.startswith("loss")).backward()
                torch.nn.utils.clip_grad_norm_(loss.parameters(), MAX_GRAD_NORM)
                optimizer.step()
        schedule.step()
    collector.shutdown()
    return actor


@torch.no_grad()
def score(actor, n_episodes):
    """The team's mean return, on the same new starts for every actor."""
    after = make_env(n_episodes, seed=10**6).rollout(TIME_LIMIT, actor, break_when_any_done=False)[
        "next"
    ]
    done = after["done"].int()
    is_first_episode = done.cumsum(1) - done == 0
    return (after[REWARD].mean(-2) * is_first_episode).sum(1).mean().item()


def main():
    critics = {"marlpe": marlpe_critic, "central": central_critic}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--critic", choices=critics, default="marlpe")
    parser.add_argument("--rollouts", type=int, default=100)
    parser.add_argument("--copies", type=int, default=128)
    parser.add_argument("--episodes", type=int, default=1000, help="on which the actor is scored")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    start = time.process_time()
    actor = train(critics[options.critic], options.rollouts, options.copies, options.seed)
    seconds = time.process_time() - start
    print(json.dumps({"return": score(actor, options.episodes), "cpu_seconds": seconds}, indent=2))


if __name__ == "__main__":
    main()
