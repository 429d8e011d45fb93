"""A study's networks, drawn afresh for each trial."""

import copy
import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy import sparse

from marlpe._core import checks
from marlpe.critics import Network
from marlpe.critics.network import NAMES, require_fixed
from marlpe.evaluation.defaults import make_network
from marlpe.studies.spec import grid
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import resolve
from marlpe.studies.spec.settings import NetworkEntry, as_list
from marlpe.wrappers.rollout import seeds

_SOURCES = ("name", "file", "graph", "changing")
_FAULTS = ("link_failure", "message_loss")
_SHAPING = ("rows", "degree", "p", "edges", "radius")


@dataclass(frozen=True)
class NetworkSpec:
    """One point of an entry's grid. A file has been read by now, since workers may not see it.

    Attributes:
        source: a name, a graph, a `Network`, or a list of topologies that take turns.
        columns: how the table shows it.
        template: its label, with `{key}` for each setting that it tells.
        defaults: how the table shows the settings that are left out.
    """

    entry: int
    source: Any
    settings: dict[str, Any]
    columns: dict[str, Any]
    template: str
    defaults: dict[str, Any]

    def essence(self) -> Any:
        """All that decides the network, and no label."""
        is_many = isinstance(self.source, list)
        return [each.essence() for each in self.source] if is_many else self.source, self.settings

    def build(self, agents: tuple[Hashable, ...], seed: int) -> Network:
        def seed_for(use: int) -> int:
            return seeds.derive(seed, seeds.Stream.NETWORK, use)

        settings, source = self.settings, self.source
        if isinstance(source, list):
            # Graphs that are given as they are need only cover the agents between them.
            is_given = all(
                not each.settings and not isinstance(each.source, str | list) for each in source
            )
            turns = [
                each.source if is_given else each.build(agents, seed_for(k))
                for k, each in enumerate(source, start=4)
            ]
            shuffles = checks.flag("shuffle", settings.get("shuffle", False))
            source = Network.changing(turns, seed=seed_for(3) if shuffles else None)
        elif isinstance(source, str):
            source = _named(source, agents, settings, seed_for(0))
        network = make_network(source, agents, seed)
        network = _reweighted(network, settings)
        if checks.flag("gossip", settings.get("gossip", False)):
            network = network.gossip(seed=seed_for(1))
        if faults := {key: settings[key] for key in _FAULTS if settings.get(key, 0) != 0}:
            network = network.unreliable(**faults, seed=seed_for(2))
        return network


def network_specs(entry: NetworkEntry, place: int, folder: Path) -> list[NetworkSpec]:
    given = {
        key: value for key, value in entry if value is not None and key not in ("label", "directed")
    }
    if len(keys := [key for key in _SOURCES if key in given]) != 1:
        raise ValueError(f"expected exactly one of the keys {', '.join(_SOURCES)}")
    (key,) = keys
    if entry.directed is not None and key != "file":
        raise ValueError("directed says how to read a file, but there is none")
    if key != "name" and (stray := given.keys() & _SHAPING):
        raise ValueError(f"{stray.pop()} is a setting of a named network, but there is no name")
    if key != "changing" and "shuffle" in given:
        raise ValueError("shuffle takes the graphs of changing at random, but there are none")
    if key == "changing" and (stray := given.keys() & {"weights", "self_weight"}):
        raise ValueError(f"{stray.pop()} belongs to each entry of changing")
    values = given.pop(key)
    sources = (
        [_turns(values, place, folder)]
        if key == "changing"
        else [_source(key, value, entry.directed, folder) for value in as_list(values)]
    )
    topologies, label = [], entry.label
    if label and len(sources) > 1 and "{name}" not in label:
        label += ", {name}"
    for kind, source in sources:
        defaults = {} if key == "graph" else _defaults(source, given)
        template = grid.template(label, "{name}", given, ["name", *defaults | given])
        for point in grid.expand(given):
            cells = {"name": kind} | {name: grid.cell(value) for name, value in point.items()}
            columns = {"network": grid.fill(template, defaults | cells)}
            columns |= {f"network_{name}": value for name, value in cells.items()}
            topologies.append(NetworkSpec(place, source, point, columns, template, defaults))
    return topologies


def _defaults(source: Any, given: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = dict.fromkeys(_FAULTS, 0.0) | {"gossip": False}
    if isinstance(source, list):
        return defaults | {"shuffle": False}
    if isinstance(source, str):
        takes = inspect.signature(getattr(Network, source.replace("-", "_"))).parameters
        defaults |= {
            key: grid.cell(each.default)
            for key, each in takes.items()
            if key in _SHAPING and each.default is not each.empty
        }
        defaults["weights"] = "none" if "self_weight" in given else "metropolis"
    return defaults | {"self_weight": "none"}


def _source(key: str, value: Any, directed: bool | None, folder: Path) -> tuple[str, Any]:
    """What to call it, and what to build it from."""
    with errors_at(key):
        if key == "name":
            return checks.choice("it", value, NAMES), value
        if key == "graph":
            # A copy, since a network keeps count of its traffic.
            return grid.cell(value), copy.deepcopy(resolve(value, folder))
        if not isinstance(value, str | Path) or not (folder / value).is_file():
            raise ValueError(f"there is no file {str(value)!r:.200} in {folder}")
        return f"{value}{', directed' * bool(directed)}", Network.from_file(
            folder / value, directed=directed
        )


def _turns(entries: list[NetworkEntry], place: int, folder: Path) -> tuple[str, list[NetworkSpec]]:
    turns = []
    for k, entry in enumerate(entries):
        with errors_at("changing", k):
            turns += network_specs(entry, place, folder)
    return " / ".join(turn.columns["network"] for turn in turns), turns


def _named(name: str, agents: tuple[Hashable, ...], settings: dict[str, Any], seed: int) -> Network:
    build = getattr(Network, name.replace("-", "_"))
    takes = inspect.signature(build).parameters
    arguments = {key: settings[key] for key in _SHAPING if key in settings}
    if stray := arguments.keys() - takes.keys():
        own = ", ".join(key for key in _SHAPING if key in takes) or "none"
        raise ValueError(f"{name} has no setting {stray.pop()}: it has {own}")
    return build(agents, **arguments | ({"seed": seed} if "seed" in takes else {}))


def _reweighted(network: Network, settings: dict[str, Any]) -> Network:
    """The same links, with each agent's weight spread evenly over its neighbours."""
    rule = checks.choice("weights", settings.get("weights", "metropolis"), ("metropolis", "equal"))
    if rule == "metropolis" and "self_weight" not in settings:
        return network
    require_fixed(network, "a network with other weights")
    degrees = network.laplacian.diagonal()
    own = 1 / (1 + degrees)
    if "self_weight" in settings:
        own[degrees > 0] = checks.number("self_weight", settings["self_weight"], 0, 1)
    each = sparse.diags_array((1 - own) / degrees.clip(min=1))
    weights = sparse.eye_array(network.n_agents) - each @ network.laplacian
    return Network.from_weights(weights, network.agents)
