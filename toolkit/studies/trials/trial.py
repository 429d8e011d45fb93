"""One trial: one stream of samples, fed to every learner on every network."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from marlpe._core.arrays import Floats
from marlpe._core.transitions import Transitions
from marlpe.envs import TabularMDP
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import nested
from marlpe.studies.trials.curve import TRAFFIC, CurveRecorder
from marlpe.studies.trials.plan import Combination, StudyPlan, Trial
from marlpe.studies.trials.truth import Truth, find_truth
from marlpe.wrappers import FeatureStream
from marlpe.wrappers.environments.opening import env_maker, opened
from marlpe.wrappers.rollout import seeds

SEED = "{seed}"  # as an argument of the environment, it stands for the trial's seed

_BLOCK_NUMBERS = 2**21
_PROBE_SAMPLES = 200


def run_trial(plan: StudyPlan, job: Trial) -> tuple[Trial, dict[str, Floats]]:
    """The job, and its traffic, divergences and metrics by name, each (cells, points)."""
    seed = plan.seed_of(job.number, job.is_tuning)
    with open_stream(plan, job.task, seed) as (env, stream):
        curves = build_curves(plan, job.cells, stream, find_truth(plan, env, stream), seed)
        # Two workers that start from opposite ends compile different critics, and share the cache.
        in_turn = curves[::-1] if job.number % 2 else curves
        for number, pieces in enumerate(_pieces(plan, stream), start=1):
            with seeds.globals_restored():
                for curve in in_turn:
                    _seed_learner(seed, number)
                    for batch, is_point in pieces:
                        curve.feed(batch)
                        if is_point:
                            curve.measure()
    columns = np.array([curve.rows for curve in curves]).transpose(2, 0, 1).copy()
    return job, dict(zip((*TRAFFIC, "diverged", *plan.metrics), columns, strict=True))


def build_curves(
    plan: StudyPlan, cells: list[Combination], stream: FeatureStream, truth: Truth | str, seed: int
) -> list[CurveRecorder]:
    networks = []
    for topology in plan.networks:
        with errors_at("networks", topology.entry):
            networks.append(topology.build(stream.agents, seed))
    common = {"gamma": plan.quantity["gamma"], "view": plan.view}
    curves = []
    with seeds.globals_restored():
        for network, place, choice in cells:
            learner, label = plan.learners[place], plan.networks[network].columns["network"]
            arguments = (choice, seed, networks[network], stream.n_features)
            _seed_learner(seed, 0)
            with errors_at("learners", learner.entry), errors_at(f"on {label}"):
                build = partial(learner.build, *arguments, **common)
                curves.append(CurveRecorder(build, learner.agree, plan.metrics, truth))
    return curves


def _seed_learner(seed: int, block: int) -> None:
    """Start the global generators afresh, so that no learner's draws move another's."""
    seeds.seed_globals(seeds.derive(seed, seeds.Stream.GLOBALS, 1 + block))


def first_samples(plan: StudyPlan, task: int) -> str:
    """A digest of the first trial's first samples, which must be the same each time."""
    digests = set()
    for _ in range(2):
        with open_stream(plan, task, plan.seed_of(0)) as (_, stream):
            batch = stream.take(min(_PROBE_SAMPLES, plan.points[-1]))
        numbers = np.append(batch.next_features, batch.rewards).astype(np.float32)
        digests.add(hashlib.sha256(numbers.tobytes()).hexdigest())
    if len(digests) > 1:
        raise ValueError(
            "the seed alone does not decide the samples, so trials would be neither repeatable nor "
            "independent: let the policy and the environment draw their randomness from a method "
            "reset(seed), or from the global generators of random, NumPy or torch"
        )
    return digests.pop()


@contextmanager
def open_stream(plan: StudyPlan, task: int, seed: int) -> Iterator[tuple[Any, FeatureStream]]:
    """The environment and its stream, with the global generators seeded for the trial."""
    arguments = nested(lambda v: seed if isinstance(v, str) and v == SEED else v, plan.tasks[task])
    # Sums round differently on several threads, and results must not depend on the workers.
    with seeds.globals_restored(), threadpool_limits(1), ExitStack() as stack:
        seeds.seed_globals(seeds.derive(seed, seeds.Stream.GLOBALS))
        with errors_at("env_kwargs" if arguments else ""):
            env = stack.enter_context(opened(env_maker(plan.env, arguments) or plan.env))
        features, inner = plan.features, getattr(env, "unwrapped", env)
        if features is None and isinstance(inner, TabularMDP):
            features = inner.features
        options: dict[str, Any] = {"view": plan.view, "sampling": plan.sampling, "seed": seed}
        with FeatureStream(
            env, plan.policy, features=features, **options, **plan.quantity
        ) as stream:
            yield env, stream


def _pieces(plan: StudyPlan, stream: FeatureStream) -> Iterator[list[tuple[Transitions, bool]]]:
    """Each block of samples in pieces, with whether they end at a point. The first is empty."""
    blocks, done, passed = _blocks(stream, plan.points[-1]), 0, 0
    for block in _joined(blocks, stream) if plan.join_episodes else blocks:
        reached = bisect_right(plan.points, done + len(block))
        cuts = [0, *(point - done for point in plan.points[passed:reached])]
        yield [*((block[a:b], True) for a, b in pairwise(cuts)), (block[cuts[-1] :], False)]
        done, passed = done + len(block), reached


def _blocks(stream: FeatureStream, samples: int) -> Iterator[Transitions]:
    size = max(1, _BLOCK_NUMBERS // (stream.n_features * len(stream.agents)))
    return (stream.take(min(size, samples - start)) for start in range(0, samples, size))


def _joined(blocks: Iterator[Transitions], stream: FeatureStream) -> Iterator[Transitions]:
    """The samples as one chain, in which an episode's last step leads to the next one's start."""
    held = stream.take(1)
    for block in blocks:
        going_on = np.zeros_like(block.terminated)
        yield replace(
            block,
            features=np.concatenate([held.features, block.features[:-1]]),
            rewards=np.concatenate([held.rewards, block.rewards[:-1]]),
            next_features=block.features,
            terminated=going_on,
            truncated=going_on,
            times=None,
        )
        held = block[-1:]
