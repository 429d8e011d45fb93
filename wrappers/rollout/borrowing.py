"""Using an environment for an evaluation, and leaving it as it was found."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy, deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv

from marlpe._core.quantity import layers
from marlpe.wrappers.environments.inner_copies import in_each_copy, local_copies, remote_call
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.attributes import overridden
from marlpe.wrappers.rollout.generators import generators_restored, spaces_sharing
from marlpe.wrappers.rollout.roles import Role, give_up_game, is_bare, role


class Borrowed(NamedTuple):
    """An environment inside `borrowed`, and what that gave."""

    env: Any
    seed_others: Callable[[int], None]


@contextmanager
def borrowed(env: Any) -> Iterator[Callable[[int], None]]:
    """Freeze the environment's running statistics, and later restore its generators and recorders.

    The environment itself is used, and no copy, since a policy may hold it.

    Yields:
        What seeds the generators that no `reset` does: the global ones, and those of the spaces.
    """
    of_spaces = np.random.Generator(np.random.PCG64(0))
    with ExitStack() as stack:
        if remote_call(env):
            stack.enter_context(in_each_copy(env, _remote_copy_borrowed))
        stack.enter_context(preserved(env))
        stack.enter_context(spaces_sharing(of_spaces, _roots(env)))
        yield partial(_seed_others, of_spaces)


@contextmanager
def _remote_copy_borrowed(env: Any) -> Iterator[None]:
    """In another process, the seed of the copy's own reset must seed the other generators too."""
    own_reset = env.reset

    def reset(*, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            seeds.seed_episode(seed_others, seed)
        return own_reset(seed=seed, **options)

    with seeds.globals_restored(), borrowed(env) as seed_others, overridden(env, reset=reset):
        yield


def _seed_others(of_spaces: np.random.Generator, seed: int) -> None:
    seeds.seed_globals(seed)
    seeds.reseed(of_spaces, seed)


def _local_layers(env: Any) -> list[Any]:
    """Those of the environment, and of its copies in this process."""
    return [layer for each in (env, *local_copies(env)) for layer in layers(each)]


def _roots(env: Any) -> list[Any]:
    """The objects from which all generators can be reached."""
    if not isinstance(env, ParallelEnv):
        return _local_layers(env)
    # PettingZoo's environments often keep their spaces only in the cache of a method.
    methods = [env.action_space, env.observation_space]
    spaces = [space_of(agent) for space_of in methods for agent in env.possible_agents]
    return _local_layers(env) + spaces


@contextmanager
def preserved(env: Any) -> Iterator[None]:
    """The part of `borrowed` that leaves no mark, for what lives in this process."""
    with ExitStack() as stack:
        stack.enter_context(generators_restored(partial(_roots, env)))
        for layer in _local_layers(env):
            if "_seeds" in vars(layer):  # a VecEnv keeps them for the user's next reset
                stack.enter_context(overridden(layer, _seeds=copy(vars(layer)["_seeds"])))
            if is_bare(layer):  # what the task itself counts is part of the task
                continue
            if role(layer) in (Role.RECORDER, Role.NORMALISER):
                stack.enter_context(_books_set_aside(layer))
            for statistics in _running_statistics(layer):
                stack.enter_context(_statistics_kept(statistics))
            give_up_game(layer)  # or a reset would go on with one that somebody else began
            stack.callback(give_up_game, layer)
        yield


@contextmanager
def _books_set_aside(layer: Any) -> Iterator[None]:
    """Let a wrapper count in copies of its queues and sums, and write to no file."""
    books = {
        name: copy(value) if isinstance(value, list | deque | dict | np.ndarray) else value
        for name, value in vars(layer).items()
    }
    if "results_writer" in books:
        books["results_writer"] = None
    if "allow_early_resets" in books:  # a horizon cuts episodes short
        books["allow_early_resets"] = True
    with overridden(layer, **books):
        yield


def _running_statistics(layer: Any) -> list[Any]:
    """Each library has a `RunningMeanStd` of its own, and holds one or a dict of them."""
    held = list(vars(layer).values())
    held += [part for value in held if type(value) is dict for part in value.values()]
    updated = [value for value in held if hasattr(type(value), "update")]
    return [value for value in updated if {"mean", "count"} <= set(getattr(value, "__dict__", ()))]


def _statistics_kept(statistics: Any) -> AbstractContextManager[None]:
    """Freeze them, unless they are new. Those learn for the time being, as in CleanRL's tests.

    Frozen, they would hand raw observations to a policy that was trained on normalised ones.
    """
    # Where only the mean and the variance were loaded, the count is still that of new ones.
    is_array = isinstance(statistics.mean, np.ndarray)
    if is_array and np.all(statistics.count < 1) and not statistics.mean.any():
        return overridden(statistics, **deepcopy(vars(statistics)))
    return overridden(statistics, update=_ignore)


def _ignore(*batch: Any, **options: Any) -> None:
    """Stands in for the `update` of running statistics."""
