"""A dict of policies, by agent or by team."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray

from marlpe._core.labels import role_of
from marlpe._core.policy import Actions, Actor, Copies, Observed, Policy
from marlpe.wrappers.policies.actor import CalledForm, CallingActor
from marlpe.wrappers.policies.by_agent import AgentCaller, AgentForm
from marlpe.wrappers.policies.checked import Caller, Team
from marlpe.wrappers.policies.held.memory import Memories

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

    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, Mapping)

    def actor(self, copies: Copies, masks_bind: bool, restores: bool) -> Actor:
        entries = self.entries(copies.agents)
        if lacking := [agent for agent in copies.action_spaces if agent not in entries]:
            raise self._mismatch(f"has nothing for {lacking!r:.200}", copies.agents)
        by_agent: dict[Hashable, AgentForm] = {}
        by_team = defaultdict(list)
        for agent, entry in entries.items():
            if isinstance(entry.form, AgentForm):
                by_agent[agent] = entry.form
            else:
                by_team[entry].append(agent)
        caller: Caller = AgentCaller(by_agent, copies, masks_bind)
        if by_team:
            callers = [caller]
            for (form, members), served in by_team.items():
                shown = [agent for agent in members if agent in copies.action_spaces]
                callers.append(form.caller(Team(shown, served), copies, masks_bind))
            caller = TeamsCaller(callers, copies, masks_bind)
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


class TeamsCaller(Caller):
    """Shows each of several callers its own team, in the copies where it has an agent to serve."""

    def __init__(self, callers: list[Caller], copies: Copies, masks_bind: bool) -> None:
        super().__init__(Team([], []), copies, masks_bind)
        self.parts = {seat: part for caller in callers for seat, part in caller.parts.items()}
        self._callers = callers
        self._teams = [(set(caller.team.members), set(caller.team.served)) for caller in callers]
        self.n_deviations = sum(caller.n_deviations for caller in callers)
        self._asked: list[Caller] = []  # in the last step

    def use(self, memories: Memories) -> None:
        for caller in self._callers:
            caller.use(memories)

    def reset(self, episodes: range, seed: int) -> None:
        super().reset(episodes, seed)
        for caller in self._callers:
            caller.reset(episodes, seed)

    def act(self, observed: Observed, time: int) -> Actions:
        assert observed.by_copy is not None
        # The environment gets the actions in the order of its agents, whoever chose them.
        actions = {copy: dict.fromkeys(seen) for copy, (seen, _) in observed.by_copy.items()}
        self._asked = []
        for caller, (members, served) in zip(self._callers, self._teams, strict=True):
            by_copy = {
                copy: ({agent: seen[agent] for agent in seen if agent in members}, infos)
                for copy, (seen, infos) in observed.by_copy.items()
                if not served.isdisjoint(seen)
            }
            if by_copy:
                self._asked.append(caller)
                chosen = caller.act(observed.of_team(by_copy, caller.team.members), time)
                assert isinstance(chosen, dict)
                for copy, of_copy in chosen.items():
                    actions[copy].update(of_copy)
        return actions

    def write_deviations(self, out: NDArray[Any]) -> None:
        start = 0
        for caller in self._callers:
            if caller in self._asked:
                caller.write_deviations(out[:, start : start + caller.n_deviations])
            start += caller.n_deviations
