"""The networks of an evaluation: that over all agents, and each team's."""

from collections.abc import Hashable, Mapping
from typing import Any

from marlpe.critics import Network
from marlpe.critics.graphs.guarantees import why_too_few_links
from marlpe.critics.messaging.agreement.masks import why_unhidden
from marlpe.critics.network import restricted, topology_of
from marlpe.evaluation.defaults import make_network
from marlpe.evaluation.teams import Teams, places_of
from marlpe.wrappers.rollout.featurising import Experience


def whole_network(given: Any, agents: tuple[Hashable, ...], seed: int) -> Network:
    """That over all agents. Where the user gave one for each of several teams, it is a ring."""
    if isinstance(given, Mapping):
        given = next(iter(given.values())) if len(given) == 1 else "ring"
    return make_network(given, agents, seed)


def team_networks(given: Any, whole: Network, task: Experience, teams: Teams) -> dict[str, Network]:
    """Each team's: one of the named kind, the user's own for it, or its part of the whole.

    There are none for a single team, which has the whole.
    """
    if isinstance(given, Mapping) and set(given) != set(teams):
        raise ValueError(
            f"network has the keys {list(given)!r:.200}: expected one for each of the teams "
            f"{list(teams)!r:.200}"
        )
    if len(teams) == 1:
        return {}
    networks = {}
    for name, members in teams.items():
        if isinstance(given, str | Mapping):
            of_team = given if isinstance(given, str) else given[name]
            try:
                networks[name] = make_network(of_team, members, task.seed)
            except ValueError as error:
                raise ValueError(f"team {name!r}: {error}") from None
        else:
            networks[name] = restricted(whole, places_of(members, task.agents), members)
    return networks


def why_no_critic(network: Network) -> str | None:
    """Why a team's links are too few for any critic, if they are."""
    topology = topology_of(network)
    return why_too_few_links(topology, network.agents) or why_unhidden(topology, network.agents)
