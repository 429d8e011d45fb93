"""The commands `evaluate` and `compare`."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marlpe.cli import values
from marlpe.cli.options import Json, Progress, Scheduler, Traceback, with_options
from marlpe.cli.running import plain_errors, running
from marlpe.parallel.references import named_features

Env = Annotated[
    str, Argument(help="An id from `marlpe list`, module:name, or logged transitions (.npz).")
]


@dataclass(frozen=True)
class EvaluationOptions:
    """The options of both commands."""

    env_arg: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An argument of the environment. Repeat for more."),
    ] = None
    gamma: Annotated[float, Option(help="The discount.")] = 0.99
    horizon: Annotated[
        int | None, Option(help="The most steps in an episode. By default the environment's limit.")
    ] = None
    continuing: Annotated[
        bool, Option("--continuing", help="Estimate the value with no time limit.")
    ] = False
    episodes: Annotated[int | None, Option(help="The whole budget, in episodes.")] = None
    steps: Annotated[
        int | None, Option(help="The whole budget, in steps. By default about 20,000.")
    ] = None
    features: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A feature map, function or table.")
    ] = None
    view: Annotated[
        str, Option(help="shared: features of the state. own: of each agent's observation.")
    ] = "shared"
    network: Annotated[
        str, Option(help="A name from `marlpe list`, a graph's file, or module:name.")
    ] = "ring"
    critic: Annotated[str, Option(help="A name from `marlpe list`, or module:name.")] = "lstd"
    critic_arg: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A setting of the critic, such as step_size=0.05."),
    ] = None
    seed: Annotated[int, Option(help="Decides the whole run.")] = 0
    workers: Annotated[
        int | None,
        Option(help="The processes that run episodes. By default 1, or the whole cluster."),
    ] = None
    scheduler: Scheduler = None
    progress: Progress = None
    as_json: Json = False
    plot: Annotated[
        Path | None, Option(help="Write a figure to this file (.png, .pdf or .svg).")
    ] = None


@with_options(EvaluationOptions)
def evaluate(
    env: Env,
    policy: Annotated[str, Option(help="random, module:name or file.py:name.")] = "random",
    *,
    options: EvaluationOptions,
    save: Annotated[
        Path | None, Option(help="Write the report, with its critic, to this file.")
    ] = None,
    traceback: Traceback = False,
) -> None:
    """Estimate the team's value under one policy."""
    with plain_errors(traceback):
        _check_plot(options.plot)
        _check_writable(save)
        with running(options.scheduler):
            from marlpe.evaluation.evaluate import evaluate

            report = evaluate(values.environment(env), values.policy(policy), **_settings(options))
        if not values.is_log(env):
            report.settings["policy"] = policy
        _print(report, options.as_json)
        if save is not None:
            report.save(save)
        if options.plot is not None:
            _write_plot(report, options.plot)


@with_options(EvaluationOptions)
def compare(
    env: Env,
    policy: Annotated[
        list[str],
        Option(
            metavar="[LABEL=]POLICY", help="random, module:name or file.py:name. Give two or more."
        ),
    ],
    *,
    options: EvaluationOptions,
    traceback: Traceback = False,
) -> None:
    """Run policies on the same seeds, and give intervals on their differences."""
    with plain_errors(traceback):
        _check_plot(options.plot)
        labelled = dict(map(values.labelled, policy))
        if len(labelled) < max(len(policy), 2):
            raise ValueError("give --policy at least twice, each with a label of its own")
        with running(options.scheduler):
            from marlpe.evaluation.compare import compare

            policies = {label: values.policy(text) for label, text in labelled.items()}
            comparison = compare(values.environment(env), policies, **_settings(options))
        _print(comparison, options.as_json)
        if options.plot is not None:
            _write_plot(comparison, options.plot)


def _settings(options: EvaluationOptions) -> dict[str, Any]:
    """The keyword arguments of `marlpe.evaluate`."""
    from marlpe.parallel.pool import MOST_WORKERS, Pool

    workers = options.workers
    if workers is None:
        workers = min(Pool(None).count, MOST_WORKERS) if options.scheduler else 1
    as_given = ("gamma", "horizon", "continuing", "episodes", "steps", "view", "seed", "progress")
    return {name: getattr(options, name) for name in as_given} | {
        "workers": workers,
        "env_kwargs": values.keyword_arguments("--env-arg", options.env_arg),
        "features": named_features(options.features),
        "network": values.network(options.network),
        "critic": values.critic(options.critic, options.critic_arg),
    }


def _check_plot(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot takes a file that ends in .png, .pdf or .svg, got {str(path)!r}")
    _check_writable(path)


def _check_writable(path: Path | None) -> None:
    """Refuse now what would otherwise fail after a long run."""
    if path is not None and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(f"cannot write {str(path)!r}: expected a file in a folder that exists")


def _write_plot(result: Any, path: Path) -> None:
    from marlpe._core.storage import replacing

    picture = io.BytesIO()  # matplotlib hides a failed write behind errors of its own
    result.plot().savefig(picture, format=path.suffix[1:].lower())
    with replacing(path) as file:
        file.write(picture.getvalue())


def _print(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2) if as_json else result, flush=True)
