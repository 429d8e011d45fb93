"""The commands `evaluate`, `compare` and `cross-play`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marlpe.cli import values
from marlpe.cli.episodes import POLICY_FORMS, EpisodeOptions, Lineup
from marlpe.cli.options import Csv, Json, Plot, Progress, Scheduler, Traceback, with_options
from marlpe.cli.outputs import Outputs
from marlpe.cli.running import plain_errors, running
from marlpe.parallel.references import named_features

Env = Annotated[
    str, Argument(help="An id from `marlpe list`, module:name, or logged transitions (.npz).")
]


@dataclass(frozen=True)
class EvaluationOptions(EpisodeOptions):
    """The options of all three commands."""

    episodes: Annotated[int | None, Option(help="The whole budget, in episodes.")] = None
    steps: Annotated[
        int | None, Option(help="The whole budget, in steps. By default about 20,000.")
    ] = None
    precision: Annotated[
        float | None,
        Option(help="Run until the intervals have this half-width. The budget is then the cap."),
    ] = None
    features: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A feature map, function or table.")
    ] = None
    view: Annotated[
        str, Option(help="shared: features of the state. own: of each agent's observation.")
    ] = "shared"
    network: Annotated[
        list[str] | None,
        Option(
            metavar="[TEAM=]NETWORK",
            help="A name from `marlpe list`, a graph's file, or module:name. By default ring.",
        ),
    ] = None
    critic: Annotated[str, Option(help="A name from `marlpe list`, module:name, or none.")] = "lstd"
    critic_arg: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A setting of the critic, such as step_size=0.05."),
    ] = None
    team_reward: Annotated[str, Option(help="The mean or the sum of a team's rewards.")] = "mean"
    info: Annotated[
        list[str] | None, Option(metavar="KEY", help="A key of info to keep for each episode.")
    ] = None
    seed: Annotated[int, Option(help="Decides the whole run.")] = 0
    workers: Annotated[
        int | None,
        Option(help="The processes that run episodes. By default 1, or the whole cluster."),
    ] = None
    scheduler: Scheduler = None
    progress: Progress = None
    as_json: Json = False
    plot: Plot = None
    csv: Csv = None
    save: Annotated[
        Path | None, Option(help="Write the result, with its critics, to this file.")
    ] = None


@with_options(EvaluationOptions)
def evaluate(
    env: Env,
    policy: Lineup = None,
    *,
    options: EvaluationOptions,
    flat: Annotated[
        bool, Option("--flat", help="Print the figures as one flat JSON object, and nothing else.")
    ] = False,
    traceback: Traceback = False,
) -> None:
    """Estimate each team's return under one policy."""
    with plain_errors(traceback):
        _outputs(options).check()
        texts = policy or ["random"]
        with running(options.scheduler):
            from marlpe.evaluation.evaluate import evaluate
            from marlpe.reports.report import rename_policy

            lineup = values.one_or_by_name("--policy", texts, values.policy)
            report = evaluate(values.environment(env), lineup, **_settings(options))
        if not values.is_log(env):
            rename_policy(report, " ".join(texts))
        _outputs(options).write(report, as_dict=report.scalars() if flat else None)


@with_options(EvaluationOptions)
def compare(
    env: Env,
    policy: Annotated[
        list[str],
        Option(
            metavar="[LABEL=]POLICY",
            help=f"{POLICY_FORMS} Give two or more. Repeat a label for each training seed.",
        ),
    ],
    *,
    options: EvaluationOptions,
    traceback: Traceback = False,
) -> None:
    """Run policies on the same seeds, and give intervals on their differences."""
    with plain_errors(traceback):
        _outputs(options).check()
        by_label = defaultdict(list)
        for label, text in map(values.labelled, policy):
            by_label[label].append(text)
        if len(by_label) < 2:
            raise ValueError("give --policy at least twice, each with a label of its own")
        with running(options.scheduler):
            from marlpe.comparisons.running import compare

            lists = {label: list(map(values.policy, texts)) for label, texts in by_label.items()}
            policies = {label: each if each[1:] else each[0] for label, each in lists.items()}
            comparison = compare(values.environment(env), policies, **_settings(options))
        _outputs(options).write(comparison)


@with_options(EvaluationOptions)
def cross_play(
    env: Env,
    policy: Annotated[
        list[str],
        Option(metavar="TEAM[/LABEL]=POLICY", help=f"{POLICY_FORMS} Repeat it for more."),
    ],
    *,
    options: EvaluationOptions,
    traceback: Traceback = False,
) -> None:
    """Play each policy of a team against each of the other teams'."""
    with plain_errors(traceback):
        _outputs(options).check()
        with running(options.scheduler):
            from marlpe.comparisons.running import cross_play

            policies: dict[Any, dict[str, Any]] = defaultdict(dict)
            for key, text in values.pairs("--policy", policy, "TEAM/LABEL=POLICY"):
                team, _, label = key.partition("/")
                if (label or text) in policies[team]:
                    raise ValueError(f"team {team!r} has two policies called {label or text!r}")
                policies[team][label or text] = values.policy(text)
            games = cross_play(values.environment(env), policies, **_settings(options))
        _outputs(options).write(games)


def _outputs(options: EvaluationOptions) -> Outputs:
    return Outputs(options.as_json, options.plot, options.csv, options.save)


def _settings(options: EvaluationOptions) -> dict[str, Any]:
    """The keyword arguments of `marlpe.evaluate`."""
    from marlpe.parallel.pool import MOST_WORKERS, Pool

    workers = options.workers
    if workers is None:
        workers = min(Pool(None).count, MOST_WORKERS) if options.scheduler else 1
    names = ("episodes", "steps", "precision", "view", "team_reward", "seed", "progress")
    as_given = {name: getattr(options, name) for name in names}
    return {
        **options.episode_settings(),
        **as_given,
        "workers": workers,
        "features": named_features(options.features),
        "network": values.one_or_by_name("--network", options.network or ["ring"], values.network),
        "info": options.info or (),
        "critic": values.critic(options.critic, options.critic_arg),
    }
