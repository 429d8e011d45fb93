"""An actor of TorchRL, given a `TensorDict` as that library's environments lay it out."""

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.labels import role_of
from marlpe._core.policy import Copies
from marlpe.wrappers.policies.array_caller import Rows
from marlpe.wrappers.policies.checked import Team
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.libraries.draws import Draws
from marlpe.wrappers.policies.libraries.rows import RowModel, RowsForm
from marlpe.wrappers.policies.libraries.torch_policy import TorchPolicy, fitted, tensor_maker

Key = tuple[str, ...]

_FLAGS = ("is_init", "action_mask", "mask")  # the keys that an actor may read beside observations


class TorchRLForm(RowsForm):
    """The actor itself, or a `TorchPolicy` around it that asks for draws or clipping.

    An action's key is "action", or (group, "action") for a group of agents.
    """

    takes_batches = True

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        if isinstance(given, TorchPolicy):
            self.part, self.samples, self._clips = given.module, given.sample, given.clip
        else:  # it acts as in TorchRL's evaluations, unless the user's context says otherwise
            library = sys.modules["tensordict.nn"]
            self.part, self._clips = given, False
            self.samples = (
                library.probabilistic.interaction_type() == library.InteractionType.RANDOM
            )
        self._groups_named = [key[:-1] for key in _keys(self.part.out_keys) if _is_action(key)]
        if not self._groups_named:
            raise ValueError(
                f"the TorchRL actor writes {self.part.out_keys!r:.200}, and no 'action': wrap it "
                "in a ProbabilisticActor or a QValueActor"
            )

    @staticmethod
    def accepts(given: Any) -> bool:
        library = sys.modules.get("tensordict.nn")
        actor = given.module if isinstance(given, TorchPolicy) else given
        return library is not None and isinstance(actor, library.TensorDictModuleBase)

    def model(self, agents: list[Hashable], copies: Copies, masks_bind: bool) -> RowModel:
        actor, group = self.part, self._group_of(agents[0])
        if len(self._groups_named) > 1:
            wanted = [key for key in _keys(actor.out_keys) if _within(key, group)]
            actor = actor.select_subsequence(out_keys=wanted)
        return TorchRLModel(actor, group, agents, copies, self.samples, self._clips)

    def _groups(self, team: Team, copies: Copies) -> list[Team]:
        if self._groups_named == [()]:
            return super()._groups(team, copies)
        members: dict[Key, list[Hashable]] = {}
        for agent in team.members:
            members.setdefault(self._group_of(agent), []).append(agent)
        for group, agents in members.items():
            if len(super()._groups(Team(agents, agents), copies)) > 1:
                raise ValueError(
                    f"the TorchRL actor's group {group[0]!r} would hold {agents!r:.200}, whose "
                    "spaces differ: give each team its own actor, in a dict"
                )
        return [Team(each, [a for a in each if a in team.served]) for each in members.values()]

    def _group_of(self, agent: Hashable) -> Key:
        """Of several groups, the one that is named after the agent or its role."""
        if len(self._groups_named) == 1:
            return self._groups_named[0]
        named = [(str(agent),), (role_of(agent),), (f"{role_of(agent)}s",)]
        found = [group for group in named if group in self._groups_named]
        if not found or not hasattr(self.part, "select_subsequence"):
            raise ValueError(
                f"the TorchRL actor has the groups {self._groups_named!r:.200}, and marlpe cannot "
                f"tell which part serves {agent!r}: give each team its own actor, in a dict"
            )
        return found[0]


