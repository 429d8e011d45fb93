"""A study's learners: critics with their settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from marlpe._core import checks
from marlpe.critics import Critic, Harmonic, InverseSqrt, Network
from marlpe.critics.catalogue import CRITICS
from marlpe.evaluation.defaults import check_critic_choice
from marlpe.studies.spec import grid
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import converted, resolve
from marlpe.studies.spec.settings import LearnerEntry, check_keys, keywords_of
from marlpe.text import name_of

_SCHEDULES: dict[str, Any] = {"harmonic": Harmonic, "inverse-sqrt": InverseSqrt}
_SET_BY_THE_STUDY = ("gamma", "view", "n_copies")


@dataclass(frozen=True)
class LearnerSpec:
    """One point of an entry's grid.

    Attributes:
        entry: its place among the study's learners.
        template: its label, with `{key}` for each setting that it tells.
        defaults: how the table shows the settings that are left to the critic.
        candidates: the full settings among which tuning chooses. Just one, if nothing is tuned.
        columns: how the table shows each candidate.
        tuned: for each tuned setting, the values as the table shows them.
    """

    entry: int
    make: Callable[..., Any]
    agree: bool | None
    template: str
    defaults: dict[str, Any]
    candidates: list[dict[str, Any]]
    columns: list[dict[str, Any]]
    tuned: dict[str, list[Any]]

    def build(
        self, choice: int, seed: int, network: Network, n_features: int, **common: Any
    ) -> Critic:
        settings = getattr(self.make, "keywords", {}) | self.candidates[choice]
        if "seed" in (keywords_of(self.make) or ()):
            settings.setdefault("seed", seed)
        if settings.get("average_reward"):
            common["gamma"] = 1.0
        try:
            critic = self.make(network, n_features, **common, **settings)
        except TypeError as error:
            raise ValueError(f"the critic cannot be built: {error}") from error
        if not isinstance(critic, Critic) or critic.gamma != common["gamma"]:
            raise ValueError(
                f"expected a Critic with the study's gamma, but {name_of(self.make)} gave "
                f"{critic!r:.200}"
            )
        return critic


def learner_specs(entry: LearnerEntry, place: int, folder: Path) -> list[LearnerSpec]:
    make = resolve(entry.critic, folder)
    check_critic_choice(make)
    make = CRITICS[make] if isinstance(make, str) else make
    given, preset = entry.model_extra or {}, make.keywords if isinstance(make, partial) else {}
    if (keywords := keywords_of(make)) is not None:
        known = [name for name in keywords[2:] if name not in _SET_BY_THE_STUDY]
        check_keys(given, [*LearnerEntry.model_fields, *known])
        with errors_at("tune"):
            check_keys(entry.tune, known)
    if both := given.keys() & entry.tune.keys():
        raise ValueError(f"{both.pop()} is both set and tuned: keep one of the two")
    names = {kind: name for name, kind in CRITICS.items()}
    kind = names.get(getattr(make, "func", make), name_of(make))
    preset = {key: value for key, value in preset.items() if key not in entry.tune}
    defaults = _defaults(make)
    known = list(defaults | preset | given | entry.tune)
    template = grid.template(entry.label, kind, dict.fromkeys(preset) | given, known)
    if entry.agree is not None and entry.label is None:
        template += f", agree = {grid.spelled(entry.agree)}"
    learners, choices = [], grid.expand(entry.tune)
    for point in grid.expand(given):
        cells = [_cells(preset | point | choice) for choice in choices]
        labels = [{"learner": grid.fill(template, defaults | each)} for each in cells]
        learners.append(
            LearnerSpec(
                place,
                make,
                entry.agree,
                template,
                defaults,
                [_values(point | choice, folder) for choice in choices],
                [a | {"critic": kind} | b for a, b in zip(labels, cells, strict=True)],
                {key: [grid.cell(each) for each in values] for key, values in entry.tune.items()},
            )
        )
    return learners


def _defaults(make: Callable[..., Any]) -> dict[str, Any]:
    return {
        key: grid.cell(each.default)
        for key, each in inspect.signature(make).parameters.items()
        if each.default is not each.empty and key not in (*_SET_BY_THE_STUDY, "seed")
    }


def _cells(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: grid.cell(value) for key, value in settings.items()}


def _values(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    values = converted(settings, folder)
    for key, value in settings.items():
        if isinstance(value, Mapping) and "schedule" in value:
            with errors_at(key):
                values[key] = _schedule(value)
    return values


def _schedule(value: Mapping[str, Any]) -> Any:
    schedule = _SCHEDULES[checks.choice("schedule", value["schedule"], _SCHEDULES)]
    check_keys(value, ["schedule", *inspect.signature(schedule).parameters])
    try:
        return schedule(**{key: item for key, item in value.items() if key != "schedule"})
    except TypeError as error:
        raise ValueError(str(error)) from None
