"""A scheme of your own, in NumPy: local TD that sends only a part of its weights.

It is put through the conformance suite, then run beside local TD on links that fail.
"""

from functools import partial

import numpy as np

import marlpe
from marlpe.critics import CustomTD, LocalTD, check_critic
from marlpe.envs import SyntheticMDP, solve


class PiecewiseTD(CustomTD):
    """Local TD in which each round mixes only a few of the weights, drawn from a common seed."""

    local_steps = 5
    entries: int = 2

    def is_sent(self, kept, step):
        return self.random(step, shared=True).argsort() < self.entries

    def merge(self, kept, heard, g, step):
        (w,), (mixed,) = kept, heard
        return (np.where(self.is_sent(kept, step), mixed, w),)


if __name__ == "__main__":
    check_critic(partial(PiecewiseTD, step_size=0.1), views="shared", copies=[None])

    env = SyntheticMDP(n_features=8)
    target = solve(env, gamma=0.9).fixed_point(env.features)
    samples = marlpe.FeatureStream(env, gamma=0.9, features=env.features).take(20_000)
    network = marlpe.Network.ring(20).unreliable(link_failure=0.2)
    for make in (partial(LocalTD, local_steps=5), PiecewiseTD):
        critic = make(network, 8, gamma=0.9, step_size=0.05)
        critic.update(samples)
        error = np.linalg.norm(critic.weights - target, axis=1).max() / np.linalg.norm(target)
        print(f"{type(critic).__name__}: error {error:.3f}, {critic.traffic.floats:,} floats")

    print(marlpe.evaluate("marlpe/synthetic", gamma=0.9, critic=PiecewiseTD))