class TorchRLModel(RowModel):
    """A lone agent's entries are (R, ...). A group's are (B, N, ...), with zeros for idle agents.

    What the actor writes under ("next", key) is its recurrent state, and it reads that under `key`.
    """

    draws: Draws

    def __init__(
        self,
        actor: Any,
        group: Key,
        agents: list[Hashable],
        copies: Copies,
        samples: bool,
        clips: bool,
    ) -> None:
        self._actor = actor
        self._group = group
        self._n_agents = len(agents)
        self._space = copies.action_spaces[agents[0]]
        self._sizes = choice_sizes(self._space)
        self._observation_space = copies.observation_space(agents[0])
        self._clips = clips
        self._as_tensor = tensor_maker(actor)
        written = _keys(actor.out_keys)
        self._state_keys = [key for key in _keys(actor.in_keys) if ("next", *key) in written]
        self._input_keys = [key for key in _keys(actor.in_keys) if key not in self._state_keys]
        if outside := [key for key in self._state_keys if not _within(key, group)]:
            raise ValueError(
                f"the TorchRL actor keeps {outside[0]!r} outside its group {group[0]!r}: call it "
                "from a BatchPolicy that names state"
            )
        self.asks_for_masks = any(key[-1] == "action_mask" for key in self._input_keys)
        self.draws = Draws(agents, copies, samples)

    def reset(self, n_seats: int) -> None:
        self._is_new = np.ones(n_seats, dtype=bool)
        self._states: dict[Key, Any] = {}  # each with a row for every seat

    def actions(self, rows: Rows) -> NDArray[Any]:
        torch, library = sys.modules["torch"], sys.modules["tensordict.nn"]
        if self._group:
            rows = rows._replace(observations=rows.blanked())
        kinds = library.InteractionType
        kind = kinds.RANDOM if self.draws.samples else kinds.DETERMINISTIC
        with torch.no_grad(), library.set_interaction_type(kind):
            output = self._output(self._input(rows))
            actions = self._own_draws(output, rows) if self.draws.samples else None
        self._remember(output, rows.acts)
        if actions is None:
            actions = output[(*self._group, "action")]
        actions = fitted(actions, self._space, len(rows.seats), self._clips)
        return _without_one_hots(actions, self._sizes)

    def _output(self, given: Any) -> Any:
        try:
            return self._actor(given)
        except Exception as error:
            if self._state_keys and not self._states:
                error.add_note(
                    f"At an episode's start there is no {self._state_keys[0]!r}: have the module "
                    "make its first state from None, as LSTMModule and GRUModule do"
                )
            raise

    def _input(self, rows: Rows) -> Any:
        tensor_dict = sys.modules["tensordict"].TensorDict
        n_rows = len(rows.seats)
        shape = (n_rows // self._n_agents, self._n_agents) if self._group else (n_rows,)
        entries = {key: self._entry(key, rows) for key in self._input_keys}
        entries |= {key: state.clone() for key, state in self._states.items()}
        given = tensor_dict(batch_size=shape[:1])
        if self._group:
            given[self._group] = tensor_dict(batch_size=shape)
        for key, entry in entries.items():
            entry = entry.reshape(*shape, *entry.shape[1:])
            # Only `is_init` may lie outside the group, where it is one flag for each copy.
            given[key] = entry if _within(key, self._group) else entry.all(1)
        return given

    def _entry(self, key: Key, rows: Rows) -> Any:
        """What the actor reads under a key, with a row for each of the `rows`."""
        if key[-1] == "is_init":
            return self._as_tensor(self._is_new[:, None]).bool()
        if not _within(key, self._group):
            raise self._lacking(key)
        if key[-1] == "action_mask":
            every = np.ones((len(rows.seats), sum(self._sizes)))
            return self._as_tensor(every if rows.flags is None else rows.flags).bool()
        if self._group and key == (*self._group, "mask"):
            return self._as_tensor(rows.acts).bool()
        entry = rows.observations
        space: Any = self._observation_space
        path = key[len(self._group) :]
        # A group's dict of observations lies under "observation", and a lone agent's at the root.
        for name in path[1:] if self._group and len(path) > 1 else path:
            if isinstance(entry, Mapping) and name in entry:
                entry, space = entry[name], space[name]
        is_one_of_several = sum(each[-1] not in _FLAGS for each in self._input_keys) > 1
        if isinstance(entry, Mapping | tuple) or (entry is rows.observations and is_one_of_several):
            raise self._lacking(key)
        if isinstance(space, spaces.Discrete):  # which TorchRL's wrappers give as one-hots
            entry = entry[:, None] - space.start == np.arange(space.n)
        return self._as_tensor(entry)

    def _lacking(self, key: Key) -> ValueError:
        return ValueError(
            f"the TorchRL actor reads {self._actor.in_keys!r:.200}, but an agent observes only "
            f"{self._observation_space}, so there is nothing for {key!r}. Put the transforms of "
            "its environment in front of it, or call it from a function"
        )

    def _own_draws(self, output: Any, rows: Rows) -> Any:
        """Actions drawn anew by each episode's seed, if the actor ends with a plain draw."""
        library = sys.modules["tensordict.nn"]
        last = self._actor
        while isinstance(last, library.TensorDictSequential):
            last = last[-1]
        is_draw = isinstance(last, library.ProbabilisticTensorDictModule)
        is_of_action = is_draw and (*self._group, "action") in _keys(last.out_keys)
        if not is_of_action or getattr(last, "safe", False):  # which projects the draw
            return None
        return self.draws.of_distribution(last.get_dist(output), rows)

    def _remember(self, output: Any, acts: NDArray[Any]) -> None:
        self._is_new &= ~acts
        for key in self._state_keys:
            state = output[("next", *key)]
            state = state.flatten(0, 1) if self._group else state
            if key not in self._states:
                self._states[key] = state.new_zeros(state.shape)
            self._states[key][acts] = state[acts]


def _without_one_hots(actions: NDArray[Any], sizes: list[int]) -> NDArray[Any]:
    """TorchRL's wrappers take a choice as its number, or as a one-hot."""
    has_width = len(sizes) < sum(sizes) == actions.shape[1]
    if not (has_width and ((actions == 0) | (actions == 1)).all()):
        return actions
    blocks = np.split(actions, np.cumsum(sizes)[:-1], axis=1)
    return np.column_stack([block.argmax(1) for block in blocks])


def _keys(keys: list[Any]) -> list[Key]:
    return list(dict.fromkeys((key,) if isinstance(key, str) else tuple(key) for key in keys))


def _is_action(key: Key) -> bool:
    return key[-1] == "action" and key[0] != "next"


def _within(key: Key, group: Key) -> bool:
    """Whether the key is one of the group's, in this step or the next."""
    key = key[1:] if key[0] == "next" else key
    return key[: len(group)] == group
