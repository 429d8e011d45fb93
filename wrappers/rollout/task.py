"""An environment, a policy and a quantity, joined into a source of steps."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from marlpe._core import checks
from marlpe._core.federated import is_federated
from marlpe._core.infos import SUCCESS, never_came
from marlpe._core.policy import Actor, Copies, Policy
from marlpe._core.policy_table import PolicyTable
from marlpe._core.quantity import Quantity
from marlpe._core.steps import ALL, CompiledRollout, RolloutSettings, Source, Steps
from marlpe.wrappers.environments.dialects.vmas import VmasAdapter
from marlpe.wrappers.environments.dialects.vmas_copies import VmasCopies
from marlpe.wrappers.environments.opening import has_tables, steppable
from marlpe.wrappers.environments.parallel_copies import Member, ParallelCopies
from marlpe.wrappers.environments.parallel_copy import GymnasiumCopy, ParallelCopy
from marlpe.wrappers.environments.time_limits import TimeLimits
from marlpe.wrappers.environments.vector_copies import VectorCopies
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.borrowing import Borrowed
from marlpe.wrappers.rollout.infos import HasInfos, InfoReader
from marlpe.wrappers.rollout.restarting import RestartingRunner, require_restartable
from marlpe.wrappers.rollout.runner import Runner
from marlpe.wrappers.rollout.settling import require_finite, settle_flags

VECTOR_CAP = 10_000  # a vector environment's episodes are played whole, so they must end
_LEAST_PATIENCE = 30_000  # steps, with the episode of each copy in a vector environment
_BATCH_NUMBERS = 2**22  # in the states of the episodes that compiled copies play side by side


class EndlessEpisodeError(ValueError):
    """An episode that was to be played to its end has gone on beyond all patience."""


@runtime_checkable
class HasCompiledRollout(Protocol):
    """An environment that can run policies with a table wholly in compiled code."""

    def compiled_rollout(
        self, table: PolicyTable, settings: RolloutSettings
    ) -> CompiledRollout | None:
        """A source of steps, or `None` if this policy must be stepped."""


@runtime_checkable
class HasCompiledCopies(Protocol):
    """An environment of which compiled code can step any number of copies, on arrays."""

    def compiled_copies(self, view: str) -> Copies | None:
        """Those copies, or `None` if the environment itself must be stepped."""


class Batching(NamedTuple):
    """How an evaluation steps an environment that has no copies of its own.

    Attributes:
        size: the copies. By default one, or as many compiled ones as fit.
        plays_whole: as in `ParallelCopies`.
        is_asked_for: each copy gets an environment of its own, however dear those are.
    """

    size: int | None = None
    plays_whole: bool = False
    is_asked_for: bool = False


class Task:
    """Gives steps whose flags fit the quantity: a time limit that counts is `terminated`.

    Args:
        cap: cut longer episodes here, as `truncated`.
        must_end: raise an `EndlessEpisodeError` at the cap instead. It then gives way to a longer
            time limit, and is shared among the copies of a vector environment.
        iid: draw every step afresh from the stationary distribution.
        info: the keys of the infos that the steps carry. An evaluation's also carry `is_success`.
        seed_others: gets a seed for each episode, for generators that no `reset` seeds. With it the
            task is an evaluation's, and each episode follows from a seed of its own.
        for_critic: whether anything will read the states, and in an evaluation the deviations.
            If not, Python environments give a checksum of the observations for a state.
        borrow: for `batching`, gives so many environments or fewer, the first of which is `env`.

    Attributes:
        own_limit: the environment's time limit, whether or not it counts.
        stated_limit: the time limit that counts, by the quantity or else the environment's word.
        is_tabular: tables lie underneath, so states are Markov.
        is_compiled: compiled code stands in for the environment, which is never stepped.
        batch_size: the episodes in a batch, or `None` if that varies.
        score: what `scored` says of the rewards, if the task is run inside it.
    """

    score: str | None = None
    _seconds = 0.0  # that `take` has taken
    _n_episodes = 0

    def __init__(
        self,
        env: Any,
        policy: Policy,
        quantity: Quantity,
        view: str,
        seed: int,
        *,
        cap: int | None = None,
        must_end: bool = False,
        iid: bool = False,
        info: tuple[str, ...] = (),
        seed_others: Callable[[int], None] | None = None,
        for_critic: bool = True,
        batching: Batching = Batching(),  # noqa: B008 - it is a tuple
        borrow: Callable[[int], Sequence[Borrowed]] | None = None,
    ) -> None:
        self.env = steppable(env)
        self.quantity = quantity
        self.view = checks.choice("view", view, checks.VIEWS)
        self.seed = checks.integer("seed", seed, 0, 2**128)
        self._limits = TimeLimits(self.env)
        if quantity.horizon or quantity.continuing:
            self._limits.try_max_steps()
        self.own_limit = self._limits.stated
        self.stated_limit = None if quantity.continuing else quantity.horizon or self.own_limit
        self._must_end = must_end
        self._info = info
        self.batching = batching
        self._borrow = borrow
        self._members: list[Member] = []
        self._for_critic = for_critic
        self._is_evaluation = seed_others is not None
        cap = self._patience(cap) if cap and must_end else cap
        self.is_tabular = has_tables(self.env)

        self._copies = self._open_copies(policy)  # with a rollout they only describe the agents
        self.batch_size = self._copies.n_copies
        self._seeds: seeds.StreamSeeds | seeds.EvaluationSeeds
        if seed_others:
            self.batch_size = self.batch_size or batching.size
            self.batch_size = self.batch_size or _fitting_batch(self._copies, self._limit(cap))
            self._seeds = seeds.EvaluationSeeds(self._first_seed(self.batch_size), seed_others)
        else:
            self._seeds = seeds.StreamSeeds(self.seed, self.batch_size)
        rollout = self._compiled_rollout(policy, self._limit(cap), iid)
        self._one_step_rollout = cache(partial(self._compiled_rollout, policy, 1, iid))
        self._source = self._open_source(rollout, policy, cap)
        self.agents: tuple[Hashable, ...] = tuple(self._copies.agents)
        self.is_compiled = rollout is not None or self._copies.env is None
        if self.is_compiled and info:
            raise never_came(info[0], (), type(self.env).__name__)
        if self.is_compiled:  # it knows no limit but the one that we give it
            self.quantity = replace(quantity, horizon=self.stated_limit)

    @property
    def space(self) -> Discrete | None:
        """The space of the states, if they are single whole numbers. Known after a first `take`."""
        space = self.env.state_space if self.is_compiled else self._copies.state_space
        return space if isinstance(space, Discrete) else None

    @property
    def state_error(self) -> str | None:
        """Why `env.state()` was passed over, if that may be a slip."""
        return self._copies.state_error

    @property
    def first_seed(self) -> int | None:
        """In an evaluation, that of the first episode. Each further one has the next number."""
        return self._seeds.first

    @property
    def episode_seconds(self) -> float:
        """The mean time of the episodes so far."""
        return self._seconds / max(self._n_episodes, 1)

    def seek(self, episode: int) -> None:
        """Go to the start of an episode."""
        self._source.seek(episode)

    def plan(self, steps: int = 0, episodes: int = 0) -> None:
        """Tell the least that will be taken before any `seek`, so that copies play it together."""
        if isinstance(self._source, Runner):
            self._source.plan(steps, episodes)

    @property
    def least_batch(self) -> int:
        """The episodes that are played together however few of them are wanted."""
        can_be_idle = isinstance(self._copies, ParallelCopies) and not self.batching.plays_whole
        return 1 if can_be_idle else self.batch_size or 1

    def episodes_to_next_batch(self, episode: int) -> int:
        """From this one to the first that begins a batch, which may be itself."""
        return -((self.first_seed or 0) + episode) % (self.batch_size or 1)

    def take(self, count: int, episodes: int = ALL) -> Steps:
        """The next `count` steps, or fewer if `episodes` episodes end before that."""
        began = time.perf_counter()
        steps = self._source.take(count, episodes)
        self._seconds += time.perf_counter() - began
        self._n_episodes += int(np.count_nonzero(steps.ends))
        require_finite(steps.rewards, "reward", steps, self.agents)
        steps = settle_flags(steps, self.quantity)
        if self._must_end and steps.cut_short().any():
            raise EndlessEpisodeError(
                f"an episode had not ended after {steps.times.max() + 1:,} steps, so its return "
                "is unknown: set horizon to as many steps as it may take, or, if it never ends, "
                "set continuing=True with gamma below 1"
            )
        return steps

    def starts(self, episodes: range) -> NDArray[Any]:
        """The first states of these episodes, which are not played. Call it between episodes."""
        if isinstance(self._source, Runner):
            return self._source.starts(episodes)
        rollout = self._one_step_rollout()
        assert rollout is not None
        rollout.seek(episodes.start)
        return rollout.take(len(episodes)).states

    def _patience(self, cap: int) -> int:
        """How many steps an episode may take to end."""
        if isinstance(self.env, VectorEnv):  # the steps of all copies are held together
            cap = max(cap // self.env.num_envs, _LEAST_PATIENCE)
        return max(cap, 2 * (self.own_limit or 0))  # some overrun their limit by a step

    def _limit(self, cap: int | None) -> int:
        """Where compiled code cuts an episode."""
        return self.stated_limit or cap or ALL

    def _first_seed(self, batch_size: int) -> int:
        # Copies that are ours move no seed, so that an episode is the same for any number of them.
        return seeds.first_of_evaluation(self.seed, 1 if self.batching.size else batch_size)

    def _is_bare(self) -> bool:
        """Only then may compiled code stand in: a wrapper would offer it, but be left out."""
        return self.env.unwrapped is self.env

    def _compiled_rollout(self, policy: Policy, limit: int, iid: bool) -> CompiledRollout | None:
        rollout = None
        if policy.table and self._is_bare() and isinstance(self.env, HasCompiledRollout):
            settings = RolloutSettings(
                self.view,
                limit=limit,
                iid=iid,
                env_seeds=self._seeds.of_each,
                policy_seed=self._seeds.of_compiled_policy,
                first_seed=self.first_seed,
            )
            rollout = self.env.compiled_rollout(policy.table, settings)
        if iid and rollout is None:
            raise ValueError(
                "sampling='iid' needs the stationary distribution, so it serves only an unwrapped "
                "TabularMDP or Garnet, with the random policy or a TabularPolicy"
            )
        if iid and self.stated_limit:
            raise ValueError("sampling='iid' has no clock for a time limit: set continuing=True")
        return rollout

    def _open_copies(self, policy: Policy) -> Copies:
        if isinstance(self.env, VectorEnv):
            return VectorCopies(self.env, self.view, self._for_critic)
        if isinstance(self.env, VmasAdapter) and self.env.unwrapped.num_envs > 1:
            return VmasCopies(self.env, self.view, self._for_critic)
        compiled = None
        if policy.takes_batches and self._is_bare() and isinstance(self.env, HasCompiledCopies):
            compiled = self.env.compiled_copies(self.view)
        if compiled or not self.batching.size:
            return compiled or self._parallel_copy(self.env)
        return ParallelCopies(
            self._get_members(1)[0].copy,
            self.batching.size,
            self._get_members,
            self.batching.plays_whole,
            after_resets=seeds.seed_batch_globals,
        )

    def _parallel_copy(self, env: Any) -> ParallelCopy:
        kind = GymnasiumCopy if GymnasiumCopy.accepts(env, self.view) else ParallelCopy
        return kind(env, self.view, self._is_evaluation, self._for_critic)

    def _get_members(self, count: int) -> Sequence[Member]:
        assert self._borrow is not None
        for env, seed_others in self._borrow(count)[len(self._members) :]:
            begin = partial(seeds.seed_episode, seed_others)
            self._members.append(Member(self._parallel_copy(env), self._limits.of_twin(env), begin))
        return self._members[:count]

    def _open_source(
        self, rollout: CompiledRollout | None, policy: Policy, cap: int | None
    ) -> Source:
        if is_federated(self.env) and not self._is_evaluation:
            if self.view == "shared":
                raise ValueError(
                    "each agent has an environment of its own, so there is no state that they "
                    "share: use view='own'"
                )
            if not self.env.unwrapped.continuing:
                return self._restarting_runner(policy)
        return rollout or self._runner(self._actor(policy), cap)

    def _restarting_runner(self, policy: Policy) -> RestartingRunner:
        require_restartable(self.env, policy, self._info)
        assert isinstance(self._copies, ParallelCopy)
        lifts = self._limits if self._must_lift() else None
        actor = self._actor(policy)
        return RestartingRunner(
            self._copies, actor, self._seeds.begin, self.quantity.horizon, lifts
        )

    def _must_lift(self) -> bool:
        """Whether episodes may have to run past the environment's own time limits."""
        horizon = self.quantity.horizon
        return self._limits.may_end_before(horizon) if horizon else self.quantity.continuing

    def _actor(self, policy: Policy) -> Actor:
        # In tables no action is illegal. Taxi's masks, for one, only mark moves that do nothing.
        masks_bind = not self.is_tabular
        return policy.actor(self._copies, masks_bind, restores=self._is_evaluation)

    def _runner(self, actor: Actor, cap: int | None) -> Runner:
        horizon = self.quantity.horizon
        limit = horizon or cap
        must_lift = self._must_lift()
        if self._copies.env is None:
            limit = self._limit(cap)
            must_lift = False
        elif isinstance(self._copies, VectorCopies | VmasCopies) and limit is None:
            limit = max(VECTOR_CAP, self.stated_limit or 0)
            must_lift = False  # or every batch would run ahead to that cap
        separate = self._copies if isinstance(self._copies, ParallelCopies) else None
        return Runner(
            self._copies,
            actor,
            self.batch_size,
            first_copy=(self.first_seed or 0) % (self.batch_size or 1),
            separate=separate,
            seed_batch=self._seeds.begin,
            limit=limit or ALL,
            longest=min(limit or ALL, self.stated_limit or ALL),
            lifts=(separate or self._limits) if must_lift else None,
            is_limit_horizon=bool(horizon),
            infos=self._info_reader(),
            keeps_deviations=self._is_evaluation and self._for_critic,
        )

    def _info_reader(self) -> InfoReader | None:
        optional = (SUCCESS,) if self._is_evaluation else ()
        if (self._info or optional) and isinstance(self._copies, HasInfos):
            return InfoReader(self._copies, self._info, optional)
        return None


def _fitting_batch(copies: Copies, limit: int) -> int:
    """How many compiled copies an evaluation steps together, whatever its budget: 1, 2, 4, ..."""
    shapes = [copies.observation_space(agent).shape or () for agent in copies.agents]
    most = _BATCH_NUMBERS // (limit * sum(map(math.prod, shapes)))
    return min(2 ** int(math.log2(max(most, 1))), seeds.MOST_SIDE_BY_SIDE)
