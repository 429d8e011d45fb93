"""PPO on cooperative navigation, with a central critic or a decentralized one.

    --task spread      simple_spread with 3 agents, who share one actor
    --task opposite    6 agents on a ring, each with an actor of its own. Each is paid for the
                       opposite agent's distance to its landmark, so none learns without the others.

    --critic central   one value network, trained on the team's reward
    --critic marlpe    a network for each agent, trained on its own reward, and the team's advantage
    --critic private   the same, but each agent follows the advantage of its own reward

It writes a learning curve, and a policy that evaluate_saved_policy.py scores on mpe2.
"""

import argparse
import json
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track
from torch import nn

from marlpe.critics import Network, NeuralTD
from marlpe.envs import NavigationBatch

GAMMA, LAMBDA, CLIP, ENTROPY, STEP_SIZE = 0.95, 0.8, 0.2, 0.01, 3e-3
STEPS, EPOCHS, MINIBATCHES, WIDTH = 25, 4, 4, 64  # a rollout is one episode of each copy


class Spread:
    """Actors see their observations, and critics see all of them and the clock."""

    n_agents, n_actors = 3, 1
    critic_epochs = 2  # for every kind of critic

    def __init__(self, n_copies):
        self.envs = NavigationBatch(n_copies, self.n_agents, max_cycles=STEPS)

    def inputs(self, observations, step):
        """What the actors see, (..., N, k), and what the critics see, (..., d)."""
        observations = torch.as_tensor(observations)
        return observations, with_clock(observations.flatten(-2), step)

    def rewards(self, outcome):
        return outcome.rewards


