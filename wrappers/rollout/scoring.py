"""The task's own rewards and episodes, whatever wrappers were put on it for training.

The task is what an episode recorder sees, as in Stable-Baselines3's `evaluate_policy`; of several,
the innermost. With no recorder it is what lies beneath the clips and the wrappers of lives. A
running normaliser is never part of it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv

from marlpe._core.quantity import layers
from marlpe.wrappers.environments.dialects.stable_baselines import accepts as is_vec_env
from marlpe.wrappers.environments.inner_copies import in_each_copy
from marlpe.wrappers.rollout.attributes import overridden
from marlpe.wrappers.rollout.roles import (
    Role,
    built_in_training,
    is_bare,
    off_switch,
    role,
    wrapper_name,
)
from marlpe.wrappers.rollout.taps import games_from, rewards_from


@dataclass
class _Findings:
    """Whose rewards are scored, by the names of wrappers.

    Attributes:
        recorder: the recorder that is followed.
        left_out: the wrappers that would have changed the score.
        kept: those that serve training, but count because the recorder lies outside them.
        is_settled: the task ends at some layer, and nothing outside that counts.
    """

    recorder: str | None = None
    left_out: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    is_settled: bool = False

    def phrase(self) -> str | None:
        if self.recorder and self.kept:
            return f"the rewards that {self.recorder} records, after {_listed(self.kept)}"
        if self.recorder and self.left_out:
            return f"the rewards that {self.recorder} records"
        return f"the rewards without {_listed(self.left_out)}" if self.left_out else None


@contextmanager
def scored(env: Any) -> Iterator[str | None]:
    """Let the environment's `step` give the task's own rewards and ends, for a while.

    Every wrapper still runs, so a policy sees what it saw in training.

    Yields:
        A phrase that says whose rewards those are, unless no wrapper makes a difference.
    """
    every = _down_to_task(env)
    is_recorded = _is_recorded(every, False)
    built_in = built_in_training(every[-1])
    if built_in and not is_recorded:
        raise ValueError(
            f"{type(every[-1]).__name__} hides the game's own score with {_listed(built_in)}: make "
            "it by gymnasium.make_vec(id, num_envs, reward_clipping=False, episodic_life=False)"
        )
    of_copy = partial(_copy_scored, is_recorded=is_recorded, shows_lives=is_vec_env(every[-1]))
    with ExitStack() as stack:
        of_copies = stack.enter_context(in_each_copy(env, of_copy))
        # Copies are mostly alike. If not, the one that needs the most of the outer layers decides.
        findings = max(of_copies, key=attrgetter("is_settled", "left_out"), default=_Findings())
        findings.kept += built_in
        _Scorer(stack, findings).set_up(every)
        yield findings.phrase()


@contextmanager
def _copy_scored(copy: Any, is_recorded: bool, shows_lives: bool) -> Iterator[_Findings]:
    findings = _Findings()
    with ExitStack() as stack:
        _Scorer(stack, findings, is_recorded, shows_lives).set_up(_down_to_task(copy))
        yield findings


@dataclass
class _Scorer:
    """Sets up the layers of one environment, and adds to the findings.

    Attributes:
        stack: undoes it all.
        is_recorded: a vector environment around this one has a recorder.
        shows_lives: as for `games_from`.
    """

    stack: ExitStack
    findings: _Findings
    is_recorded: bool = False
    shows_lives: bool = False

    def set_up(self, every: list[Any]) -> None:
        """Go from the inside out, by runs of layers whose `step` has one form."""
        runs = [list(run) for _, run in groupby(every, _kind)]
        while runs:
            run = runs.pop()
            further_out = [layer for each in runs for layer in each]
            source = self._source(run, _is_recorded(further_out, self.is_recorded))
            if source is not None:
                self.findings.is_settled = True
                self._tap(run[: source + 1])

    def _source(self, run: list[Any], is_recorded: bool) -> int | None:
        """The place in the run of the last layer that belongs to the task, if one ends it."""
        if self.findings.is_settled and _kind(run[0]) == "vector":  # by a layer of the copies
            return len(run) - 1
        for depth in reversed(range(len(run) - 1)):
            wrapper = run[depth]
            is_optional = role(wrapper) in (Role.CLIP, Role.LIVES)
            if is_optional and _is_recorded(run[:depth], is_recorded):
                self.findings.kept.append(wrapper_name(wrapper))
            elif is_optional and off_switch(wrapper):
                self._leave_out(wrapper)
            elif _kind(wrapper) == "turns":  # its `step` gives nothing to tap
                continue
            elif role(wrapper) is Role.RECORDER:
                self.findings.recorder = self.findings.recorder or wrapper_name(wrapper)
                return depth
            elif _serves_training(wrapper):
                return depth + 1
        return None

    def _tap(self, layers: list[Any]) -> None:
        """Have the first layer pay the rewards of the last, if those may differ."""
        wrappers = layers[:-1]
        for wrapper in filter(_may_change_score, reversed(wrappers)):
            self._leave_out(wrapper)
        if not (wrappers and self.findings.left_out):
            return
        if _kind(layers[0]) == "single":
            self.stack.enter_context(games_from(layers, self.shows_lives))
        else:
            self.stack.enter_context(rewards_from(layers))

    def _leave_out(self, wrapper: Any) -> None:
        self.findings.left_out.append(wrapper_name(wrapper))
        self.stack.enter_context(overridden(wrapper, **off_switch(wrapper)))


def _down_to_task(env: Any) -> list[Any]:
    """The layers down to the user's bare environment. Whatever that holds is its own business."""
    found = []
    for layer in layers(env):
        found.append(layer)
        if is_bare(layer):
            break
    return found


def _is_recorded(outer: list[Any], is_recorded_beyond: bool) -> bool:
    """Whether a recorder among these wrappers, outermost first, sees what lies inside them."""
    for layer in reversed(outer):
        if role(layer) is Role.RECORDER:
            return True
        if _normalises(layer):
            return False
    return is_recorded_beyond


def _normalises(layer: Any) -> bool:
    """A `VecNormalize` may be set to leave rewards alone."""
    return role(layer) is Role.NORMALISER and vars(layer).get("norm_reward", True)


def _serves_training(layer: Any) -> bool:
    return role(layer) in (Role.CLIP, Role.LIVES) or _normalises(layer)


def _may_change_score(layer: Any) -> bool:
    return role(layer) is Role.OTHER or _serves_training(layer)


def _kind(layer: Any) -> str:
    if isinstance(layer, gymnasium.Env):
        return "single"
    if isinstance(layer, AECEnv):
        return "turns"
    return "vector" if isinstance(layer, VectorEnv) or is_vec_env(layer) else "parallel"


def _listed(names: list[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last
