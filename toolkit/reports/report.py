"""The result of an evaluation."""

import math
import re
from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core import storage
from marlpe._core.arrays import Floats, as_array, as_finite
from marlpe.critics import Critic, Traffic
from marlpe.critics.base.saving import settings_of
from marlpe.estimators.base import RETURN_COLUMNS, Columns, info_column
from marlpe.estimators.critic_fit import counted_agents
from marlpe.estimators.intervals import Estimate, clipped, controlled, estimate, half_width
from marlpe.reports import files
from marlpe.reports.scalars import as_scalars
from marlpe.reports.summary import Summary
from marlpe.reports.text import report_text
from marlpe.text import counted, json_ready
from marlpe.wrappers.features import FeatureMap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_THE_WHOLE_RUN = ("episode_length", "info", "episodes", "steps", "settings", "seed", "versions")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` found, over all agents or for one team.

    `estimate` gives the numbers to publish, and `critic` values any state.

    Attributes:
        values: (N,), each agent's estimate of the team's start value. In the own view each is of
            the agent's own return, and only their mean is the team's.
        exact: the true start value, where the environment can give it.
        table: columns by name, with a row for each episode.
        luck: for the columns `return` and `discounted_return`, the control variate of each episode,
            whose mean is 0. It is NaN for the first episodes if they served to choose the features,
            and empty where no critic could be fitted.
        agent_returns: each agent's undiscounted return.
        explained_variance: the share of the variance of held-out returns, at every step, that the
            critic explains. `None` if no episode was held out, or returns do not vary.
        baseline_explained_variance: the same for the mean training return at each time.
            `None` also where agents are `faulty`.
        held_out: (n, 2), the first held-out steps' values and returns.
        steps: all that were taken, held-out ones included.
        traffic: what the agents sent to reach this result.
        critic: `None` with `critic=None`, and for a team that the user's network does not connect.
        features: the fitted feature map, if there is any critic.
        state_shape: the shape of one state, as `predict` takes it.
        warnings: plain sentences on anything that limits the result.
        teams: each team's report, by name. Those have no teams of their own.
    """

    values: Floats
    exact: float | None
    table: Columns
    luck: Columns
    agent_returns: dict[Hashable, Estimate]
    explained_variance: float | None
    baseline_explained_variance: float | None
    held_out: Floats
    steps: int
    traffic: Traffic
    critic: Critic | None
    features: FeatureMap | None
    state_shape: tuple[int, ...]
    warnings: list[str]
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    teams: dict[str, "Report"]

    @property
    def returns(self) -> Floats:
        """Each episode's discounted team return, (E,)."""
        return self.table["discounted_return"]

    @property
    def episode_returns(self) -> Floats:
        """Each episode's undiscounted team return, (E,)."""
        return self.table["return"]

    @property
    def value(self) -> float | None:
        """The mean of `values`, over the agents that are not `faulty`."""
        return (
            None if self.critic is None else float(self.values[counted_agents(self.critic)].mean())
        )

    @property
    def disagreement(self) -> float | None:
        """The largest of those `values` minus the smallest."""
        if self.critic is None:
            return None
        return float(np.ptp(self.values[counted_agents(self.critic)]))

    @property
    def faulty(self) -> tuple[Hashable, ...]:
        """The agents that lied or crashed. The critic's figures are of the others' rewards."""
        return () if self.critic is None else tuple(compress(self.agents, self.critic.faulty))

    @property
    def monte_carlo(self) -> Estimate:
        """The team's start value, from the returns themselves."""
        return estimate(self.returns, scale=self._scale)

    @property
    def episode_return(self) -> Estimate:
        """The team's undiscounted return. NaN if some episodes never end."""
        return estimate(self.episode_returns, scale=self._scale)

    @property
    def episode_length(self) -> Estimate:
        """In steps. NaN if some episodes never end."""
        if "length" not in self.table:  # a file from 0.1.0 has only the total
            return Estimate(self.steps / self.episodes, -math.inf, math.inf)
        if np.isnan(self.episode_returns).any():
            return Estimate(math.nan, math.nan, math.nan)
        lengths = self.table["length"].astype(float)
        longest = max(self.settings["horizon"] or math.inf, lengths.max())
        return clipped(estimate(lengths, scale=0.0), 1.0, float(longest))

    @property
    def info(self) -> dict[str, Estimate]:
        """For each key that was kept and holds numbers, its mean over the episodes that have it."""
        columns = {key: self.table[info_column(key)] for key in self.settings.get("info", ())}
        return {key: column_mean(each) for key, each in columns.items() if each.dtype.kind != "U"}

    @property
    def win_rate(self) -> Estimate | None:
        """For one of several teams, the share of episodes in which its return is the highest.

        It is `None` otherwise, and also if some episodes never end.
        """
        return column_mean(self.table["win"]) if "win" in self.table else None

    @property
    def draw_rate(self) -> Estimate | None:
        """The share of episodes in which it is level with another team at the top."""
        return column_mean(self.table["draw"]) if "draw" in self.table else None

    @property
    def agents(self) -> tuple[Hashable, ...]:
        return tuple(self.agent_returns)

    @property
    def episodes(self) -> int:
        return len(self.returns)

    def estimate(self, discounted: bool = True) -> Estimate:
        """`monte_carlo`, or else `episode_return`, less the `luck` if that is narrower."""
        name = RETURN_COLUMNS[bool(discounted)]
        narrower = None
        if name in self.luck:
            narrower = controlled(self.table[name], self.luck[name], scale=self._scale)
        return narrower or self._plain(discounted)

    def episodes_saved(self, discounted: bool = True) -> int:
        """How many more episodes the returns alone would need for the width of `estimate`."""
        plain = half_width(self._plain(discounted))
        narrowest = half_width(self.estimate(discounted))
        return round(self.episodes * ((plain / narrowest) ** 2 - 1)) if narrowest < plain else 0

    def predict(self, states: Any, step: Any = 0) -> Floats:
        """Each agent's value, (..., N), of states (..., *state_shape) at that step of an episode.

        In the own view, `states` are the agents' observations, (..., N, *state_shape).
        """
        if self.features is None:
            raise ValueError("this report has no critic, since it was made with critic=None")
        if self.critic is None:
            raise ValueError("this team has no critic, since the network gives it too few links")
        is_own = self.critic.view == "own"
        shape = (len(self.values), *self.state_shape) if is_own else self.state_shape
        states, times = _checked_states(states, step, shape)
        return self.critic.value(self.features(states, times[..., None] if is_own else times))

    def to_dict(self) -> dict[str, Any]:
        """The figures, settings, seed and versions, ready for `json.dumps`."""
        figures = json_ready(summarise(self)) | {"critic": _critic_as_dict(self.critic)}
        for name, team in self.teams.items():
            of_team = figures["teams"][name] | {"critic": _critic_as_dict(team.critic)}
            kept = (key for key in of_team if key not in (*_OF_THE_WHOLE_RUN, "teams"))
            figures["teams"][name] = {key: of_team[key] for key in kept}
        return figures

    def scalars(self, prefix: str = "") -> dict[str, float]:
        """The figures as one flat dict of finite numbers, as TensorBoard and W&B log them."""
        return {prefix + name: value for name, value in as_scalars(summarise(self)).items()}

    def plot(self) -> "Figure":
        """For each team: its returns, its agents' estimates and its critic's held-out fit."""
        from marlpe.reports.plots import report_figure  # matplotlib is slow to load

        shown = self.teams.values() if len(self.teams) > 1 else [self]
        teams = [(summarise(team), team.table, team.held_out) for team in shown]
        return report_figure(summarise(self), teams)

    def save(self, path: storage.FilePath) -> None:
        """Write it all, with the critics and the feature map, to one `.npz` file."""
        storage.write(path, "report", report_to_tree(self))

    @classmethod
    def load(cls, path: storage.FilePath, features: Any = None, **callables: Any) -> "Report":
        """Read a saved report.

        Files hold no code. If the features included a function of yours, `predict` needs the same
        `features` again. Other functions of yours are passed as `step_size=` or `attack=`.
        """
        with storage.read(path, "report") as tree:
            return report_from_tree(tree, features, callables)

    def _plain(self, discounted: bool) -> Estimate:
        return self.monte_carlo if discounted else self.episode_return

    @property
    def _scale(self) -> float:
        """Where the agents' returns cancel, they still tell what a rare episode might pay."""
        scale = np.ptp(list(self.agent_returns.values())) if self.episodes > 1 else 0.0
        return float(np.nan_to_num(scale, posinf=np.inf))

    def __repr__(self) -> str:
        critic = "no critic"
        if self.critic is not None:
            features = counted(self.critic.n_features, "feature")
            critic = f"{type(self.critic).__name__} with {features}"
        return report_text(summarise(self), critic)


def rename_policy(report: Report, name: str) -> None:
    """Give it the user's name for the policy, and keep what we chose of its manner."""
    manner = re.search(r" \((greedy|sampled)\)$", report.settings["policy"])
    for each in (report, *report.teams.values()):
        each.settings["policy"] = name + (manner[0] if manner else "")


def report_to_tree(report: Report) -> dict[str, Any]:
    """All of it, as plain values and arrays."""
    return files.to_tree(vars(report), {name: vars(team) for name, team in report.teams.items()})


def report_from_tree(tree: dict[str, Any], features: Any, callables: dict[str, Any]) -> Report:
    """The inverse of `report_to_tree`, given the arguments of `Report.load`."""
    attributes, teams = files.from_tree(tree, features, callables)
    whole = Report(**attributes, teams={})
    return replace(whole, teams={name: replace(whole, **own) for name, own in teams.items()})


def summarise(report: Report) -> Summary:
    """Its figures, as plain values."""
    figures = {name: getattr(report, name) for name in Summary._fields}
    for name in ("estimate", "episodes_saved"):
        method = figures[name]
        figures[name] = {"episode_return": method(False), "monte_carlo": method(True)}
    teams = {name: summarise(team) for name, team in report.teams.items()}
    return Summary(**figures)._replace(traffic=asdict(report.traffic), teams=teams)


def column_mean(column: Any) -> Estimate:
    """The mean of the cells that are not NaN. A share's interval stays between 0 and 1."""
    cells = column.astype(float)
    result = estimate(cells[~np.isnan(cells)], scale=0.0)
    return clipped(result, 0.0, 1.0) if column.dtype.kind == "b" else result


def _critic_as_dict(critic: Critic | None) -> Any:
    if critic is None:
        return None
    scalars = {name: value for name, value in settings_of(critic).items() if np.ndim(value) == 0}
    return json_ready({"class": type(critic).__name__} | scalars)


def _checked_states(states: Any, step: Any, shape: tuple[int, ...]) -> tuple[Any, Floats]:
    """The arguments of `predict` as arrays, where one state has this shape."""
    states = as_array("states", states)
    times = as_finite("step", step)
    leading = states.shape[: max(states.ndim - len(shape), 0)]
    if states.shape != leading + shape:
        wanted = ", ".join(map(str, ("...", *shape)))
        raise ValueError(
            f"states has shape {states.shape}: expected ({wanted}). States of other spaces than "
            "Box and Discrete go through gymnasium.spaces.flatten first"
        )
    if states.dtype.kind == "f":
        as_finite("states", states)
    if times.shape not in ((), leading) or np.any(times < 0) or np.any(times % 1):
        raise ValueError(
            f"step must be a whole number of at least 0, or one for each state, shape {leading}; "
            f"got {step!r:.80}"
        )
    return states, times
