"""A trial's samples."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from marlpe._core.transitions import Transitions
from marlpe.envs import Garnet, TabularMDP
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import map_nested
from marlpe.studies.trials.plan import StudyPlan
from marlpe.wrappers import FeatureStream
from marlpe.wrappers.environments.opening import env_maker, opened
from marlpe.wrappers.rollout import seeds

_BLOCK_NUMBERS = 2**21


@contextmanager
def open_stream(plan: StudyPlan, task: int, seed: int) -> Iterator[tuple[Any, FeatureStream]]:
    """The environment and its stream, with the global generators seeded for the trial."""

    def with_seed(argument: Any) -> Any:
        return seed if isinstance(argument, str) and argument == "{seed}" else argument

    arguments = map_nested(with_seed, plan.tasks[task])
    # Sums round differently on several threads, and results must not depend on the workers.
    with seeds.globals_restored(), threadpool_limits(1), ExitStack() as stack:
        seeds.seed_globals(seeds.derive(seed, seeds.Purpose.GLOBALS))
        with errors_at("env_kwargs" if arguments else ""):
            env = stack.enter_context(opened(env_maker(plan.env, arguments) or plan.env))
        features = plan.features
        unwrapped = getattr(env, "unwrapped", env)
        if features is None and isinstance(unwrapped, TabularMDP | Garnet):
            features = unwrapped.features
        options: dict[str, Any] = {"view": plan.view, "sampling": plan.sampling, **plan.quantity}
        with FeatureStream(env, plan.policy, features=features, seed=seed, **options) as stream:
            yield env, stream


def blocks_cut_at_points(
    plan: StudyPlan, stream: FeatureStream
) -> Iterator[tuple[list[Transitions], Transitions]]:
    """For each block of samples: its pieces that each end at a point, and what is left after them.

    The first piece of all is empty, since the first point is at 0 samples.
    """
    total = plan.points[-1]
    size = max(1, _BLOCK_NUMBERS // (stream.n_features * len(stream.agents)))
    starts = range(0, total, size)
    blocks: Iterator[Transitions] = (stream.take(min(size, total - start)) for start in starts)
    if plan.join_episodes:
        blocks = _joined(stream.take(1), blocks)
    n_passed = 0
    for start, block in zip(starts, blocks, strict=True):
        n_reached = bisect_right(plan.points, start + len(block))
        cuts = [0, *(point - start for point in plan.points[n_passed:n_reached])]
        yield [block[a:b] for a, b in pairwise(cuts)], block[cuts[-1] :]
        n_passed = n_reached


def checksum_after(checksum: int, batches: list[Transitions]) -> int:
    """A running checksum of samples. Single precision hides how machines differ in rounding."""
    for batch in batches:
        ends = (batch.terminated, batch.truncated)
        for array in (batch.features, batch.rewards, batch.next_features, *ends):
            checksum = zlib.crc32(np.ascontiguousarray(array, np.float32).data, checksum)
    return checksum


def _joined(previous: Transitions, blocks: Iterator[Transitions]) -> Iterator[Transitions]:
    """The samples as one chain, in which an episode's last step leads to the next one's start.

    A sample waits for the state of the one after it, so `previous` is the one before the blocks.
    """
    for block in blocks:
        never = np.zeros_like(block.terminated)
        yield replace(
            block,
            features=np.concatenate([previous.features, block.features[:-1]]),
            rewards=np.concatenate([previous.rewards, block.rewards[:-1]]),
            next_features=block.features,
            terminated=never,
            truncated=never,
            times=None,
        )
        previous = block[-1:]
