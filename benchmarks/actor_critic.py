"""`advantages` beside TorchRL's GAE, and the speed and accuracy of `NeuralTD`.

Sides take turns on one thread, and the least CPU time of each counts.
"""

import argparse
import copy
import runpy
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import marlpe
from marlpe.critics import ConsensusLSTD, Network, NeuralTD
from marlpe.wrappers.features import Clock, Flattened

GAMMA, LAMBDA, D = 0.95, 0.8, 54


def race(sides, repeats):
    def seconds(side):
        start = time.process_time()
        side()
        return time.process_time() - start

    return np.min([[seconds(side) for side in sides] for _ in range(repeats)], axis=0)


def mlp(d):
    return nn.Sequential(
        nn.Linear(d, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def advantages():
    """Both sides find the values too, from float32 tensors and the same linear weights."""
    from tensordict import TensorDict
    from tensordict.nn import TensorDictModule
    from torchrl.objectives.value import GAE

    print(
        "| T, B, N | `advantages`, ms | times as fast as TorchRL | with `share=True` "
        "| `value`, times as fast as the bare product |"
    )
    print("|---" * 5 + "|")
    for t, b, n in (25, 128, 3), (128, 8, 9), (2048, 1, 3), (128, 256, 9), (64, 64, 100):
        states, next_states = torch.randn(2, t, b, D)
        rewards, (stopped, cut) = torch.randn(t, b, n), torch.rand(2, t, b) < 0.02
        linear = nn.Sequential(nn.Linear(D, n, bias=False), nn.Unflatten(-1, (n, 1)))
        critic = ConsensusLSTD(
            Network.ring(n), D, gamma=GAMMA, n_copies=b, initial_weights=linear[0].weight
        )
        ours = partial(
            critic.advantages, states, rewards, next_states, stopped, cut, gae_lambda=LAMBDA
        )
        after = {"state": next_states, "reward": rewards[..., None]}
        for name, flags in {"terminated": stopped, "done": stopped | cut}.items():
            after[name] = flags[..., None, None].expand(t, b, n, 1)
        data = TensorDict({"state": states, "next": after}, [t, b]).transpose(0, 1).contiguous()
        values = TensorDictModule(linear, ["state"], ["state_value"])
        peers = [
            partial(GAE(gamma=GAMMA, lmbda=LAMBDA, value_network=values, **options), data.clone())
            for options in (
                {"vectorized": vectorized, "deactivate_vmap": plain}
                for vectorized in (False, True)
                for plain in (False, True)
            )
        ]
        expected = peers[0]()["advantage"][..., 0].transpose(0, 1)
        torch.testing.assert_close(ours(share=False)[0], expected, atol=1e-4, rtol=0)
        alone, shared, *theirs = race([partial(ours, share=s) for s in (False, True)] + peers, 15)
        wide = states.double().numpy().reshape(-1, D)
        bare = partial(np.matmul, wide, critic.weights.T)
        value, product = race([partial(critic.value, wide), bare], 15)
        print(
            f"| {t}, {b}, {n} | {1e3 * alone:.2f} "
            f"| {min(theirs) / alone:.1f} | {min(theirs) / shared:.1f} | {product / value:.1f} |"
        )


def neural(n=9, batch=64, rollout=512, n_rollouts=8):
    """The whole of `update`, against a loop that only finds one-step targets and takes steps."""
    path = torch.randn(n_rollouts, rollout + 1, D)
    states, next_states = path[:, :-1].clone(), path[:, 1:].clone()
    rewards, module = torch.randn(n_rollouts, rollout, n), mlp(D)

    def ours(local_steps):
        settings = {"rollout": rollout, "batch_size": batch, "local_steps": local_steps}
        critic = NeuralTD(Network.ring(n), D, gamma=GAMMA, module=module, **settings)
        return partial(critic.update, *(x.flatten(0, 1) for x in (states, rewards, next_states)))

    def loop(fused):
        modules = [copy.deepcopy(module) for _ in range(n)]
        optimizers = [torch.optim.AdamW(each.parameters(), fused=fused) for each in modules]

        def update():
            for x, paid, next_x in zip(states, rewards, next_states, strict=True):
                for i, (each, optimizer) in enumerate(zip(modules, optimizers, strict=True)):
                    with torch.no_grad():
                        targets = paid[:, i, None] + GAMMA * each(next_x)
                    for rows in torch.randperm(rollout).split(batch):
                        optimizer.zero_grad()
                        nn.functional.mse_loss(each(x[rows]), targets[rows]).backward()
                        optimizer.step()

        return update

    *mine, plain, fused = race([ours(None), ours(16), ours(4), loop(False), loop(True)], 7)
    print("| `local_steps` | ms a step | times as fast as the loop | as one with fused AdamW |")
    print("|---" * 4 + "|")
    for local_steps, seconds in zip((None, 16, 4), mine, strict=True):
        each = 1e3 * seconds * batch / (rollout * n_rollouts)
        print(f"| {local_steps} | {each:.2f} | {plain / seconds:.1f} | {fused / seconds:.1f} |")


def ppo(n_rollouts=10):
    """Short runs of the PPO example, with our critic and with its central one."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ppo_navigation.py"))
    sides = [
        partial(example["train"], example["Spread"](128), critic, n_rollouts, seed=0)
        for critic in ("marlpe", "central")
    ]
    ours, central = 1e3 * race(sides, 9) / n_rollouts
    print(
        f"A rollout of PPO: {ours:.0f} ms, which is {ours / central:.2f} times the central critic's"
    )


def accuracy():
    for seed in range(3):
        start = time.process_time()
        settings = {"critic": "neural", "features": Flattened() + Clock(), "seed": seed}
        report = marlpe.evaluate("marlpe/navigation", gamma=GAMMA, episodes=10_000, **settings)
        print(
            f"seed {seed}: explains {report.explained_variance:.3f}, value {report.value:.2f} "
            f"against {report.monte_carlo.mean:.2f}, {time.process_time() - start:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (advantages, neural, ppo, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        parts[name]()
