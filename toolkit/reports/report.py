"""The result of an evaluation."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from marlpe._core import storage
from marlpe._core.arrays import Floats, as_array, as_finite
from marlpe.critics import Critic, Traffic, checkpoint
from marlpe.critics.base.saving import settings_of, to_tree
from marlpe.estimators.base import Columns
from marlpe.estimators.intervals import Estimate, estimate
from marlpe.reports.summary import Summary
from marlpe.reports.text import report_text
from marlpe.text import json_ready
from marlpe.wrappers.features import FeatureMap, files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The columns that a file holds as entries of their own, and the names of those entries.
_STORED_APART = {"discounted_return": "returns", "return": "episode_returns"}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` found. `monte_carlo` is the number to publish; `critic` values any state.

    Attributes:
        values: (N,), each agent's estimate of the team's start value. In the own view each is of
            the agent's own return, and only their mean is the team's.
        exact: the true start value, where the environment can give it.
        table: the estimators' columns by name, with a row for each episode.
        agent_returns: each agent's undiscounted return.
        explained_variance: the share of the variance of held-out returns, at every step, that the
            critic explains. `None` if no episode was held out, or returns do not vary.
        baseline_explained_variance: the same for the mean training return at each time.
        held_out: (n, 2), the first held-out steps' values and returns.
        steps: all that were taken, held-out ones included.
        traffic: what the agents sent to reach this result.
        features: the fitted feature map.
        state_shape: the shape of one state, as `predict` takes it.
        warnings: plain sentences on anything that limits the result.
    """

    values: Floats
    exact: float | None
    table: Columns
    agent_returns: dict[Hashable, Estimate]
    explained_variance: float | None
    baseline_explained_variance: float | None
    held_out: Floats
    steps: int
    traffic: Traffic
    critic: Critic
    features: FeatureMap
    state_shape: tuple[int, ...]
    warnings: list[str]
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]

    @property
    def returns(self) -> Floats:
        """Each episode's discounted team return, (E,)."""
        return self.table["discounted_return"]

    @property
    def episode_returns(self) -> Floats:
        """Each episode's undiscounted team return, (E,)."""
        return self.table["return"]

    @property
    def value(self) -> float:
        """The mean of `values`."""
        return float(self.values.mean())

    @property
    def disagreement(self) -> float:
        """The largest of `values` minus the smallest."""
        return float(np.ptp(self.values))

    @property
    def monte_carlo(self) -> Estimate:
        """The team's start value, from the returns themselves."""
        return self._estimate(self.returns)

    @property
    def episode_return(self) -> Estimate:
        """The team's undiscounted return. NaN if some episodes never end."""
        return self._estimate(self.episode_returns)

    @property
    def agents(self) -> tuple[Hashable, ...]:
        return tuple(self.agent_returns)

    @property
    def episodes(self) -> int:
        return len(self.returns)

    def predict(self, states: Any, step: Any = 0) -> Floats:
        """Each agent's value, (..., N), of states (..., *state_shape) at that step of an episode.

        In the own view, `states` are the agents' observations, (..., N, *state_shape).
        """
        is_own = self.critic.view == "own"
        shape = (len(self.values), *self.state_shape) if is_own else self.state_shape
        states, times = _checked_states(states, step, shape)
        return self.critic.value(self.features(states, times[..., None] if is_own else times))

    def to_dict(self) -> dict[str, Any]:
        """The figures, settings, seed and versions, ready for `json.dumps`."""
        settings = settings_of(self.critic).items()
        scalars = {name: value for name, value in settings if np.ndim(value) == 0}
        critic = {"class": type(self.critic).__name__} | scalars
        return json_ready(summarise(self)) | {"critic": json_ready(critic)}

    def plot(self) -> "Figure":
        """A figure of the returns, the agents' estimates and the held-out fit."""
        from marlpe.reports.plots import report_figure  # matplotlib is slow to load

        return report_figure(summarise(self), self.returns, self.held_out)

    def save(self, path: storage.FilePath) -> None:
        """Write it all, with the critic and the feature map, to one `.npz` file."""
        tree = {field.name: getattr(self, field.name) for field in fields(self)}
        tree["table"] = dict(self.table)
        for column, entry in _STORED_APART.items():
            tree[entry] = tree["table"].pop(column)
        tree["agent_returns"] = [
            (storage.storable_label(agent), each) for agent, each in self.agent_returns.items()
        ]
        tree["traffic"] = asdict(self.traffic)
        tree["features"] = files.to_tree(self.features)
        tree["critic"] = to_tree(self.critic)
        storage.write(path, "report", tree)

    @classmethod
    def load(cls, path: storage.FilePath, features: Any = None, **callables: Any) -> Self:
        """Read a saved report.

        Files hold no code. If the features included a function of yours, `predict` needs the same
        `features` again. A step size that was your own function is passed as `step_size=`.
        """
        with storage.read(path, "report") as tree:
            returns = {column: tree[entry] for column, entry in _STORED_APART.items()}
            tree["table"] = returns | tree.get("table", {})
            tree["agent_returns"] = {
                agent: Estimate(*each) for agent, each in tree["agent_returns"]
            }
            tree["traffic"] = Traffic(**tree["traffic"])
            tree["features"] = files.from_tree(tree["features"], features)
            tree["critic"] = checkpoint.from_tree(tree["critic"], callables)
            return cls(**{field.name: tree[field.name] for field in fields(cls)})

    def _estimate(self, returns: Floats) -> Estimate:
        # Where the agents' returns cancel, they still tell what a rare episode might pay.
        scale = np.ptp(list(self.agent_returns.values())) if self.episodes > 1 else 0.0
        return estimate(returns, scale=float(np.nan_to_num(scale, posinf=np.inf)))

    def __repr__(self) -> str:
        return report_text(summarise(self), type(self.critic).__name__, self.critic.n_features)


def summarise(report: Report) -> Summary:
    """Its figures, as plain values."""
    figures = {name: getattr(report, name) for name in Summary._fields}
    return Summary(**figures)._replace(traffic=asdict(report.traffic))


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
