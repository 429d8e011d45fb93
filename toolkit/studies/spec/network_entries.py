"""A study's networks, drawn afresh for each trial."""

import copy
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy import sparse

from marlpe._core import checks
from marlpe.critics import Network
from marlpe.critics.network import NAMES, RANDOM_GRAPHS, require_fixed
from marlpe.evaluation.defaults import make_network
from marlpe.studies.spec import grid, labels, network_conditions
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import resolve
from marlpe.studies.spec.settings import NetworkEntry, as_list
from marlpe.wrappers.rollout import seeds

_SOURCE_KEYS = ("name", "file", "graph", "changing")
_SHAPE_KEYS = ("rows", "degree", "p", "edges", "radius", "share")
_GRAPH, _GOSSIP, _FAULTS, _SHUFFLE, _FIRST_TURN = range(5)  # each has a seed of its own


@dataclass(frozen=True)
class NetworkSpec:
    """A network with one value for each setting.

    Attributes:
        entry: the index of its entry in the study's `networks`.
        source: a name, a graph, a `Network`, or a list of specs that take turns. A file has been
            read by now, since workers may not see it.
        columns: its cells in the table.
        template: its label, with placeholders.
        defaults: the table's cells for the settings that are left out.
    """

    entry: int
    source: Any
    settings: dict[str, Any]
    columns: dict[str, Any]
    template: str
    defaults: dict[str, Any]

    def without_labels(self) -> Any:
        """All that decides the network, and nothing else."""
        if isinstance(self.source, list):
            return [turn.without_labels() for turn in self.source], self.settings
        return self.source, self.settings

    @property
    def is_drawn(self) -> bool:
        """Whether its links or its liars differ from trial to trial."""
        if "n_liars" in self.settings:
            return True
        if isinstance(self.source, list):
            return any(turn.is_drawn for turn in self.source)
        return isinstance(self.source, str) and self.source in RANDOM_GRAPHS

    def build(self, agents: tuple[Hashable, ...], seed: int) -> Network:
        """The network of the trial with this seed."""
        source = self.source
        if isinstance(source, list):
            source = _changing(source, agents, self.settings, seed)
        elif isinstance(source, str):
            source = _named(source, agents, self.settings, seed)
        network = _reweighted(make_network(source, agents, seed), self.settings)
        if checks.flag("gossip", self.settings.get("gossip", False)):
            network = network.gossip(seed=_seed_for(_GOSSIP, seed))
        names = {}
        if self.settings.keys() & {"crashes", "liars"}:
            names = network_conditions.agent_names(source, network, agents)
        fault_seed = _seed_for(_FAULTS, seed)
        return network_conditions.with_conditions(network, self.settings, names, fault_seed)


def network_specs(entry: NetworkEntry, index: int, home: Path) -> list[NetworkSpec]:
    """The networks that an entry stands for. Its files are looked for in `home`."""
    given = {key: value for key, value in entry if value is not None and key != "label"}
    given = network_conditions.checked_conditions(given)
    source_key = _checked_source_key(given)
    directed = given.pop("directed", None)
    value = given.pop(source_key)
    if source_key == "changing":
        sources = [_turns(value, index, home)]
    else:
        sources = [_source(source_key, each, directed, home) for each in as_list(value)]
    label = entry.label
    if label and len(sources) > 1 and "{name}" not in label:
        label += ", {name}"

    specs = []
    for name, source in sources:
        defaults = {} if source_key == "graph" else _defaults(source, given)
        template = labels.make_template(label, "{name}", given, ["name", *defaults | given])
        all_settings = grid.expand(given)
        grid.check_size(len(sources) * len(all_settings))
        for settings in all_settings:
            shown = network_conditions.with_crashes_in_words(settings)
            cells = {"name": name} | labels.as_cells(shown)
            columns = {"network": labels.fill(template, defaults | cells)}
            columns |= {f"network_{key}": cell for key, cell in cells.items()}
            loaded = network_conditions.with_attack_loaded(settings, home)
            specs.append(NetworkSpec(index, source, loaded, columns, template, defaults))
    return specs


