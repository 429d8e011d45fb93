"""One episode of an evaluation, played again from its seed and watched."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium.spaces import Space

from marlpe._core.policy import Actions, Copies, Observed, Policy, StepResult
from marlpe._core.quantity import layers
from marlpe._core.steps import CompiledRollout, Source
from marlpe.wrappers.environments.parallel_copies import ParallelCopies
from marlpe.wrappers.environments.rendering import Picture, picture, renderer
from marlpe.wrappers.environments.vector_copies import VectorCopies
from marlpe.wrappers.rollout.generators import generators_restored
from marlpe.wrappers.rollout.seeds import globals_restored
from marlpe.wrappers.rollout.task import Task

# Gets the steps taken so far, whether those were the last, and what draws it as it is now.
Viewer = Callable[[int, bool, Callable[[], Picture]], None]


class Replay(Task):
    """An evaluation's task for one episode, whose own seed is given as `seed`.

    It is played by the same copy in a batch of the same size, on which a policy's draws may depend.
    """

    def restart(self, viewer: Viewer) -> None:
        """Go to the episode's start. The viewer is called after its reset, and after each step."""
        runner = self._unwatched
        watched = _Watched(self._copies, self._copy, runner.limit, viewer, self._drawer())
        self._source = replace(runner, copies=watched)
        self.seek(self._copy)

    def _first_seed(self, batch_size: int) -> int:
        self._copy = self.seed % batch_size
        return self.seed - self._copy

    def _open_source(
        self, rollout: CompiledRollout | None, policy: Policy, cap: int | None
    ) -> Source:
        # A rollout leaves the environment untouched, so we step that with the same actions.
        actor = _RolloutActor(rollout) if rollout else self._actor(policy)
        self._unwatched = self._runner(actor, cap)
        return self._unwatched

    def _drawer(self) -> Callable[[], Picture]:
        copies: Any = self._copies
        env = self.env
        render: Callable[[], Any]
        if copies.env is None:  # compiled copies draw themselves
            render = partial(copies.render, self._copy)
        elif isinstance(copies, ParallelCopies):
            copies.choose(range(self._copy, self._copy + 1), length=1)  # as the runner will
            env = copies.env_of(self._copy)
            render = renderer(env, 0)
        else:
            render = renderer(env, self._copy)

        def draw() -> Picture:
            # Some environments draw with the random numbers that their next step should get.
            with globals_restored(), generators_restored(partial(layers, env)):
                return picture(env, render)

        return draw


class _RolloutActor:
    """Takes a compiled rollout's actions, in a single copy."""

    def __init__(self, rollout: CompiledRollout) -> None:
        self._rollout = rollout

    def acting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def reset(self, episodes: range, seed: int) -> None:
        self._episode = episodes.start

    def act(self, observed: Observed, time: int) -> Actions:
        assert observed.by_copy is not None
        observations, _ = observed.by_copy[0]
        actions = self._rollout.actions(self._episode, time, list(observations.values()))
        return {0: dict(zip(observations, actions, strict=True))}

    def deviations(self) -> None:
        return None


class _Watched(Copies):
    """Copies, one of which a viewer is shown for as long as its episode lasts."""

    def __init__(
        self, copies: Copies, copy: int, limit: int, viewer: Viewer, draw: Callable[[], Picture]
    ) -> None:
        self.env = copies.env
        self._copies = copies
        self._copy = copy
        self._limit = limit
        self._viewer = viewer
        self._draw = draw
        self._shows_ends = not isinstance(copies, VectorCopies) or copies.lingers_at_ends

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self._copies.observation_space(agent)

    def reset(self, seeds: Sequence[int]) -> Any:
        states = self._copies.reset(seeds)
        self._time = 0
        self._has_ended = False
        self._viewer(0, False, self._draw)
        return states

    def observe(self) -> Observed:
        return self._copies.observe()

    def step(self, actions: Any) -> StepResult:
        result = self._copies.step(actions)
        if not self._has_ended:
            self._time += 1
            self._has_ended = bool(result.ended[self._copy])
            if self._shows_ends or not self._has_ended:
                self._viewer(self._time, self._has_ended or self._time == self._limit, self._draw)
        return result
