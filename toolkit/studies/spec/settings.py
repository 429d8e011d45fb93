"""The keys of a study. What a critic, a network or a stream checks for itself is left to it."""

import difflib
import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from marlpe._core import checks
from marlpe.studies.spec.references import is_reference
from marlpe.text import name_of

METRICS = (
    "relative_error",
    "objective_error",
    "mean_squared_error",
    "value_error",
    "projected_bellman_error",
    "msbe",
    "consensus_error",
)
TRAFFIC = ("rounds", "messages", "floats", "bits")
COSTS = ("samples", *TRAFFIC)  # of reaching a level
MOST_TRIALS = 100_000


def as_list(value: Any) -> list[Any]:
    """The entries of a list, or a single value as a list of one."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, list | range):
        return [value]
    if not value:
        raise ValueError("the list is empty: expected at least one entry")
    return list(value)


def metric_name(metric: Any) -> str:
    """What tables and plots call a metric. That of `module:name` is `name`."""
    return metric.rpartition(":")[-1] if is_reference(metric) else name_of(metric)


def _checked_metric(metric: Any) -> Any:
    if callable(metric) or is_reference(metric):
        return metric
    return checks.choice("it", metric, (*METRICS, "module:name", "file.py:name"))


def _whole(least: int, most: int) -> BeforeValidator:
    def check(value: Any) -> int:
        is_whole = isinstance(value, float) and value.is_integer()  # as in 1e4
        return checks.integer("it", int(value) if is_whole else value, least, most)

    return BeforeValidator(check)


def _one_of(options: Collection[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: checks.choice("it", value, options))


def _file_name(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"\w[\w .+-]{0,99}", value)):
        raise ValueError(f"it names a file, so use letters, digits and hyphens, got {value!r:.80}")
    return value


_OneOrMore = BeforeValidator(
    lambda value: as_list(list(value) if isinstance(value, tuple) else value)
)
_NoneOrMore = BeforeValidator(lambda value: value and as_list(value))
_Metric = Annotated[Any, BeforeValidator(_checked_metric)]
_MetricName = Annotated[str, BeforeValidator(metric_name)]
_Positive = Annotated[float, BeforeValidator(lambda value: checks.positive("it", value))]


class Section(BaseModel):
    """A table of a study file. An unknown key is refused, with the nearest right spelling."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping | BaseModel):
            given = cls._from_shorthand(given)
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            check_keys(given, cls.model_fields)
        return given

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        """The table that a single value stands for, as "ring" does for {name = "ring"}."""
        return value


class LearnerEntry(Section):
    """A critic. All other keys are its settings, or `minimize`, which is that of its `agree`."""

    model_config = ConfigDict(extra="allow")

    critic: Any
    label: str | None = None
    agree: StrictBool | None = None
    tune: dict[str, Annotated[list[Any], _OneOrMore]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_critic_key(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "critic" not in given:
            near = difflib.get_close_matches("critic", list(map(str, given)), n=1)
            if near:
                raise ValueError(
                    f"critic is missing, and there is {near[0]!r}. Did you mean 'critic'?"
                )
        return given

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"critic": value}


class NetworkEntry(Section):
    """A network. Most keys may hold a list, so their values are checked when it is built."""

    name: Any = None
    file: Any = None
    graph: Any = None
    changing: Annotated[list["NetworkEntry"], _OneOrMore] | None = None
    shuffle: Any = None
    label: str | None = None
    directed: StrictBool | None = None
    rows: Any = None
    degree: Any = None
    p: Any = None
    edges: Any = None
    radius: Any = None
    share: Any = None
    weights: Any = None
    self_weight: Any = None
    gossip: Any = None
    link_failure: Any = None
    message_loss: Any = None
    delay: Any = None
    asleep: Any = None
    crashes: Any = None
    bits: Any = None
    keep: Any = None
    liars: Any = None
    n_liars: Any = None
    attack: Any = None
    trim: Any = None
    masked: Any = None

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str) and not is_reference(value):
            return {"file": value} if Path(value).suffix else {"name": value}
        return {"file": value} if isinstance(value, os.PathLike) else {"graph": value}


class Tuning(Section):
    trials: Annotated[int, _whole(1, MOST_TRIALS)] = 3
    metric: _MetricName | None = None
    goal: Annotated[str, _one_of(("error", *COSTS))] = "error"
    candidates: dict[str, Annotated[list[Any], _OneOrMore]] = {}


class Plot(Section):
    name: Annotated[str, BeforeValidator(_file_name)] | None = None
    title: str | None = None
    x: Annotated[list[str], _OneOrMore] = ["samples", "rounds"]
    y: Annotated[list[_MetricName], _OneOrMore] | None = None
    only: dict[str, Annotated[list[Any], _OneOrMore]] = {}
    panels: str | None = None
    log: Annotated[str, _one_of(("y", "x", "xy", "none"))] = "y"
    limits: dict[str, _Positive] = {}


class StudySettings(Section):
    """The top of a study file. docs/studies.md says what each key means."""

    title: str = ""
    env: Any
    env_kwargs: dict[str, Any] = {}
    policy: Any = "random"
    gamma: Annotated[float, BeforeValidator(lambda value: checks.number("it", value, 0, 1))] = 0.99
    horizon: Annotated[int, _whole(1, 2**62)] | None = None
    continuing: StrictBool = False
    features: Any = None
    view: Annotated[str, _one_of(checks.VIEWS)] = "shared"
    sampling: Annotated[str, _one_of(("trajectory", "iid"))] = "trajectory"
    join_episodes: StrictBool = False
    samples: Annotated[int, _whole(1, 10**10)] = 10_000
    every: Annotated[int, _whole(1, 10**10)] | None = None
    trials: Annotated[int, _whole(1, MOST_TRIALS)] = 10
    seed: Annotated[int, _whole(0, 2**63)] = 0
    metrics: Annotated[list[_Metric], _OneOrMore] | None = None
    level: _Positive | None = None
    networks: Annotated[list[NetworkEntry], _OneOrMore] = Field("ring", validate_default=True)
    learners: Annotated[list[LearnerEntry], _OneOrMore]
    tuning: Tuning = Field(default_factory=Tuning)
    plots: Annotated[list[Plot], _NoneOrMore] = Field(default_factory=lambda: [Plot()])


def parameter_names(make: Callable[..., Any]) -> list[str] | None:
    """The names of its parameters, or `None` if it takes any keyword."""
    parameters = inspect.signature(make).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return None if takes_any else list(parameters)


def check_keys(given: Collection[Any], known: Collection[str]) -> None:
    """Refuse an unknown key. In TOML, one of the study's own easily ends up under a table."""
    for key in given:
        if key not in known and key in StudySettings.model_fields:
            raise ValueError(
                f"{key!r} is a key of the whole study: in a file, move it above the first [table]"
            )
        checks.choice("a key", key, known)
