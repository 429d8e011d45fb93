"""`record`: an episode of an evaluation as an animated GIF."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from marlpe._core import checks
from marlpe._core.quantity import layers
from marlpe._core.storage import FilePath, replacing
from marlpe._core.transitions import Transitions
from marlpe.evaluation.teams import checked_teams
from marlpe.experience.repeating import digest
from marlpe.experience.setup import open_task
from marlpe.reports.gif import MOST_FPS, Gif
from marlpe.wrappers.environments.opening import env_maker
from marlpe.wrappers.environments.rendering import Picture, made_to_draw
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout.replay import Replay, Viewer
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import EndlessEpisodeError

_DEFAULT_FPS = 10
_LEAST_FPS = 0.01
_STEPS_AT_A_TIME = 16  # a state may be a large picture
_NOT_REPEATABLE = (
    "This seed gave two different episodes, so the GIF may not show the one in a report's table. "
    "The environment or the policy changes as it is used, or has randomness that no seed reaches."
)


class Episode(NamedTuple):
    """The `return` and the `length` of an episode, as in a report's table."""

    episode_return: float
    length: int


def record(
    env: Any,
    policy: Any,
    path: FilePath,
    *,
    seed: int = 0,
    gamma: float = 0.99,
    horizon: int | None = None,
    continuing: bool = False,
    teams: Mapping[str, Iterable[Any]] | None = None,
    copies: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    fps: float | None = None,
) -> Episode:
    """Write one episode as an animated GIF, and give its undiscounted return and its length.

    The return is the mean over all agents. A long episode is shown in at most 300 frames.

    Args:
        env: an id or a function, which is given `render_mode="rgb_array"`; or an environment that
            was made with it.
        policy: any form that `evaluate` takes.
        path: the file, whose name ends in `.gif`.
        seed: the episode's. One from `report.table["seed"]` gives the episode of that row, if the
            environment, the policy and the next settings are those of the report.
        gamma, horizon, continuing, teams, copies, env_kwargs: as in `evaluate`.
        fps: frames a second, at most 50; by default the environment's `render_fps`, or 10.
    """
    if isinstance(env, Transitions):
        raise ValueError("a log holds nothing to draw: pass the environment and the policy")
    _check_path(path)
    if fps is not None:
        fps = checks.number("fps", fps, _LEAST_FPS, MOST_FPS)
    seed = _checked_seed(seed)
    settings: dict[str, Any] = {"gamma": gamma, "horizon": horizon, "continuing": continuing}
    policy = as_policy(policy, None if teams is None else checked_teams(teams))
    make = env_maker(env, env_kwargs)
    env_or_maker = partial(made_to_draw, make) if make else env
    settings |= {"view": "shared", "seed": seed, "copies": copies, "make_task": Replay}
    replay = partial(open_task, env_or_maker, policy, **settings)
    with globals_restored():
        try:
            episode, gif, own_fps = _film(replay(is_endless=False))
        except EndlessEpisodeError:  # as `evaluate` does
            if gamma == 1:
                raise
            episode, gif, own_fps = _film(replay(is_endless=True))
    with replacing(path) as file:
        gif.write(file, fps or own_fps)
    return episode


def _film(replay: AbstractContextManager[Any]) -> tuple[Episode, Gif, float]:
    """Play the episode once to learn its length, and then again for the frames.

    Nothing is put back in between, as in an evaluation. So whatever changes with use shows.
    The last result is the environment's own frame rate.
    """

    def try_drawing(time: int, is_last: bool, draw: Callable[[], Picture]) -> None:
        if time == 0:  # so that an environment that cannot is refused before any step
            draw()

    with replay as task:
        rehearsal, expected = _play(task, try_drawing)
        gif = Gif(rehearsal.length)
        episode, found = _play(task, gif.offer)
    if found != expected:
        warnings.warn(_NOT_REPEATABLE, stacklevel=3)
    return episode, gif, _own_fps(task.env)


def _play(task: Replay, viewer: Viewer) -> tuple[Episode, bytes]:
    """The episode, and a digest of its steps."""
    task.restart(viewer)
    total = 0.0
    hasher = hashlib.sha256()
    while True:
        steps = task.take(_STEPS_AT_A_TIME, episodes=1)
        total += float(steps.rewards.mean(1).sum())
        hasher.update(digest(steps))
        if steps.ends[-1]:
            break
    is_unknown = steps.cut_short()[-1] and not task.quantity.continuing
    return Episode(math.nan if is_unknown else total, int(steps.times[-1]) + 1), hasher.digest()


def _check_path(path: FilePath) -> None:
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".gif":
        raise ValueError(f"path must name a GIF, such as 'episode.gif', got {path!r:.80}")
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)}: its folder does not exist")


def _checked_seed(seed: Any) -> int:
    """A row of a data frame holds the seed as a float."""
    if isinstance(seed, float) and seed.is_integer():
        seed = int(seed)
    return checks.integer("seed", seed, 0, 2**31 - 1)


def _own_fps(env: Any) -> float:
    metadata = (getattr(layer, "metadata", None) or {} for layer in layers(env))
    stated: Any = next((each["render_fps"] for each in metadata if "render_fps" in each), None)
    is_usable = isinstance(stated, Real) and float(stated) >= _LEAST_FPS
    return min(float(stated), MOST_FPS) if is_usable else _DEFAULT_FPS
