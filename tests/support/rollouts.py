"""What the tests of policies, streams and our environments share."""

import numpy as np
from toys import Payer

from marlpe.envs import TabularMDP
from marlpe.wrappers import FeatureStream


def played(policy, env=None, count=3):
    env = env or Payer()
    FeatureStream(env, policy, features=lambda states: states).take(count)
    return [list(step.values()) for step in env.actions[-count:]]


def with_space(space, mask=None):
    env = Payer()
    env.choices = space
    if mask is not None:
        env.state = lambda: np.zeros(1)
        env.observe = lambda agent: {"action_mask": np.array(mask, dtype=np.int8)}
    return env


def as_is(states):
    return states


def random_task(**options):
    rng = np.random.default_rng(0)
    return TabularMDP(rng.dirichlet(np.ones(4), (4, 2, 2)), rng.random((4, 2, 2, 2)), **options)


def to_centre(seen):
    """Everyone pushes towards the origin, and so into each other."""
    x, y = -seen[..., 2], -seen[..., 3]
    return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))
