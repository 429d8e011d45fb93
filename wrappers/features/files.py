"""Fitted feature maps as the plain values and arrays that files hold."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from marlpe.wrappers.features import (
    base,
    clock,
    default,
    discrete,
    distances,
    expansions,
    geometry,
    scaling,
    selection,
)
from marlpe.wrappers.features.base import FeatureMap, Function, Joined, Piped, as_map

_MODULES = base, clock, default, discrete, distances, expansions, geometry, scaling, selection
# Files hold these names and those of their fields, so neither may change.
_CLASSES: dict[str, Any] = {
    name: value
    for module in _MODULES
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, FeatureMap)
}


def to_tree(features: FeatureMap) -> dict[str, Any]:
    """The map's class and settings. Users' own code is only marked."""
    if _is_users(features):
        return {"map": "Function", "axes": getattr(features, "axes", None)}
    settings = {field.name: getattr(features, field.name) for field in fields(features)}  # type: ignore[arg-type]
    return {"map": type(features).__name__} | {
        name: to_tree(value) if isinstance(value, FeatureMap) else value
        for name, value in settings.items()
    }


def from_tree(tree: dict[str, Any], given: Any = None) -> FeatureMap:
    """The inverse of `to_tree`. Users' own code is taken, in order, from the features `given`."""
    supplied = [] if given is None else list(_users_parts(as_map(given)))
    remaining = iter(supplied)
    wanted = 0

    def build(node: dict[str, Any]) -> FeatureMap:
        nonlocal wanted
        if node["map"] == "Function":
            wanted += 1
            part = next(remaining, Function(None))
            return Function(part.function, node["axes"]) if type(part) is Function else part
        settings = {name: value for name, value in node.items() if name != "map"}
        inner = {name: build(value) for name, value in settings.items() if isinstance(value, dict)}
        return _CLASSES[node["map"]](**settings | inner)

    features = build(tree)
    if given is not None and wanted != len(supplied):
        raise ValueError(
            f"the saved features include {wanted} functions of yours, but features has "
            f"{len(supplied)}"
        )
    return features


def _is_users(features: FeatureMap) -> bool:
    return isinstance(features, Function) or type(features) not in _CLASSES.values()


def _users_parts(features: FeatureMap) -> Iterator[FeatureMap]:
    if isinstance(features, Joined | Piped):
        for field in fields(features):
            yield from _users_parts(getattr(features, field.name))
    elif _is_users(features):
        yield features
