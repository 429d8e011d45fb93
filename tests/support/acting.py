"""A policy's actor in stand-ins for copies, which show it whatever a test likes."""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from marlpe._core.policy import Observed, stacked
from marlpe.wrappers.policies.forms import as_policy

TWO_STATES = spaces.Discrete(2)


def actor_of(policy, action_spaces, n_copies=1, seed=0, observes=TWO_STATES):
    copies = SimpleNamespace(
        n_copies=n_copies,
        agents=list(action_spaces),
        action_spaces=action_spaces,
        env=None,
        observation_space=lambda agent: observes,
    )
    actor = as_policy(policy).actor(copies, masks_bind=True, restores=True)
    actor.reset(range(n_copies), seed)
    return actor


def shown(by_copy, agents, info=None):
    """From a list with the observations by agent of each copy. An ended copy has none."""
    infos = dict.fromkeys(agents, info or {})
    live = {copy: (seen, infos) for copy, seen in enumerate(by_copy) if seen}

    def stack():
        rows = {copy: stacked(seen, agents) for copy, (seen, _) in live.items()}
        return stacked(rows, range(len(by_copy)))

    return Observed(live, stack, (len(by_copy),))


def assert_mean_is_zero(deviations):
    assert np.all(abs(deviations.mean(0)) <= 4 * deviations.std(0) / len(deviations) ** 0.5)
