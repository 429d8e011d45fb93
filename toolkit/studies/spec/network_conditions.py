"""The keys of a study's network that make it unreliable, compressed, attacked, robust or masked."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core import checks
from marlpe._core.labels import columns, ranks
from marlpe.critics.messaging.agreement.masks import why_unhidden
from marlpe.critics.network import Network, topology_of
from marlpe.studies.spec.error_location import errors_at
from marlpe.studies.spec.references import resolve

# The value of each key that leaves the network as it is.
PLAIN: dict[str, Any] = {
    "link_failure": 0.0,
    "message_loss": 0.0,
    "delay": 0,
    "asleep": 0.0,
    "crashes": "none",
    "bits": "none",
    "keep": "none",
    "liars": "none",
    "n_liars": 0,
    "attack": "flip",
    "trim": 0,
    "masked": False,
}
_FAULT_KEYS = ("link_failure", "message_loss", "delay", "asleep", "crashes")


def checked_conditions(given: dict[str, Any]) -> dict[str, Any]:
    """An entry's keys, ready for a grid. A plain list of `liars` is one value."""
    if {"liars", "n_liars"} <= given.keys():
        raise ValueError("liars names the liars, and n_liars draws them: keep one of the two")
    if "attack" in given and not given.keys() & {"liars", "n_liars"}:
        raise ValueError("attack says how agents lie, but none does: add liars or n_liars")
    liars = given.get("liars")
    if isinstance(liars, list | range) and not any(isinstance(each, list) for each in liars):
        return given | {"liars": [list(liars)]}
    return given


def with_crashes_in_words(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, as tables and legends are to show them."""
    crashes = settings.get("crashes")
    if not isinstance(crashes, Mapping):
        return settings
    phrases = [f"{name} in round {when}" for name, when in crashes.items()]
    return settings | {"crashes": " and ".join(phrases) or "none"}


def with_attack_loaded(settings: dict[str, Any], home: Path) -> dict[str, Any]:
    if "attack" not in settings:
        return settings
    with errors_at("attack"):
        return settings | {"attack": resolve(settings["attack"], home)}


def agent_names(source: Any, network: Network, agents: tuple[Hashable, ...]) -> dict[str, Hashable]:
    """The network's label for each way in which a study may name one of the environment's agents.

    That is its label there, or in the graph `source`. Without the latter, it is its number from 0.
    """
    numbers = range(len(agents))
    graph = Network(source) if isinstance(source, nx.Graph) else source
    places: dict[Hashable, int]
    if graph.agents in (agents, tuple(numbers)):
        places = dict(zip(ranks(agents) or numbers, numbers, strict=True))
    else:
        places = dict(zip(graph.agents, columns(graph.agents, agents), strict=True))
    places |= dict(zip(agents, numbers, strict=True))
    return {str(name): network.agents[place] for name, place in places.items()}


def with_conditions(
    network: Network, settings: dict[str, Any], names: dict[str, Hashable], seed: int
) -> Network:
    """The network under these settings, with all that is random drawn from `seed`."""
    changed = {key: settings[key] for key in PLAIN if settings.get(key) not in (None, PLAIN[key])}
    if faults := {key: changed[key] for key in _FAULT_KEYS if key in changed}:
        if "crashes" in faults:
            faults["crashes"] = _crashes(faults["crashes"], names)
        network = network.unreliable(**faults, seed=seed)
    if "bits" in changed or "keep" in changed:
        network = network.compressed(changed.get("bits"), changed.get("keep"))
    if settings.keys() & {"liars", "n_liars"}:
        liars = _liars(network, changed, names, seed)
        if liars or "trim" in changed:  # with no liars, a grid shows what trimming alone costs
            network = network.attacked(liars, changed.get("attack", PLAIN["attack"]), seed)
    if "trim" in changed:
        network = network.robust(changed["trim"])
    if checks.flag("masked", changed.get("masked", False)):
        network = network.masked()
        if cause := why_unhidden(topology_of(network), network.agents):
            raise ValueError(cause)
    return network


def _crashes(crashes: Any, names: dict[str, Hashable]) -> dict[Hashable, Any]:
    if not isinstance(crashes, Mapping):
        raise ValueError(
            f"crashes must be a table of agents and rounds, as {{ 3 = 1000 }}, got {crashes!r:.80}"
        )
    return {_agent("crashes", name, names): when for name, when in crashes.items()}


def _liars(
    network: Network, changed: dict[str, Any], names: dict[str, Hashable], seed: int
) -> list[Hashable]:
    """Those that are named, or else drawn. Within a trial, more liars include the fewer."""
    if "liars" not in changed:
        count = checks.integer("n_liars", changed.get("n_liars", 0), 0, network.n_agents - 1)
        order = np.random.default_rng(seed).permutation(network.n_agents)
        return [network.agents[place] for place in order[:count]]
    liars = changed["liars"]
    if not isinstance(liars, list | tuple):
        raise ValueError(
            f"liars must be a list of agents, got {liars!r:.80}. For a count, use n_liars"
        )
    return [_agent("liars", name, names) for name in liars]


def _agent(key: str, name: Any, names: dict[str, Hashable]) -> Hashable:
    if str(name) not in names:
        first, *_ = names
        raise ValueError(
            f"{key} has {name!r:.80}, but there is no such agent: there are "
            f"{len(set(names.values()))}, with names such as {first} or {next(reversed(names))}"
        )
    return names[str(name)]
