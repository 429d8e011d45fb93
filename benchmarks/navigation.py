"""Navigation against mpe2, JaxMARL and VMAS, in steps per second of CPU time, on one core.

    python benchmarks/navigation.py --jaxmarl JAX_ENV/bin/python --vmas VMAS_ENV/bin/python

Those two peers run in environments of their own, and are left out if none is given.
A step moves all agents of one copy, and gives observations and rewards.
Episodes have 25 steps, and resets are timed. Each simulator gets its best batch size. Only mpe2 has
the same physics as ours, so only its answers are compared.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

OURS = "marlpe/navigation"
MPE2 = "mpe/simple_spread"
HORIZON = 25
BATCHES = (16, 64, 256, 1024, 4096, 16384)


def rate(run, steps):
    """The best of three spells, after a run that compiles.

    A spell is long against the clock's tick, at which the time of other threads is booked.
    """
    run()
    rates = []
    for _ in range(3):
        start = time.process_time()
        done = 0
        while (seconds := time.process_time() - start) < 0.2:
            run()
            done += steps
        rates.append(done / seconds)
    return max(rates)


def random_actions(*shape):
    return np.random.default_rng(0).integers(5, size=shape)


def jaxmarl(n, batch):
    """An episode's steps share a key, which is faster: XLA then draws the noise, all zero, once."""
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3", num_agents=n, num_landmarks=n)

    def episode(key, actions):
        def step(state, joint):  # `env.step` would also compute a reset every time
            by_agent = dict(zip(env.agents, joint, strict=True))
            seen, state, paid, *_ = env.step_env(key, state, by_agent)
            return state, (seen, paid)

        return jax.lax.scan(step, env.reset(key)[1], actions)[1]

    run = jax.jit(jax.vmap(episode, in_axes=(0, 2), out_axes=1))
    keys = jax.random.split(jax.random.PRNGKey(0), batch)
    actions = jax.numpy.asarray(random_actions(HORIZON, n, batch))
    return rate(lambda: jax.block_until_ready(run(keys, actions)), HORIZON * batch)


def vmas(n, batch):
    import torch
    import vmas

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    env = vmas.make_env("simple_spread", batch, continuous_actions=False, n_agents=n)
    actions = torch.as_tensor(random_actions(HORIZON, n, batch, 1))

    def episode():
        env.reset()
        for joint in actions:
            env.step(list(joint))

    return rate(episode, HORIZON * batch)


PEERS = {"JaxMARL": jaxmarl, "VMAS": vmas}


def batched(n, batch):
    from marlpe.envs import NavigationBatch

    envs = NavigationBatch(batch, n)
    actions = random_actions(HORIZON, batch, n)

    def episode():
        for joint in actions:
            envs.step(joint)

    return rate(episode, HORIZON * batch)


def rollouts(n, batch):
    """What `evaluate` and streams make features of: states, next states, rewards and flags."""
    from marlpe._core.quantity import Quantity
    from marlpe.envs import Navigation
    from marlpe.wrappers.policies.forms import as_policy
    from marlpe.wrappers.rollout.task import Task

    quantity = Quantity(gamma=0.95, horizon=None, continuing=False)
    task = Task(Navigation(n), as_policy("random"), quantity, "shared", seed=0)
    return rate(lambda: task.take(HORIZON * batch), HORIZON * batch)


def best(simulator, n):
    most = 2**27 // (HORIZON * 6 * n * n)  # half a gigabyte of observations
    return max(simulator(n, batch) for batch in BATCHES if batch <= most)


def peer(python, name, n):
    command = [python, __file__, "--only", name, "--agents", str(n)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def stepped(id, n):
    """The rate of PettingZoo's `step`, and the rewards."""
    from marlpe._core.registry import maker

    env = maker(id)(N=n)
    rows = random_actions(4 * HORIZON, n).tolist()
    actions = [dict(zip(env.possible_agents, row, strict=True)) for row in rows]

    def run():
        env.reset(seed=0)
        paid = []
        for joint in actions:
            paid.append(env.step(joint)[1])
            if not env.agents:
                env.reset()
        return paid

    return rate(run, len(actions)), [list(each.values()) for each in run()]


def command(id, episodes):
    """The CPU time of the whole command, and its Monte Carlo interval."""
    line = [sys.executable, "-m", "marlpe", "evaluate", id, "--episodes", str(episodes), "--json"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, report["monte_carlo"]


def row(task, ours, name, theirs):
    print(f"| {task} | {ours:,.0f} | {name} | {theirs:,.0f} | {ours / theirs:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jaxmarl", metavar="PYTHON")
    parser.add_argument("--vmas", metavar="PYTHON")
    parser.add_argument("--agents", type=int, nargs="+", default=[3, 9])
    parser.add_argument("--episodes", type=int, default=10_000, help="of `evaluate`; 0 skips it")
    parser.add_argument("--only", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # or threads that spin would count as a peer's time
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if options.only:
        print(best(PEERS[options.only], *options.agents))
        return

    pythons = {"JaxMARL": options.jaxmarl, "VMAS": options.vmas}
    print("| task | our steps/s | peer | its steps/s | ratio |\n|---|---|---|---|---|")
    for n in options.agents:
        ours, our_rewards = stepped(OURS, n)
        theirs, rewards = stepped(MPE2, n)
        np.testing.assert_allclose(our_rewards, rewards, rtol=0, atol=1e-9)
        row(f"dict `step`, N = {n}", ours, "mpe2", theirs)
        peers = {name: peer(python, name, n) for name, python in pythons.items() if python}
        for task, simulator in ("`NavigationBatch`", batched), ("whole rollouts", rollouts):
            ours = best(simulator, n)
            for name, rival in (peers or {"mpe2": theirs}).items():
                row(f"{task}, N = {n}", ours, name, rival)
    if episodes := options.episodes:
        for id in (OURS, MPE2):
            command(id, 100)  # compiles
        ours, a = command(OURS, episodes)
        theirs, b = command(MPE2, episodes)
        assert max(a["low"], b["low"]) < min(a["high"], b["high"]), f"{a} and {b} do not overlap"
        steps = HORIZON * episodes
        row(f"`marlpe evaluate --episodes {episodes}`", steps / ours, "mpe2", steps / theirs)


if __name__ == "__main__":
    main()