def _checked_source_key(given: dict[str, Any]) -> str:
    """The one key that says where the graph comes from. The other keys must suit it."""
    keys = [key for key in _SOURCE_KEYS if key in given]
    if len(keys) != 1:
        raise ValueError(f"expected exactly one of the keys {', '.join(_SOURCE_KEYS)}")
    (key,) = keys
    if key != "file" and "directed" in given:
        raise ValueError("directed says how to read a file, but there is none")
    if key != "name" and (stray := given.keys() & _SHAPE_KEYS):
        raise ValueError(f"{stray.pop()} is a setting of a named network, but there is no name")
    if key != "changing" and "shuffle" in given:
        raise ValueError("shuffle takes the graphs of changing at random, but there are none")
    if key == "changing" and (stray := given.keys() & {"weights", "self_weight"}):
        raise ValueError(f"{stray.pop()} belongs to each entry of changing")
    return key


def _source(key: str, value: Any, directed: bool | None, home: Path) -> tuple[str, Any]:
    """What to call a network, and what to build it from."""
    with errors_at(key):
        if key == "name":
            return checks.choice("it", value, NAMES), value
        if key == "graph":
            # A copy, since a network keeps count of its traffic.
            return labels.as_cell(value), copy.deepcopy(resolve(value, home))
        if not isinstance(value, str | Path) or not (home / value).is_file():
            raise ValueError(f"there is no file {str(value)!r:.200} in {home}")
        name = f"{value}, directed" if directed else str(value)
        return name, Network.from_file(home / value, directed=directed)


def _turns(entries: list[NetworkEntry], index: int, home: Path) -> tuple[str, list[NetworkSpec]]:
    """What to call a changing network, and the networks that take turns in it."""
    turns = []
    for k, entry in enumerate(entries):
        with errors_at("changing", k):
            turns += network_specs(entry, index, home)
        grid.check_size(len(turns))
    return " / ".join(turn.columns["network"] for turn in turns), turns


def _defaults(source: Any, given: dict[str, Any]) -> dict[str, Any]:
    defaults = network_conditions.PLAIN | {"gossip": False}
    if isinstance(source, list):
        return defaults | {"shuffle": False}
    if isinstance(source, str):
        cells = labels.default_cells(_constructor(source))
        defaults |= {key: cell for key, cell in cells.items() if key in _SHAPE_KEYS}
        defaults["weights"] = "none" if "self_weight" in given else "metropolis"
    return defaults | {"self_weight": "none"}


def _changing(
    turns: list[NetworkSpec], agents: tuple[Hashable, ...], settings: dict[str, Any], seed: int
) -> Network:
    if any(turn.settings or isinstance(turn.source, str | list) for turn in turns):
        numbered = enumerate(turns, start=_FIRST_TURN)
        graphs = [turn.build(agents, _seed_for(use, seed)) for use, turn in numbered]
    else:  # graphs that are taken as they are need only cover the agents between them
        graphs = [turn.source for turn in turns]
    shuffles = checks.flag("shuffle", settings.get("shuffle", False))
    return Network.changing(graphs, seed=_seed_for(_SHUFFLE, seed) if shuffles else None)


def _named(name: str, agents: tuple[Hashable, ...], settings: dict[str, Any], seed: int) -> Network:
    make = _constructor(name)
    parameters = inspect.signature(make).parameters
    arguments = {key: settings[key] for key in _SHAPE_KEYS if key in settings}
    if stray := arguments.keys() - parameters.keys():
        known = ", ".join(key for key in _SHAPE_KEYS if key in parameters) or "none"
        raise ValueError(f"{name} has no setting {stray.pop()}: it has {known}")
    if "seed" in parameters:
        arguments["seed"] = _seed_for(_GRAPH, seed)
    return make(agents, **arguments)


def _reweighted(network: Network, settings: dict[str, Any]) -> Network:
    """If the settings ask: the same links, where each agent weighs all its neighbours alike."""
    rule = checks.choice("weights", settings.get("weights", "metropolis"), ("metropolis", "equal"))
    if rule == "metropolis" and "self_weight" not in settings:
        return network
    require_fixed(network, "a network with other weights")
    degrees = network.laplacian.diagonal()
    on_self = 1 / (1 + degrees)
    if "self_weight" in settings:
        on_self[degrees > 0] = checks.number("self_weight", settings["self_weight"], 0, 1)
    on_each_neighbour = sparse.diags_array((1 - on_self) / degrees.clip(min=1))
    weights = sparse.eye_array(network.n_agents) - on_each_neighbour @ network.laplacian
    return Network.from_weights(weights, network.agents)


def _constructor(name: str) -> Callable[..., Network]:
    return getattr(Network, name.replace("-", "_"))


def _seed_for(use: int, trial_seed: int) -> int:
    return seeds.derive(trial_seed, seeds.Purpose.NETWORK, use)
