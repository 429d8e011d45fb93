"""The two sides of a rollout: a policy, and the copies of an environment that it acts in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy.typing import NDArray

from marlpe._core.arrays import ByAgent
from marlpe._core.policy_table import PolicyTable

# By copy and then by agent; or (B, N, *action), for copies that work only on arrays.
Actions = dict[int, ByAgent] | NDArray[Any]


class Observed(NamedTuple):
    """What the agents of B copies see before a step.

    Attributes:
        by_copy: for each copy whose episode goes on, the observations of the agents that act now,
            and the infos by agent. `None` if the copies work only on arrays, and have no masks.
        stack: gives the observations of all copies and agents, (*batch_shape, N, *observation).
        batch_shape: (B,), or () for a single environment.
    """

    by_copy: dict[int, tuple[ByAgent, ByAgent]] | None
    stack: Callable[[], Any]
    batch_shape: tuple[int, ...]

    def of_team(
        self, by_copy: dict[int, tuple[ByAgent, ByAgent]], members: Sequence[Hashable]
    ) -> "Observed":
        """The same step as these agents see it, who have this part of `by_copy`."""

        def stack() -> Any:
            rows = {copy: stacked(seen, members) for copy, (seen, _) in by_copy.items()}
            return stacked(dict(rows), range(*self.batch_shape)) if self.batch_shape else rows[0]

        return Observed(by_copy, stack, self.batch_shape)


def stacked(observations: ByAgent, agents: Sequence[Hashable]) -> Any:
    """(N, *observation), or a dict of such arrays, with zeros for agents that do not act now."""
    first = next(iter(observations.values()))
    if isinstance(first, Mapping):
        return {
            key: stacked({agent: each[key] for agent, each in observations.items()}, agents)
            for key in first
        }
    if len(observations) == len(agents):  # the usual case, in a fraction of the time
        with suppress(LookupError, ValueError):
            return np.array([np.asarray(observations[agent]) for agent in agents])
    blank = np.zeros_like(first)
    rows = [np.asarray(observations.get(agent, blank)) for agent in agents]
    shapes = sorted({row.shape for row in rows})
    if len(shapes) > 1:
        raise ValueError(
            f"a BatchPolicy needs observations of one shape, got {shapes[0]} and {shapes[1]}: "
            "give each team its own, in a dict, or use a JointPolicy"
        )
    return np.stack(rows)


class StepResult(NamedTuple):
    """What one step led to in B copies. Each field is an array or a sequence of B rows.

    The first five are as in `Steps`. The rows of a copy whose episode had ended are not read.
    """

    next_states: Any  # (B, [N], *state)
    rewards: Any  # (B, N)
    terminated: Any  # (B, [N])
    truncated: Any  # (B, [N])
    present: Any  # (B, [N])
    ended: Any  # (B,): the environment has ended the copy's episode, by this step or before


class Copies(ABC):
    """B copies of an environment, which start their episodes together and step together.

    Attributes:
        n_copies: B, or `None` if any number will do. All episodes must then run to their limit.
        agents: all N that may ever appear.
        action_spaces: by agent, for those that are ever asked for an action.
        env: the user's environment, if the steps change it.
        state_space: set if the states are single whole numbers. Known after a first `reset`.
        state_error: why `env.state()` was passed over, if that may be a slip.
    """

    n_copies: int | None
    agents: Sequence[Hashable]
    action_spaces: dict[Hashable, Space[Any]]
    env: Any = None
    state_space: Discrete | None = None
    state_error: str | None = None

    @abstractmethod
    def observation_space(self, agent: Hashable) -> Space[Any]:
        """What this agent observes in one copy."""

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Any:
        """Start new episodes, and return their first states, (B, [N], *state).

        There is a seed for each copy, or one for all in a stream of a fixed number of copies.
        """

    @abstractmethod
    def observe(self) -> Observed:
        """What the agents act on next."""

    @abstractmethod
    def step(self, actions: Any) -> StepResult:
        """Take checked `Actions`, in the form that goes with what `observe` gave."""


class Actor(Protocol):
    """A policy at work in some copies, with whatever it remembers of their episodes."""

    def acting(self) -> AbstractContextManager[None]:
        """The context of every `reset` and `act`. After it, the user's objects are as they were."""

    def reset(self, episodes: range, seed: int) -> None:
        """Begin these episodes, one in each copy."""

    def act(self, observed: Observed, time: int) -> Actions:
        """The actions for step `time` of the episodes. Whatever is amiss is a `PolicyError`."""

    def deviations(self) -> NDArray[Any] | None:
        """How far the last actions were from what the policy does on average, (B, m).

        Each number has mean 0 whatever came before, such as a one-hot action less the chances of
        the actions. It is `None` in every step if no chances are known, and 0 for an idle agent.
        """


class Policy(ABC):
    """What `as_policy` makes of whatever a user passed. Each form of policy has a subclass.

    Attributes:
        given: what the user passed. Only the forms in `wrappers.policies` read it.
        table: its probabilities, if it can tell them. Compiled rollouts and `solve` need those.
        takes_batches: whether one call serves all copies.
        sees_copies: the user's code gets a first axis for the copies, which one environment lacks.
        remembers: it keeps a memory in the user's objects, whose shape may fit only a single
            environment. So it is given several copies only if the user asks for that.
    """

    table: PolicyTable | None = None
    takes_batches = False
    sees_copies = False
    remembers = False

    def __init__(self, given: Any) -> None:
        self.given = given

    @staticmethod
    @abstractmethod
    def accepts(given: Any) -> bool:
        """Whether what the user passed has this form."""

    @abstractmethod
    def actor(self, copies: Copies, masks_bind: bool, restores: bool) -> Actor:
        """The policy, ready to act in these copies.

        Args:
            masks_bind: the environment's masks mark illegal actions.
            restores: seed the generators that the policy holds for each episode, and leave those
                and its memory as they were. Without it they run on, as a training loop needs.
        """

    @property
    def name(self) -> str:
        """What a report calls it. It holds no memory address, so equal runs give equal reports."""
        named = self.given
        while hasattr(named, "func"):  # functools.partial
            named = named.func
        return str(getattr(named, "__name__", type(named).__name__))
