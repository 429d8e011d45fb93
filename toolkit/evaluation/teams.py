"""Which agents form a team: as the user says, or as their names and rewards show."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from marlpe._core.arrays import Floats
from marlpe._core.labels import role_of
from marlpe.estimators.base import return_column
from marlpe.wrappers.environments.turn_based import OneTurnAStep
from marlpe.wrappers.rollout.featurising import Experience

Teams = dict[str, tuple[Hashable, ...]]

_MOST_FOUND = 12  # with more names than that, they tell agents apart and not teams
_MOST_GIVEN = 100


def found_teams(agents: Sequence[Hashable], in_turns: bool, rewards: Floats) -> Teams:
    """By role. Where all have one role and take turns or cancel out, each is a side of its own.

    `rewards`, (T, N), are those of the first steps.
    """
    by_role = defaultdict(list)
    for agent in agents:
        by_role[role_of(agent)].append(agent)
    if len(by_role) > _MOST_FOUND:
        return {"all": tuple(agents)}
    sides: Teams = {str(agent): (agent,) for agent in agents[:_MOST_FOUND]}
    are_rivals = len(agents) > 1 and (in_turns or _cancel(rewards))
    if len(by_role) == 1 and are_rivals and len(sides) == len(agents):
        return sides
    return {role: tuple(members) for role, members in by_role.items()}


def takes_turns(task: Experience) -> bool:
    """Whether a step is the move of one player."""
    return isinstance(getattr(task, "env", None), OneTurnAStep)


def checked_teams(teams: Any) -> Teams:
    """The user's teams, as far as they can be checked without the environment."""
    if not isinstance(teams, Mapping) or not 0 < len(teams) <= _MOST_GIVEN:
        raise ValueError(
            f"teams must be a dict of up to {_MOST_GIVEN} lists of agents, by name, such as "
            f"{{'red': ['red_0', 'red_1']}}; got {teams!r:.80}"
        )
    checked = {}
    for name, members in teams.items():
        if not isinstance(name, str):
            raise ValueError(f"a team's name must be text, got {name!r:.80}")
        is_listing = isinstance(members, Iterable) and not isinstance(members, str)
        checked[name] = tuple(members) if is_listing else ()
        if not checked[name] or not all(isinstance(each, Hashable) for each in checked[name]):
            raise ValueError(f"team {name!r} must be a list of agents, got {members!r:.80}")
    agent, count = Counter(each for team in checked.values() for each in team).most_common(1)[0]
    if count > 1:
        names = [name for name, members in checked.items() for each in members if each == agent]
        raise ValueError(f"the agent {agent!r} is in {names[0]!r} and in {names[1]!r}: choose one")
    return checked


def teams_of(agents: Sequence[Hashable], teams: Teams) -> Teams:
    """Checked teams, with their members in the environment's order. All must be in one.

    An agent may be named by its label as text, as on a command line.
    """
    places = {agent: place for place, agent in enumerate(agents)}
    by_text: dict[Hashable, Hashable] = {str(agent): agent for agent in agents}
    by_text |= {agent: agent for agent in agents}
    named = {name: [by_text.get(each, each) for each in team] for name, team in teams.items()}
    teams = checked_teams(named)
    for name, members in teams.items():
        if strangers := [agent for agent in members if agent not in places]:
            raise ValueError(
                f"team {name!r} has {strangers[0]!r:.80}, but the agents are {list(agents)!r:.200}"
            )
    placed = {agent for members in teams.values() for agent in members}
    if left_out := [agent for agent in agents if agent not in placed]:
        raise ValueError(f"no team has the agents {left_out!r:.200}: put each agent in one")
    by_column = {return_column(agent): (agent,) for agent in agents}
    for name, members in teams.items():
        if len(teams) > 1 and by_column.get(return_column(name), members) != members:
            raise ValueError(f"the team {name!r} has the name of an agent: give it another")
    return {name: tuple(sorted(team, key=places.__getitem__)) for name, team in teams.items()}


def places_of(members: Sequence[Hashable], agents: Sequence[Hashable]) -> list[int]:
    """Where a team's members are on the agent axis."""
    places = {agent: place for place, agent in enumerate(agents)}
    return [places[agent] for agent in members]


def _cancel(rewards: Floats) -> bool:
    """Whether the game is zero-sum so far, to the precision of float32."""
    return bool(np.abs(rewards.sum(1)).max() < 1e-6 * np.abs(rewards).max())
