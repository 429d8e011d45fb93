"""A torch module that gives logits, a distribution or continuous actions."""

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marlpe._core.policy import Copies
from marlpe.wrappers.policies.actions import rounding_of
from marlpe.wrappers.policies.advice import described, is_distribution
from marlpe.wrappers.policies.array_caller import Rows, mapped
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.held.generators import draws_undone, fingerprint, generators_of
from marlpe.wrappers.policies.held.records import keeps_memory
from marlpe.wrappers.policies.held.search import find_held, is_torch
from marlpe.wrappers.policies.libraries.draws import Draws, as_rows
from marlpe.wrappers.policies.libraries.rows import RowModel, RowsForm


@dataclass(frozen=True)
class TorchPolicy:
    """A torch network, called once for all the agents and copies that it serves.

    It gets a batch of observations, (R, *observation), as float tensors on its device, in eval mode
    and with no gradient. It returns logits, a `torch.distributions.Distribution` or continuous
    actions. Action masks apply to logits. A module that fails on such a batch or mixes its rows, as
    one with weights for each agent or with attention does, gets (copies, agents, *observation).

    Args:
        module: an `nn.Module`, or a function that calls one, as `lambda x: module(x)[0]` does.
        sample: draw the actions. Otherwise take the most likely.
        clip: clip continuous actions to their bounds. Otherwise one outside them is an error.
    """

    module: Callable[[Any], Any]
    sample: bool = False
    clip: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.module, type) or not callable(self.module):
            raise ValueError(
                f"TorchPolicy takes a torch module or a function of a tensor, got "
                f"{self.module!r:.80}. Load saved weights into their module first. A model of "
                "Stable-Baselines3 needs no TorchPolicy"
            )


class TorchForm(RowsForm):
    draws_itself = False  # the module has been seen to draw random numbers

    def __init__(self, given: TorchPolicy) -> None:
        super().__init__(given)
        self.part = given.module
        self.samples = given.sample
        self.takes_batches = not keeps_memory(given.module)

    @staticmethod
    def accepts(given: Any) -> bool:
        return isinstance(given, TorchPolicy)

    @property
    def manner(self) -> str:
        return "sampled" if self.draws_itself else super().manner

    def model(self, agents: list[Hashable], copies: Copies, masks_bind: bool) -> RowModel:
        return TorchModel(self, agents, copies, masks_bind)


class _Layout(NamedTuple):
    """How a module takes its observations.

    Attributes:
        by_team: as (B, N, *observation), as one with weights for each agent needs them.
        entry_only: of PettingZoo's dict with an observation and a mask, only the former.
    """

    by_team: bool
    entry_only: bool


