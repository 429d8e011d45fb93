"""One trial: one stream of samples, fed to every learner on every network."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.federated import is_federated
from marlpe.critics.graphs.guarantees import Guarantee, why_biased
from marlpe.critics.network import Network, topology_of
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.metric_entries import metric_function
from marlpe.studies.spec.settings import TRAFFIC
from marlpe.studies.trials.curve import CurveRecorder
from marlpe.studies.trials.files_read import noting_files
from marlpe.studies.trials.plan import Combination, StudyPlan, Trial, TrialInputs
from marlpe.studies.trials.samples import blocks_cut_at_points, checksum_after, open_stream
from marlpe.studies.trials.truth import Truth, find_truth
from marlpe.wrappers import FeatureStream
from marlpe.wrappers.rollout import seeds


def run_trial(plan: StudyPlan, trial: Trial) -> tuple[Trial, dict[str, Floats], TrialInputs]:
    """The trial, its curves and what it took in.

    The curves are its traffic, divergences and metrics by name, each (combinations, points).
    """
    seed = plan.seed_of(trial.number, trial.is_tuning)
    checksum = 0
    with noting_files() as files_read, open_stream(plan, trial.task, seed) as (env, stream):
        truth = find_truth(plan, env, stream)
        recorders = build_recorders(plan, trial.combinations, env, stream, truth, seed)
        # Two workers that start from opposite ends compile different critics, and share the cache.
        in_turn = recorders[::-1] if trial.number % 2 else recorders
        for block, (pieces, rest) in enumerate(blocks_cut_at_points(plan, stream), start=1):
            checksum = checksum_after(checksum, [*pieces, rest])
            with seeds.globals_restored():
                for recorder in in_turn:
                    _seed_learner(seed, block)
                    for piece in pieces:
                        recorder.feed(piece)
                        if len(recorder.rows) < trial.first_point:
                            recorder.skip_point()
                        else:
                            recorder.measure()
                    recorder.feed(rest)
    names = (*TRAFFIC, "diverged", *plan.metrics)
    rows = np.array([recorder.rows for recorder in recorders])
    curves = {name: rows[..., k].copy() for k, name in enumerate(names)}
    all_read = plan.files_read | files_read
    files = {_from_home(Path(path), plan.home): digest for path, digest in all_read.items()}
    return trial, curves, TrialInputs(trial.task, seed, checksum, files)


def build_recorders(
    plan: StudyPlan,
    combinations: list[Combination],
    env: Any,
    stream: FeatureStream,
    truth: Truth | str,
    seed: int,
) -> list[CurveRecorder]:
    """A recorder with a new critic for each combination, on the networks of this seed."""
    networks = {}
    for place in dict.fromkeys(each.network for each in combinations):
        spec = plan.networks[place]
        with errors_at("networks", spec.entry):
            networks[place] = spec.build(stream.agents, seed)
    common = (stream.n_features, plan.quantity["gamma"], plan.view, seed)
    metrics = {name: metric_function(name, plan.own_metrics) for name in plan.metrics}
    recorders = []
    with seeds.globals_restored():
        for each in combinations:
            learner = plan.learners[each.learner]
            build = partial(learner.build, each.candidate, networks[each.network], *common)
            minimize = learner.candidates[each.candidate].get("minimize")
            _seed_learner(seed, block=0)
            with _refusals_placed(plan, each, networks[each.network]):
                recorder = CurveRecorder(
                    build, learner.agree, minimize, metrics, truth, is_federated(env)
                )
            recorders.append(recorder)
    return recorders


@contextmanager
def _refusals_placed(plan: StudyPlan, combination: Combination, network: Network) -> Iterator[None]:
    """Place an error at the network if any learner would meet it there, or else at the learner."""
    spec = plan.networks[combination.network]
    label = spec.columns["network"]
    try:
        yield
    except ValueError as error:
        place = ("learners", plan.learners[combination.learner].entry, f"on {label}")
        cause = why_biased(topology_of(network), network.agents, Guarantee.NONE)
        if cause and cause in str(error):
            place = ("networks", spec.entry, label)
        with errors_at(*place):
            raise


def _seed_learner(seed: int, block: int) -> None:
    """Start the global generators afresh, so that no learner's draws move another's."""
    seeds.seed_globals(seeds.derive(seed, seeds.Purpose.GLOBALS, 1 + block))


def _from_home(file: Path, home: Path) -> str:
    """A file within the study's folder is named from there, so that both may move."""
    return str(file.relative_to(home) if file.is_relative_to(home) else file)
