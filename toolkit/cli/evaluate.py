"""The `marlpe` command. It imports the rest only when a command runs, so that help is quick."""

import atexit
import gc
import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import marlpe
from marlpe.cli import studies as cli_studies
from marlpe.cli import values as cli_values
from marlpe.cli.options import Progress, Scheduler, Traceback, plain_errors, running
from marlpe.parallel.references import named_features
from marlpe.text import table

app = typer.Typer(
    help="Evaluate multi-agent policies with decentralized critics.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Env = Annotated[
    str, Argument(help="An id from `marlpe list`, module:name, or logged transitions (.npz).")
]
EnvArgs = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="An argument of the environment. Repeat for more."),
]
Gamma = Annotated[float, Option(help="The discount.")]
Horizon = Annotated[
    int | None, Option(help="The most steps in an episode. By default the environment's limit.")
]
Continuing = Annotated[bool, Option("--continuing", help="Estimate the value with no time limit.")]
Episodes = Annotated[int | None, Option(help="The whole budget, in episodes.")]
Steps = Annotated[int | None, Option(help="The whole budget, in steps. By default about 20,000.")]
Features = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="A feature map, function or table.")
]
View = Annotated[
    str, Option(help="shared: features of the state. own: of each agent's observation.")
]
Network = Annotated[
    str, Option(help="A name from `marlpe list`, an edge list, GraphML, or module:name.")
]
Critic = Annotated[
    str, Option(help="A name from `marlpe list`, an edge list, GraphML, or module:name.")
]
CriticArgs = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="A setting of the critic, such as step_size=0.05."),
]
Seed = Annotated[int, Option(help="Decides the whole run.")]
Workers = Annotated[
    int | None, Option(help="The processes that run episodes. By default 1, or the whole cluster.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Plot = Annotated[Path | None, Option(help="Write a figure to this file (.png, .pdf or .svg).")]


@app.command()
def evaluate(
    context: typer.Context,
    env: Env,
    policy: Annotated[str, Option(help="random, module:name or file.py:name.")] = "random",
    env_arg: EnvArgs = None,
    gamma: Gamma = 0.99,
    horizon: Horizon = None,
    continuing: Continuing = False,
    episodes: Episodes = None,
    steps: Steps = None,
    features: Features = None,
    view: View = "shared",
    network: Network = "ring",
    critic: Critic = "lstd",
    critic_arg: CriticArgs = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    progress: Progress = None,
    as_json: Json = False,
    plot: Plot = None,
    save: Annotated[
        Path | None, Option(help="Write the report, with its critic, to this file.")
    ] = None,
    traceback: Traceback = False,
) -> None:
    """Estimate the team's value under one policy."""
    with plain_errors(traceback):
        _check_outputs(plot, save)
        with running(workers or 1, scheduler):
            report = marlpe.evaluate(
                cli_values.environment(env), cli_values.policy(policy), **_settings(context.params)
            )
        if not env.endswith(".npz"):
            report.settings["policy"] = policy
        _show(report, as_json, plot, save)


@app.command()
def compare(
    context: typer.Context,
    env: Env,
    policy: Annotated[
        list[str],
        Option(
            metavar="[LABEL=]POLICY", help="random, module:name or file.py:name. Give two or more."
        ),
    ],
    env_arg: EnvArgs = None,
    gamma: Gamma = 0.99,
    horizon: Horizon = None,
    continuing: Continuing = False,
    episodes: Episodes = None,
    steps: Steps = None,
    features: Features = None,
    view: View = "shared",
    network: Network = "ring",
    critic: Critic = "lstd",
    critic_arg: CriticArgs = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    progress: Progress = None,
    as_json: Json = False,
    plot: Plot = None,
    traceback: Traceback = False,
) -> None:
    """Run policies on the same seeds, and give intervals on their differences."""
    with plain_errors(traceback):
        _check_outputs(plot, None)
        labelled = {text.split("=", 1)[0]: text.split("=", 1)[-1] for text in policy}
        if len(labelled) < max(len(policy), 2):
            raise ValueError("give --policy at least twice, each with a label of its own")
        with running(workers or 1, scheduler):
            policies = {label: cli_values.policy(text) for label, text in labelled.items()}
            comparison = marlpe.compare(
                cli_values.environment(env), policies, **_settings(context.params)
            )
        _show(comparison, as_json, plot, None)


app.command()(cli_studies.study)
app.command()(cli_studies.reproduce)


@app.command("list")
def list_names(as_json: Json = False) -> None:
    """Show the names of environments, critics and networks."""
    from marlpe._core.registry import registered
    from marlpe.critics.catalogue import CRITICS
    from marlpe.critics.network import NAMES

    first = ("marlpe/", "mpe/")
    ids = sorted(registered(), key=lambda id: (not id.startswith(first), "/" not in id, id))
    if as_json:
        print(
            json.dumps({"environments": ids, "critics": list(CRITICS), "networks": NAMES}, indent=2)
        )
        return
    summaries = [(name, (kind.__doc__ or "").partition("\n")[0]) for name, kind in CRITICS.items()]
    print(
        "Environments (other libraries' may need packages of their own)",
        table([(id,) for id in ids]),
        sep="\n",
    )
    print("\nCritics", table(summaries), "\nNetworks", table([(name,) for name in NAMES]), sep="\n")


def main() -> None:
    atexit.register(gc.freeze)  # sweeping Numba's objects at exit takes half a second
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label must not cost the user their result
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="marlpe")


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `evaluate` and `compare` share, from the options of those names."""
    from marlpe.parallel.pool import MOST_WORKERS, Pool

    if (workers := options["workers"]) is None:
        workers = min(Pool(None).count, MOST_WORKERS) if options["scheduler"] else 1
    plain = "gamma horizon continuing episodes steps view seed progress"
    return {name: options[name] for name in plain.split()} | {
        "workers": workers,
        "env_kwargs": cli_values.keyword_arguments("--env-arg", options["env_arg"]),
        "features": named_features(options["features"]),
        "network": cli_values.network(options["network"]),
        "critic": cli_values.critic(options["critic"], options["critic_arg"]),
    }


def _check_outputs(plot: Path | None, save: Path | None) -> None:
    """Refuse now what would otherwise fail after a long run."""
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot takes a file that ends in .png, .pdf or .svg, got {str(plot)!r}")
    for path in (plot, save):
        if path is not None and (path.is_dir() or not path.parent.is_dir()):
            raise ValueError(f"cannot write {str(path)!r}: expected a file in a folder that exists")


def _show(result: Any, as_json: bool, plot: Path | None, save: Path | None) -> None:
    print(json.dumps(result.to_dict(), indent=2) if as_json else result, flush=True)
    if save is not None:
        result.save(save)
    if plot is not None:
        result.plot().savefig(plot)
