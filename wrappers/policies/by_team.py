"""A dict of policies, by agent or by team."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from marlpe._core.labels import role_of
from marlpe._core.policy import Actor, Copies, Policy
from marlpe.wrappers.policies.actor import CalledForm, CallingActor
from marlpe.wrappers.policies.by_agent import AgentCaller, AgentForm
from marlpe.wrappers.policies.checked import Caller, Team, joined
from marlpe.wrappers.policies.libraries.rows import RowsForm

Teams = Mapping[str, Sequence[Hashable]]


class _Rank(IntEnum):
    """What a key names. Of several keys that cover an agent, the lowest gives it its policy."""

    AGENT = 0
    AGENTS_TEXT = 1
    TEAM = 2
    ROLE = 3


class _Entry(NamedTuple):
    """A policy, and the agents that its key names, in the environment's order."""

    form: CalledForm
    members: tuple[Hashable, ...]


class DictForm(Policy):
    """A policy for each agent or team. A team is one of `teams`, or else the agents of one role.

    Args:
        given: the forms of the user's policies, by the user's keys.
    """

    def __init__(self, given: dict[Hashable, Policy], teams: Teams | None) -> None:
        super().__init__(given)
        self._teams = teams or {}
        called = [form for _, form in self._leaves() if not form.table]
        self.takes_batches = bool(called) and all(form.takes_batches for form in called)
        self.sees_copies = any(form.sees_copies for form in called)
        self.remembers = any(form.remembers for form in called)

    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, Mapping)

    @property
    def name(self) -> str:
        manners = {key: form.manner for key, form in self._leaves() if isinstance(form, RowsForm)}
        told = list(dict.fromkeys(manners.values()))
        if len(told) > 1:
            told = [f"{key}: {manner}" for key, manner in manners.items()]
        return f"dict ({', '.join(told)})" if told else "dict"

    def actor(self, copies: Copies, masks_bind: bool, restores: bool) -> Actor:
        entries = self.entries(copies.agents)
        if lacking := [agent for agent in copies.action_spaces if agent not in entries]:
            raise self._mismatch(f"has nothing for {lacking!r:.200}", copies.agents)
        by_agent: dict[Hashable, AgentForm] = {}
        # A network serves all its agents in one call, under however many keys it stands.
        by_team: dict[Any, list[Hashable]] = defaultdict(list)
        for agent, entry in entries.items():
            if isinstance(entry.form, AgentForm):
                by_agent[agent] = entry.form
            else:
                by_team[entry.form if isinstance(entry.form, RowsForm) else entry].append(agent)
        agents = list(copies.action_spaces)
        callers: list[Caller] = [AgentCaller(by_agent, copies, masks_bind)] if by_agent else []
        for served in by_team.values():
            members = set().union(*{entries[agent].members for agent in served})
            team = Team([agent for agent in agents if agent in members], served)
            callers.append(entries[served[0]].form.caller(team, copies, masks_bind))
        caller = joined(callers, Team(agents, agents), copies, masks_bind)
        return CallingActor(caller, copies.env, restores)

    def entries(self, agents: Sequence[Hashable]) -> dict[Hashable, _Entry]:
        """Those of the agents that have a policy, in the order of the keys."""
        named = self._named(agents)
        claims = []
        for key, form in self.given.items():
            if key not in named:
                raise self._mismatch(f"has the unknown key {key!r:.80}", agents)
            rank, members = named[key]
            if isinstance(form, DictForm):
                entries = form.entries(members)
            else:
                entries = dict.fromkeys(members, _Entry(form, members))
            claims += [(rank, agent, entry) for agent, entry in entries.items()]
        lowest: dict[Hashable, _Rank] = {}
        for rank, agent, _ in claims:
            lowest[agent] = min(rank, lowest.get(agent, rank))
        return {agent: entry for rank, agent, entry in claims if rank == lowest[agent]}

    def _leaves(self) -> Iterator[tuple[Hashable, Policy]]:
        """The policies in it and in its dicts, each with its key."""
        for key, form in self.given.items():
            yield from form.given.items() if isinstance(form, DictForm) else [(key, form)]

    def _named(
        self, agents: Sequence[Hashable]
    ) -> dict[Hashable, tuple[_Rank, tuple[Hashable, ...]]]:
        """What each possible key names. A later meaning of a key replaces an earlier one."""
        by_role = defaultdict(list)
        for agent in agents:
            by_role[role_of(agent)].append(agent)
        named: dict[Hashable, Any] = {
            role: (_Rank.ROLE, tuple(members)) for role, members in by_role.items()
        }
        named |= {str(agent): (_Rank.AGENTS_TEXT, (agent,)) for agent in agents}
        for name, team in self._teams.items():
            texts = set(map(str, team))  # a command line names agents by their text
            if members := tuple(agent for agent in agents if str(agent) in texts):
                named[name] = (_Rank.TEAM, members)
        return named | {agent: (_Rank.AGENT, (agent,)) for agent in agents}

    def _mismatch(self, problem: str, agents: Sequence[Hashable]) -> ValueError:
        teams = [key for key, (rank, _) in self._named(agents).items() if rank >= _Rank.TEAM]
        expected = f"one for each of the agents {list(agents)!r:.200}"
        if teams:
            expected += f", or for their teams {teams!r:.200}"
        return ValueError(f"the dict of policies {problem}: expected {expected}")
