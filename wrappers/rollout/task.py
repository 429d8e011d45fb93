"""An environment, a policy and a quantity, joined into a source of steps."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from marlpe._core import checks
from marlpe._core.quantity import Quantity, own_limit
from marlpe._core.steps import Plan, RollsOut, Source, Steps
from marlpe.wrappers.environments.opening import has_tables, steppable
from marlpe.wrappers.policies.batch_actor import ManyEpisodes
from marlpe.wrappers.policies.forms import BatchPolicy
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.stepping import Run, Stepper
from marlpe.wrappers.rollout.vector import AGENT, Waves

ALL = 2**62  # as a number of episodes

# A bootstrapped episode must be so long that the discount leaves no more than this of its tail.
MOST_TAIL = 0.05


class Task:
    """Gives steps whose flags fit the quantity: a time limit that counts is `terminated`.

    Args:
        cap: cut longer episodes here, as `truncated`.
        iid: draw every step afresh from the stationary distribution.
        seeds_globals: also seed the global generators for each episode.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        quantity: Quantity,
        view: str,
        seed: int,
        *,
        cap: int | None = None,
        iid: bool = False,
        seeds_globals: bool = False,
    ) -> None:
        self.env, self.quantity, self.iid = steppable(env), quantity, iid
        self.view = checks.choice("view", view, checks.VIEWS)
        self.seed = checks.integer("seed", seed, 0, 2**128)
        is_vector = isinstance(self.env, VectorEnv)
        self.agents: tuple[Hashable, ...] = (
            (AGENT,) if is_vector else tuple(self.env.possible_agents)
        )
        self.stated_limit = None if quantity.continuing else quantity.horizon or own_limit(self.env)
        self.is_tabular = has_tables(self.env)
        lifts = quantity.continuing or (quantity.horizon or 0) > (own_limit(self.env) or 0)
        limit = quantity.horizon or cap
        run = Run(self.view, self.seed, limit, lifts, not self.is_tabular, seeds_globals)
        compiled = self._compiled(policy, run, cap)
        self.is_compiled = compiled is not None
        self._source: Source = compiled or (Waves if is_vector else Stepper)(self.env, policy, run)

    @property
    def space(self) -> Discrete | None:
        """The space of the states, if they are single whole numbers. Known after a first `take`."""
        if isinstance(self._source, Stepper):
            return self._source.reader.space if self._source.reader else None
        space = self.env.state_space if self.is_compiled else self.env.single_observation_space
        return space if isinstance(space, Discrete) else None

    @property
    def state_error(self) -> str | None:
        """Why `env.state()` was passed over, if that may be a slip."""
        return getattr(getattr(self._source, "reader", None), "state_error", None)

    def seek(self, episode: int) -> None:
        self._source.seek(episode)

    def take(self, count: int, episodes: int = ALL) -> Steps:
        steps = self._source.take(count, episodes)
        require_finite(steps.rewards, "reward", steps, self.agents)
        return settle_flags(steps, self.quantity)

    def _compiled(self, policy: Any, run: Run, cap: int | None) -> Source | None:
        # A wrapper would pass on the method, but not take part in it.
        source, is_bare = None, self.env.unwrapped is self.env
        if is_bare and isinstance(self.env, RollsOut):
            takes_batches = isinstance(policy, BatchPolicy)
            plan = Plan(
                self.view,
                limit=self.stated_limit or cap,
                iid=self.iid,
                env_seeds=partial(seeds.derive_each, self.seed, seeds.Stream.ENVIRONMENT),
                policy_seed=seeds.derive(self.seed, seeds.Stream.POLICY),
                actor=ManyEpisodes(policy, self.env, run) if takes_batches else None,
            )
            source = self.env.compiled_source(policy, plan)
        if self.iid and source is None:
            raise ValueError(
                "sampling='iid' needs the stationary distribution, so it serves only an unwrapped "
                "TabularMDP with the random policy or a TabularPolicy"
            )
        if self.iid and self.stated_limit:
            raise ValueError("sampling='iid' has no clock for a time limit: set continuing=True")
        if source is not None:  # it knows no limit but the one that we give it
            self.quantity = replace(self.quantity, horizon=self.stated_limit)
        return source


def settle_flags(steps: Steps, quantity: Quantity) -> Steps:
    """Mark every cut as `truncated`, and also as `terminated` if nothing after it counts."""
    by_agent = (slice(None), *[None] * (steps.terminated.ndim - 1))
    lengths = (steps.times + 1)[by_agent]
    if quantity.continuing:
        if len(limited := np.nonzero(steps.truncated)[0]):
            _refuse_short(int(steps.times[limited].min()) + 1, quantity.gamma)
        terminated = steps.terminated
    else:
        terminated = steps.terminated | steps.truncated | (lengths == quantity.horizon)
    truncated = (steps.truncated | steps.ends[by_agent]) & ~steps.terminated
    return steps._replace(terminated=terminated, truncated=truncated)


def require_finite(array: Any, what: str, steps: Steps, agents: Any = None) -> None:
    """Refuse a NaN or an infinity in an array with a row for each of the steps."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row, *rest = index = np.argwhere(~np.isfinite(array))[0]
        whose = f" of agent {agents[rest[0]]!r}" if agents else ""
        raise ValueError(
            f"a {what}{whose} is {array[tuple(index)]} at step {steps.times[row]} of an episode: "
            "expected finite numbers"
        )


def steps_to_fade(gamma: float, share: float) -> int:
    """The steps after which the discount, gamma < 1, has fallen to `share`."""
    return max(1, math.ceil(math.log(share) / math.log(gamma))) if gamma > 0 else 1


def _refuse_short(length: int, gamma: float) -> None:
    if length < (needed := steps_to_fade(gamma, MOST_TAIL)):
        raise ValueError(
            f"continuing=True needs episodes of at least {needed} steps at gamma = {gamma:g}, but "
            f"one was truncated after {length}, by a limit that marlpe cannot lift: make the "
            "environment with a longer limit, lower gamma, or leave continuing out"
        )