class TorchModel(RowModel):
    draws: Draws

    def __init__(
        self, form: TorchForm, agents: list[Hashable], copies: Copies, masks_bind: bool
    ) -> None:
        import torch

        policy = form.given
        space = copies.action_spaces[agents[0]]
        if space.shape is None:
            raise ValueError(
                f"a TorchPolicy cannot act in {space}: use a function that returns such an action"
            )
        self.asks_for_masks = masks_bind
        self.draws = Draws(agents, copies, policy.sample)
        self._n_agents = len(agents)
        self._no_grad = torch.no_grad
        self._form = form
        self._policy = policy
        self._space = space
        self._n_choices = len(choice_sizes(space))
        self._as_tensor = tensor_maker(policy.module)
        self._n_seats = 0

    def reset(self, n_seats: int) -> None:
        if n_seats != self._n_seats:  # the rows of a single copy may have passed for a team
            self._n_seats = n_seats
            self._layout: _Layout | None = None  # until a call has shown it

    def actions(self, rows: Rows) -> NDArray[Any]:
        is_first = self._layout is None
        with self._no_grad():
            output = self._output(rows, self._layout) if self._layout else self._first_output(rows)
            actions = self._chosen(output, rows, is_first)
        self.rounding = rounding_of(actions)
        return fitted(actions, self._space, len(rows.seats), self._policy.clip)

    def _first_output(self, rows: Rows) -> Any:
        """In the first layout that the module can take. If none, the error of the plainest."""
        keys = set(rows.observations) if isinstance(rows.observations, dict) else None
        entries = (False, True) if keys == {"observation", "action_mask"} else (False,)
        teams = (False, True) if len(rows.seats) >= self._n_agents > 1 else (False,)
        generators = generators_of(self._policy.module)
        before = list(map(fingerprint, generators))
        errors = []
        for by_team, entry_only in product(teams, entries):
            layout = _Layout(by_team, entry_only)
            try:
                if len(rows.seats) > self._n_agents:
                    self._require_separate_copies(rows, layout, generators)
                output = self._output(rows, layout)
            except Exception as error:
                errors.append(error)
            else:
                self._layout = layout
                self._form.draws_itself |= list(map(fingerprint, generators)) != before
                return output
        raise errors[len(entries) - 1]

    def _require_separate_copies(self, rows: Rows, layout: _Layout, generators: list[Any]) -> None:
        """A module in which agents attend to each other would take all rows for one team."""

        def first_row(change: Callable[[NDArray[Any]], NDArray[Any]]) -> list[NDArray[Any]]:
            observations = mapped(change, rows.observations)
            all_acting = rows._replace(acts=np.ones_like(rows.acts), observations=observations)
            with draws_undone(generators):
                output = self._output(all_acting, layout)
            return _first_rows(output, len(rows.seats) // (self._n_agents if layout.by_team else 1))

        usual = first_row(np.copy)  # a module may write to its input
        try:
            changed = first_row(partial(_changed_from, self._n_agents))
        except Exception:  # it takes only real observations, so there is no telling
            return
        if not all(map(partial(np.allclose, rtol=1e-4, atol=1e-6, equal_nan=True), usual, changed)):
            raise ValueError(
                "the network's output for one copy of the environment depends on what the others "
                "observe: reduce only over axes that are counted from the right, or set copies=1"
            )

    def _output(self, rows: Rows, layout: _Layout) -> Any:
        observations = rows.blanked() if layout.by_team else rows.observations
        if layout.entry_only:
            observations = observations["observation"]
        inputs = mapped(self._as_tensor, observations)
        if layout.by_team:
            inputs = mapped(lambda each: each.reshape(-1, self._n_agents, *each.shape[1:]), inputs)
        try:
            return self._policy.module(inputs)
        except Exception as error:
            error.add_note(f"Its input was {described(inputs)}")
            raise

    def _chosen(self, output: Any, rows: Rows, is_first: bool) -> Any:
        is_list = isinstance(output, list | tuple) and all(map(is_distribution, output))
        if is_list or is_distribution(output):
            actions = self.draws.of_distribution(output, rows)
            if actions is not None:
                return actions
            is_misplaced = is_torch(output, "Categorical") and isinstance(self._space, spaces.Box)
            if not (is_list or is_misplaced):
                return output.sample() if self.draws.samples else output.mode
        if not (is_torch(output, "Tensor") or isinstance(output, np.ndarray)):
            raise _no_tensor(output, self._space)
        numbers = as_rows(output, len(rows.seats))
        is_whole = numbers.dtype.kind != "f" and numbers.shape[1] == self._n_choices
        if self._n_choices and not is_whole:
            if is_first and self.draws.samples:
                _refuse_probabilities(numbers, self._n_choices)
            return self.draws.of_logits(output, rows)
        if self.draws.samples:
            raise ValueError(
                f"the network gave {described(output)}, which are actions, so there is nothing to "
                "draw from: return logits or a Distribution, or leave out sample=True"
            )
        return output


def tensor_maker(network: Any) -> Callable[[NDArray[Any]], Any]:
    """Gives a function that makes tensors with the device and dtype of the network's weights."""
    torch = sys.modules["torch"]
    modules = find_held([network], lambda thing: is_torch(thing, "Module"))
    tensors = [tensor for module in modules for tensor in module.parameters(recurse=False)]
    tensors += [tensor for module in modules for tensor in module.buffers(recurse=False)]
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    def as_tensor(array: NDArray[Any]) -> Any:
        if array.dtype.kind not in "biuf":  # such as the text of a mission
            return array
        return torch.from_numpy(array).to(like.device, like.dtype)

    return as_tensor


def fitted(actions: Any, space: spaces.Space[Any], n_rows: int, clip: bool) -> NDArray[Any]:
    """A network's actions as an array with a row for each observation, clipped if asked for."""
    rows = as_rows(actions, n_rows)
    if not isinstance(space, spaces.Box):
        return rows
    if rows.shape[1] != space.low.size:
        raise ValueError(
            f"the network gave {described(actions)}: expected actions of shape "
            f"{(n_rows, *space.shape)} for {space}. For a mean and a spread, return a "
            "torch.distributions.Normal"
        )
    rows = rows.reshape(n_rows, *space.shape)
    return np.clip(rows, space.low, space.high) if clip else rows


def _changed_from(row: int, array: NDArray[Any]) -> NDArray[Any]:
    """Other numbers from this row on. Those that were indices or shares still are."""
    if array.dtype.kind not in "biuf":
        return array
    return np.concatenate([array[:row], array[row:] / 2 + 0.25])


def _first_rows(output: Any, n_rows: int) -> list[NDArray[Any]]:
    """That of each tensor with so many rows in a module's output, such as a distribution's."""
    tensors = find_held([output], lambda thing: is_torch(thing, "Tensor"))
    arrays = [output] if isinstance(output, np.ndarray) else tensors
    return [np.array(each[0].tolist()) for each in arrays if each.shape[:1] == (n_rows,)]


def _refuse_probabilities(numbers: NDArray[Any], n_choices: int) -> None:
    """Taken for logits, they would give a nearly uniform policy."""
    are_chances = (numbers >= 0).all() and np.allclose(numbers.sum(1), n_choices, atol=1e-2)
    if are_chances and (numbers % 1).any() and np.ptp(numbers):
        raise ValueError(
            f"the network gave {numbers[0].tolist()!r:.100}, which are probabilities and no "
            "logits: use TorchPolicy(lambda x: module(x).log(), sample=True)"
        )


def _no_tensor(output: Any, space: spaces.Space[Any]) -> ValueError:
    problem = f"the network gave {described(output)}: expected logits, a Distribution or actions"
    problem += f" for {space}"
    if isinstance(output, tuple | list | Mapping) and len(output):
        key = next(iter(output.keys())) if isinstance(output, Mapping) else 0
        problem += f". Pick those out, as in TorchPolicy(lambda x: module(x)[{key!r}])"
    return ValueError(problem)
