"""How many Python environments an evaluation steps side by side, and the trial that allows it.

The answer follows from the environment, the policy and the quantity. It never depends on the seed,
the budget or a timing, so `record` and every worker play the episodes that `evaluate` does.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gymnasium.spaces import flatdim
from gymnasium.vector import VectorEnv

from marlpe._core import checks
from marlpe._core.policy import Policy
from marlpe._core.quantity import Quantity, layers
from marlpe._core.steps import ALL
from marlpe.experience.environments import Environments
from marlpe.experience.repeating import digest, keeps_repeating
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.policies.held.search import find_held, is_environment
from marlpe.wrappers.rollout.borrowing import Borrowed
from marlpe.wrappers.rollout.seeds import global_draws
from marlpe.wrappers.rollout.task import Batching, Task

MOST_COPIES = 1024

_USUAL_COPIES = 32
_BATCH_NUMBERS = 2**15  # in one step's observations. A network's time grows with larger batches
_TRIAL_STEPS = 50  # of each episode
_AXIS_STEPS = 25  # in all, however short the episodes are
_LONG_RUN = 100_003  # episodes. It is prime, so that no cycle hides in it
_ALONE = Batching()


def choose_batching(
    environments: Environments, policy: Policy, quantity: Quantity, copies: int | None
) -> Batching:
    """That which the user asked for as `copies`, or by default the largest that is safe."""
    if copies is not None:
        copies = checks.integer("copies", copies, 1, MOST_COPIES)
    elif not (environments.can_make and policy.takes_batches) or policy.remembers:
        return _ALONE
    trial = _CopiesTrial(environments, quantity)
    task = trial.task(policy, [environments.first])
    if task.is_compiled:
        return Batching(copies) if policy.takes_batches else _ALONE
    if task.batch_size != 1 or isinstance(task.env, VectorEnv):
        if copies not in (None, task.batch_size):
            raise ValueError(
                f"copies is {copies}, but this environment has {task.batch_size} of its own: "
                "leave copies out"
            )
        return _ALONE
    if copies is None:
        return _by_default(trial, policy, task.env)
    if copies == 1:
        return _ALONE
    if not environments.can_make:
        raise ValueError(
            f"copies={copies} needs more environments than the one that was given: pass an id or a "
            "function that makes a new one, or leave copies out"
        )
    return _as_asked(trial, policy, copies)


def _by_default(trial: "_CopiesTrial", policy: Policy, env: Any) -> Batching:
    with suppress(Exception):  # any fault of the user's shows again in the run itself
        size = _default_size(env)
        if size > 1:
            # With no axis of copies, which could stay in the memory of a policy that fails.
            trial.require_repeatable(policy, _ALONE)
            if policy.sees_copies:
                trial.require_same_with_axis(policy)
            trial.require_independent(policy, Batching(size))
            return Batching(size)
    return _ALONE


def _as_asked(trial: "_CopiesTrial", policy: Policy, size: int) -> Batching:
    batching = Batching(size, is_asked_for=True)
    with suppress(Exception):
        trial.require_repeatable(policy, batching)
        trial.require_independent(policy, batching)
        return batching
    # It does no harm if only the policy's draws depend on the other copies, as long as all play.
    blameless = as_policy("random")
    try:
        trial.require_apart(policy)
        trial.require_repeatable(blameless, batching)
        trial.require_independent(blameless, batching)
    except ValueError as error:
        raise ValueError(f"copies={size} is not possible: {error}. Leave copies out") from error
    return batching._replace(plays_whole=True)


def _default_size(env: Any) -> int:
    """1, 2, 4, ..., by what can be told of an environment without making a second."""
    if any(map(_should_be_single, layers(env))):
        return 1
    numbers = sum(flatdim(env.observation_space(agent)) for agent in env.possible_agents)
    return min(2 ** int(math.log2(max(_BATCH_NUMBERS / numbers, 1))), _USUAL_COPIES)


def _should_be_single(layer: Any) -> bool:
    """Each copy would open a window, write over the others' videos, or launch a game."""
    is_on_screen = vars(layer).get("render_mode") == "human"
    return is_on_screen or type(layer).__name__.startswith(("RecordVideo", "StarCraft"))


class _CopiesTrial:
    """Plays the openings of a few episodes. Each `require` raises a `ValueError` with the cause."""

    def __init__(self, environments: Environments, quantity: Quantity) -> None:
        self._environments = environments
        self._quantity = Quantity(quantity.gamma, horizon=None, continuing=False)
        self._n_steps = min(quantity.horizon or ALL, _TRIAL_STEPS)

    def task(self, policy: Policy, envs: Sequence[Borrowed], batching: Batching = _ALONE) -> Task:
        """One whose states are checksums of the observations."""
        return Task(
            envs[0].env,
            policy,
            self._quantity,
            view="shared",
            seed=0,
            cap=self._n_steps,
            seed_others=envs[0].seed_others,
            for_critic=False,
            batching=batching,
            borrow=lambda count: envs[:count],
        )

    def require_apart(self, policy: Policy) -> None:
        """A policy that looks into an environment would not know which copy it is acting in."""
        self._environments.exactly(2)
        if any(map(self._environments.includes, find_held([policy], is_environment))):
            raise ValueError("the policy holds the environment")

    def require_repeatable(self, policy: Policy, batching: Batching) -> None:
        """In the second environment, so that a first which changes with use is left as it was."""
        self.require_apart(policy)
        task = self.task(policy, self._environments.exactly(2)[1:], batching)
        steps = task.take(ALL, episodes=1)
        if not keeps_repeating(task, digest(steps), len(steps.ends), _LONG_RUN):
            raise ValueError(
                "the seed alone does not decide an episode. The environment changes as it is used, "
                "or has randomness that the seed does not reach"
            )

    def require_same_with_axis(self, policy: Policy) -> None:
        """A function that counts axes from the left acts otherwise on (1, N, ...) than on (N, ...).

        It draws the same numbers for both, so this also tells if it acts at random.
        """
        envs = self._environments.exactly(2)[1:]
        without, with_axis = (
            digest(self.task(policy, envs, batching).take(_AXIS_STEPS))
            for batching in (_ALONE, Batching(1))
        )
        if with_axis != without:
            raise ValueError("the policy takes the axis of the copies for that of the agents")

    def require_independent(self, policy: Policy, batching: Batching) -> None:
        """Two episodes must be the same side by side as each is when the other copy is idle."""
        first, second = self._environments.exactly(2)
        task = self.task(policy, [second, first], batching)
        start = task.episodes_to_next_batch(0)
        alone = []
        draws = []
        for episode in (start, start + 1):
            task.seek(episode)
            alone.append(digest(task.take(ALL, episodes=1)))
            draws.append(global_draws())
        task.seek(start)
        task.plan(episodes=2)
        together = [digest(task.take(ALL, episodes=1)) for _ in alone]
        # A draw for a rare event changes few episodes, but it always moves the generator on.
        if together != alone or global_draws() not in draws:
            raise ValueError(
                "side by side, the environments play other episodes than alone. They share some "
                "state, or their steps draw from a global generator instead of their own"
            )
