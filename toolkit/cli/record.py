"""The command `record`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marlpe.cli import values
from marlpe.cli.episodes import EpisodeOptions, Lineup
from marlpe.cli.options import Json, Traceback, with_options
from marlpe.cli.outputs import check_writable
from marlpe.cli.running import plain_errors, running
from marlpe.text import counted, json_ready, number, printable


@with_options(EpisodeOptions)
def record(
    env: Annotated[str, Argument(help="An id from `marlpe list`, or module:name.")],
    file: Annotated[Path, Argument(help="The GIF to write.")],
    policy: Lineup = None,
    seed: Annotated[int, Option(help="The episode's, as in the column seed of --csv.")] = 0,
    *,
    options: EpisodeOptions,
    fps: Annotated[
        float | None, Option(help="Frames a second. By default the environment's, or 10.")
    ] = None,
    as_json: Json = False,
    traceback: Traceback = False,
) -> None:
    """Write one episode as an animated GIF."""
    with plain_errors(traceback):
        check_writable(file)
        with running(None):
            from marlpe.evaluation.recording import record

            lineup = values.one_or_by_name("--policy", policy or ["random"], values.policy)
            settings = options.episode_settings()
            episode = record(values.environment(env), lineup, file, seed=seed, fps=fps, **settings)
        text = (
            f"Wrote {printable(file)}: {counted(episode.length, 'step')}, and a mean return of "
            f"{number(episode.episode_return)} over all agents"
        )
        print(json.dumps(json_ready(episode), indent=2) if as_json else text, flush=True)