class Opposite(Spread):
    """Critics see each agent's velocity, position and way to its own landmark."""

    n_agents = n_actors = 6
    critic_epochs = 4

    def inputs(self, observations, step):
        observations, n = torch.as_tensor(observations), self.n_agents
        own = torch.tensor([[0, 1, 2, 3, 4 + 2 * i, 5 + 2 * i] for i in range(n)])
        own = observations[..., torch.arange(n)[:, None], own]
        others = observations[..., 4 + 2 * n : 2 + 4 * n]
        return torch.cat([own, others], -1), with_clock(own.flatten(-2), step)

    def rewards(self, outcome):
        return -np.roll(outcome.distances, self.n_agents // 2, axis=1) - outcome.collisions


def with_clock(inputs, step):
    return torch.cat([inputs, torch.full((*inputs.shape[:-1], 1), 2 * step / STEPS - 1)], -1)


class Actors(nn.Module):
    """One network for each agent, or one for all: (B, N, k) -> log-probabilities, (B, N, 5)."""

    def __init__(self, n_inputs, n_actors):
        super().__init__()
        shapes = (n_inputs, WIDTH), (WIDTH, WIDTH), (WIDTH, 5)
        self.weights = nn.ParameterList(
            gain * torch.randn(n_actors, rows, columns) / rows**0.5
            for (rows, columns), gain in zip(shapes, (1.4, 1.4, 0.01), strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(n_actors, 1, columns) for _, columns in shapes)

    def forward(self, inputs):
        by_agent = inputs.transpose(0, 1)
        hidden = by_agent.reshape(len(self.weights[0]), -1, inputs.shape[-1])
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu() if layer else hidden, weight)
        # The softmax is several times as fast when the five actions are not the last axis.
        return hidden.reshape(*by_agent.shape[:2], 5).mT.log_softmax(1).permute(2, 0, 1)


def value_network(n_inputs):
    hidden = nn.Linear(n_inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(WIDTH, 1))


class CentralCritic:
    """What marlpe replaces: the usual advantage block and value loss, on the team's reward."""

    def __init__(self, n_inputs, step_size, epochs):
        self.network, self.step_size, self.time = value_network(n_inputs), step_size, 0
        self.optimizer = torch.optim.Adam(self.network.parameters(), fused=True)
        self.centre, self.scale = 0.0, 1.0
        self.epochs = epochs

    @torch.no_grad()
    def value(self, states):
        return self.centre + self.scale * self.network(states)

    def advantages_then_update(self, states, rewards, next_states, terminated):
        values, goes_on = self.value(states), ~terminated[..., None]
        errors = rewards.mean(-1, keepdim=True) + GAMMA * goes_on * self.value(next_states) - values
        advantages, later = torch.zeros_like(errors), 0
        for t in reversed(range(STEPS)):
            advantages[t] = later = errors[t] + GAMMA * LAMBDA * goes_on[t] * later

        returns, pace = (values + advantages).flatten(0, 1), max(STEPS / (self.time + STEPS), 0.01)
        self.centre += pace * (returns.mean() - self.centre)
        self.scale += pace * (returns.std() - self.scale)
        states, targets = states.flatten(0, 1), (returns - self.centre) / self.scale
        self.optimizer.param_groups[0]["lr"] = self.step_size(self.time)
        for batch in minibatches(len(states), self.epochs):
            self.optimizer.zero_grad()
            (self.network(states[batch]) - targets[batch]).square().mean().backward()
            self.optimizer.step()
        self.time += STEPS
        return advantages.expand_as(rewards)


def minibatches(n_samples, epochs):
    for _ in range(epochs):
        yield from torch.randperm(n_samples).chunk(MINIBATCHES)


@torch.no_grad()
def play(task, actors):
    """One episode of every copy, as tensors whose first axes are (T, B)."""
    rows = []
    inputs, states = task.inputs(task.envs.observations, 0)
    for step in range(STEPS):
        log_chances = actors(inputs)
        actions = (log_chances - (-torch.rand_like(log_chances).log()).log()).argmax(-1, True)
        outcome = task.envs.step(actions[..., 0])
        next_inputs, next_states = task.inputs(outcome.observations, step + 1)
        rewards = torch.as_tensor(task.rewards(outcome), dtype=torch.float32)
        # The time limit is part of the task, and the critics see the clock. So it terminates.
        ended = torch.as_tensor(outcome.truncated)
        rows.append(
            (inputs, actions, log_chances.gather(-1, actions), states, rewards, next_states, ended)
        )
        inputs, states = next_inputs, next_states
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def improve(actors, optimizer, inputs, actions, old_log_chances, advantages):
    """PPO's clipped steps. Each agent's loss holds only its own actions and advantages."""
    advantages = (advantages - advantages.mean((0, 1))) / (advantages.std((0, 1)) + 1e-8)
    data = [
        each.flatten(0, 1) for each in (inputs, actions, old_log_chances, advantages[..., None])
    ]
    for batch in minibatches(len(data[0]), EPOCHS):
        seen, chosen, old, advantage = (each[batch] for each in data)
        log_chances = actors(seen)
        ratio = (log_chances.gather(-1, chosen) - old).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(log_chances.exp() * log_chances).sum(-1)
        optimizer.zero_grad()
        (-gain.mean() - ENTROPY * entropy.mean()).backward()
        optimizer.step()


def explained_variances(critic, states, rewards):
    """How much of the variance of the team's discounted return each agent's values explain."""
    returns = rewards.mean(-1, keepdim=True).numpy()
    for t in reversed(range(STEPS - 1)):
        returns[t] += GAMMA * returns[t + 1]
    return 1 - np.square(np.asarray(critic.value(states)) - returns).mean((0, 1)) / returns.var()


def train(task, kind, n_rollouts, seed):
    """The trained actors, their critic, and the team's mean return in each rollout."""
    torch.manual_seed(seed)
    inputs, states = task.inputs(task.envs.reset(seed), 0)
    actors = Actors(inputs.shape[-1], task.n_actors)
    optimizer = torch.optim.Adam(actors.parameters(), fused=True)

    def step_size(time):
        return STEP_SIZE * (1 - time / (n_rollouts * STEPS))

    if kind == "central":
        critic = CentralCritic(states.shape[-1], step_size, task.critic_epochs)
    else:
        critic = NeuralTD(
            Network.ring(task.envs.agents),
            states.shape[-1],
            gamma=GAMMA,
            lam=LAMBDA,
            n_copies=len(states),
            module=value_network,
            optimizer=partial(torch.optim.Adam, fused=True),
            step_size=step_size,
            rollout=STEPS,
            epochs=task.critic_epochs,
            batch_size=STEPS * len(states) // MINIBATCHES,
            local_steps=task.critic_epochs * MINIBATCHES,  # one round a rollout
            seed=seed,
        )

    curve = []
    for rollout in track(range(n_rollouts), "Training", console=Console(stderr=True)):
        inputs, actions, log_chances, *samples = play(task, actors)
        if kind == "central":
            advantages = critic.advantages_then_update(*samples)
        else:
            advantages, _ = critic.advantages(*samples, share=kind == "marlpe", gae_lambda=LAMBDA)
            critic.update(*samples)
        optimizer.param_groups[0]["lr"] = step_size(rollout * STEPS)
        improve(actors, optimizer, inputs, actions, log_chances, advantages)
        curve.append(STEPS * samples[1].mean().item())
    return actors, critic, curve


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--task", choices=["spread", "opposite"], default="spread")
    parser.add_argument("--critic", choices=["marlpe", "central", "private"], default="marlpe")
    parser.add_argument("--rollouts", type=int, default=1200)
    parser.add_argument("--copies", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("ppo"), help="a folder for the results")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    kind = {"spread": Spread, "opposite": Opposite}[options.task]
    start, start_cpu = time.perf_counter(), time.process_time()
    actors, critic, curve = train(
        kind(options.copies), options.critic, options.rollouts, options.seed
    )
    result = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - start_cpu,
    }

    unseen = kind(2000)
    unseen.envs.reset(options.seed + 1000)
    *_, states, rewards, _, _ = play(unseen, actors)
    result["first_return"], result["last_return"] = curve[0], STEPS * rewards.mean().item()
    result["explained_variances"] = explained_variances(critic, states, rewards).tolist()
    if options.critic != "central":
        result["traffic"] = asdict(critic.traffic)
    print(json.dumps(result, indent=2))

    torch.save(actors.state_dict(), options.out / "policy.pt")
    (options.out / "result.json").write_text(json.dumps(result | {"curve": curve}))
    axes = Figure(figsize=(5, 3), layout="constrained").subplots()
    axes.plot(curve)
    axes.set(xlabel="rollouts", ylabel="team return", title=f"{options.task}, {options.critic}")
    axes.figure.savefig(options.out / "curve.png")


if __name__ == "__main__":
    main()
