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
from marlpe.studies.spec import grid, labels
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import resolve, resolve_settings
from marlpe.studies.spec.settings import LearnerEntry, as_list, check_keys, parameter_names
from marlpe.text import name_of

_SCHEDULES: dict[str, Any] = {"harmonic": Harmonic, "inverse-sqrt": InverseSqrt}
_SET_BY_THE_STUDY = ("gamma", "view", "n_copies")


@dataclass(frozen=True)
class LearnerSpec:
    """A critic with one value for each setting, apart from those that tuning is to choose.

    Attributes:
        entry: the index of its entry in the study's `learners`.
        make: the critic's class, or a function that builds it.
        template: its label, with placeholders.
        defaults: the table's cells for the settings that are left to the critic.
        candidates: the full settings among which tuning chooses. Just one, if nothing is tuned.
        columns: the table's cells for each candidate.
        tuned: for each tuned setting, the cells of the values to try.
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
        self, candidate: int, network: Network, n_features: int, gamma: float, view: str, seed: int
    ) -> Critic:
        """A new critic. It gets the trial's `seed` if it takes one and has been given none."""
        own = _without(self.candidates[candidate], "minimize")
        settings = getattr(self.make, "keywords", {}) | own
        if "seed" in (parameter_names(self.make) or ()):
            settings.setdefault("seed", seed)
        if settings.get("average_reward"):
            gamma = 1.0
        try:
            critic = self.make(network, n_features, gamma=gamma, view=view, **settings)
        except TypeError as error:
            raise ValueError(f"the critic cannot be built: {error}") from error
        if not isinstance(critic, Critic) or critic.gamma != gamma:
            raise ValueError(
                f"expected a Critic with the study's gamma, but {name_of(self.make)} gave "
                f"{critic!r:.200}"
            )
        return critic


def learner_specs(
    entry: LearnerEntry, index: int, common: dict[str, list[Any]], home: Path
) -> list[LearnerSpec]:
    """The learners that an entry stands for. Its files are looked for in `home`.

    Args:
        common: candidates for each setting that the critic has, and the entry leaves open.
    """
    critic = resolve(entry.critic, home)
    check_critic_choice(critic)
    make = CRITICS[critic] if isinstance(critic, str) else critic
    given = with_schedules_expanded(entry.model_extra or {})
    with errors_at("tune"):
        tune = with_schedules_expanded(entry.tune)
    _check_settings(make, given, tune)
    left_open = set(parameter_names(make) or ()) - {*given, *getattr(make, "keywords", ())}
    tune = {key: values for key, values in common.items() if key in left_open} | tune

    names = {kind: name for name, kind in CRITICS.items()}
    name = names.get(getattr(make, "func", make), name_of(make))
    preset = _without(make.keywords, *tune) if isinstance(make, partial) else {}
    defaults = _without(labels.default_cells(make), "seed", *_SET_BY_THE_STUDY)
    defaults["minimize"] = "rounds"
    known = defaults | preset | given | tune
    template = labels.make_template(entry.label, name, dict.fromkeys(preset) | given, known)
    if entry.agree is not None and entry.label is None:
        template += f", agree = {labels.as_text(entry.agree)}"

    def columns_of(settings: dict[str, Any]) -> dict[str, Any]:
        cells = labels.as_cells(preset | settings)
        return {"learner": labels.fill(template, defaults | cells), "critic": name} | cells

    tuned = {key: list(map(labels.as_cell, values)) for key, values in tune.items()}
    choices = grid.expand(tune)
    all_fixed = grid.expand(given)
    grid.check_size(len(all_fixed) * len(choices))
    specs = []
    for fixed in all_fixed:
        candidates = [_arguments(fixed | choice, home) for choice in choices]
        columns = [columns_of(fixed | choice) for choice in choices]
        specs.append(
            LearnerSpec(index, make, entry.agree, template, defaults, candidates, columns, tuned)
        )
    return specs


def with_schedules_expanded(settings: dict[str, Any]) -> dict[str, list[Any]]:
    """Each setting's values. A schedule with lists among its numbers stands for a grid of them."""
    expanded: dict[str, list[Any]] = {key: [] for key in settings}
    for key, values in settings.items():
        with errors_at(key):
            for value in as_list(values):
                expanded[key] += grid.expand(value) if _is_schedule(value) else [value]
                grid.check_size(len(expanded[key]))
    return expanded


def _check_settings(make: Callable[..., Any], given: dict[str, Any], tune: dict[str, Any]) -> None:
    if (parameters := parameter_names(make)) is not None:
        # The first two are the network and the number of features.
        known = [name for name in parameters[2:] if name not in _SET_BY_THE_STUDY]
        known.append("minimize")
        check_keys(given, [*LearnerEntry.model_fields, *known])
        with errors_at("tune"):
            check_keys(tune, known)
    if both := given.keys() & tune.keys():
        raise ValueError(f"{both.pop()} is both set and tuned: keep one of the two")


def _arguments(settings: dict[str, Any], home: Path) -> dict[str, Any]:
    """The settings as the critic takes them, with a schedule for each table that describes one."""
    arguments = resolve_settings(settings, home)
    for key, value in settings.items():
        if _is_schedule(value):
            with errors_at(key):
                arguments[key] = _schedule(value)
    return arguments


def _is_schedule(value: Any) -> bool:
    return isinstance(value, Mapping) and "schedule" in value


def _schedule(table: Mapping[str, Any]) -> Any:
    make = _SCHEDULES[checks.choice("schedule", table["schedule"], _SCHEDULES)]
    check_keys(table, ["schedule", *inspect.signature(make).parameters])
    try:
        return make(**_without(table, "schedule"))
    except TypeError as error:
        raise ValueError(str(error)) from None


def _without(settings: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
