"""A model of Stable-Baselines3 or sb3-contrib, its `policy`, or the method `predict` of either."""

import sys
from collections.abc import Hashable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import NDArray

from marlpe._core.policy import Copies
from marlpe.wrappers.policies.arguments import parameters
from marlpe.wrappers.policies.array_caller import Rows
from marlpe.wrappers.policies.deviations import choice_sizes
from marlpe.wrappers.policies.held.owners import owner_of
from marlpe.wrappers.policies.held.records import keeps_memory
from marlpe.wrappers.policies.held.search import SB3_PACKAGES, package_of
from marlpe.wrappers.policies.libraries.draws import Draws
from marlpe.wrappers.policies.libraries.model import find_predict, settings_of
from marlpe.wrappers.policies.libraries.rows import RowModel, RowsForm
from marlpe.wrappers.policies.libraries.torch_policy import fitted
from marlpe.wrappers.policies.training.trained_input import TrainedInput, is_model
from marlpe.wrappers.policies.training.training_wrappers import MakeTransform


class StableBaselinesForm(RowsForm):
    def __init__(self, given: Any) -> None:
        super().__init__(given)
        owner = owner_of(given)
        self.part = given
        self.samples = not settings_of(given)["deterministic"]
        self._training = TrainedInput(owner) if is_model(owner) else None
        # These explore by one draw for a whole batch, which would tie the episodes together.
        is_tied = hasattr(owner, "exploration_rate") or getattr(owner, "use_sde", False)
        self.takes_batches = not ((self.samples and is_tied) or keeps_memory(given))

    def __getstate__(self) -> dict[str, Any]:
        """For another process. A model's environments and buffers may not pickle, or be huge."""
        if self._training is None:
            return vars(self)
        light = copy(owner_of(self.given))
        vars(light).update(dict.fromkeys(["env", "replay_buffer", "rollout_buffer", "_logger"]))
        predict = partial(light.predict, **settings_of(self.given))
        return vars(self) | {"given": predict, "part": predict}

    @staticmethod
    def accepts(given: Any) -> bool:
        module = sys.modules.get("stable_baselines3.common.policies")
        if module is None or find_predict(given) is None:
            return False
        return is_model(owner_of(given)) or isinstance(owner_of(given), module.BasePolicy)

    @property
    def name(self) -> str:
        return f"{type(owner_of(self.given)).__name__} ({self.manner})"

    def model(self, agents: list[Hashable], copies: Copies, masks_bind: bool) -> RowModel:
        makers = []
        if self._training is not None:
            makers = self._training.transforms(copies.env, copies.observation_space(agents[0]))
        model = StableBaselinesModel(self.given, makers)
        if _has_plain_distribution(self.given, copies.action_spaces[agents[0]]):
            model.draws = Draws(agents, copies, self.samples)
        return model


class StableBaselinesModel(RowModel):
    """Repeats the wrappers of the model's training, and keeps each seat's recurrent state."""

    def __init__(self, given: Any, makers: list[MakeTransform]) -> None:
        self._predict = find_predict(given)
        self._settings = settings_of(given)
        self._network = _network_of(owner_of(given))
        self._makers = makers
        self._parameters = parameters(self._predict)
        if "kwargs" in self._parameters:  # a subclass passes them on
            self._parameters |= parameters(type(self._network).predict)
        self.asks_for_masks = "action_masks" in self._parameters

    def reset(self, n_seats: int) -> None:
        self._transforms = [make(n_seats) for make in self._makers]
        self._is_new = np.ones(n_seats, dtype=bool)
        self._states: list[NDArray[Any]] = []  # each (layers, seats, units)

    def actions(self, rows: Rows) -> NDArray[Any]:
        observations = rows.observations
        for transform in self._transforms:
            observations = transform(observations, rows)
        if self.draws:
            return self._chosen(self.draws, observations, rows)
        offered = {
            "state": tuple(state[:, rows.seats] for state in self._states) or None,
            "episode_start": self._is_new[rows.seats],
            "action_masks": rows.flags,
            **self._settings,
        }
        arguments = {name: value for name, value in offered.items() if name in self._parameters}
        actions, states = self._predict(observations, **arguments)
        acting = rows.seats[rows.acts]
        self._is_new[acting] = False
        for number, state in enumerate(states or ()):
            if number == len(self._states):
                shape = (len(state), len(self._is_new), *state.shape[2:])
                self._states.append(np.zeros(shape, state.dtype))
            self._states[number][:, acting] = state[:, rows.acts]
        return np.asarray(actions)

    def _chosen(self, draws: Draws, observations: Any, rows: Rows) -> NDArray[Any]:
        """As `predict` chooses them, but in less time, and drawn by each episode's seed."""
        tensors, _ = self._network.obs_to_tensor(observations)
        with sys.modules["torch"].no_grad():
            theirs = self._network.get_distribution(tensors)
        given = getattr(theirs, "distributions", None) or theirs.distribution
        actions = draws.of_distribution(given, rows)
        space = self._network.action_space
        return fitted(actions, space, len(rows.seats), clip=True)


def _network_of(owner: Any) -> Any:
    return owner.policy if is_model(owner) else owner


def _has_plain_distribution(given: Any, space: Space[Any]) -> bool:
    """Whether `predict` only chooses from the network's `get_distribution`, and clips."""
    owner = owner_of(given)
    network = _network_of(owner)
    is_special = getattr(network, "use_sde", False) or hasattr(network, "lstm_actor")
    is_special |= set(settings_of(given)) != {"deterministic"}
    # The library counts choices from 0, and knows only those of its own space.
    is_special |= bool(np.any(getattr(space, "start", 0)))
    is_special |= choice_sizes(space) != choice_sizes(network.action_space)
    is_librarys = _is_librarys(owner) and _is_librarys(network)
    return is_librarys and hasattr(network, "get_distribution") and not is_special


def _is_librarys(thing: Any) -> bool:
    """Whether it predicts by the library's own code: it is of no subclass, and has no patch."""
    scope = getattr(type(thing).predict, "__globals__", {})
    packages = {package_of(type(thing)), scope.get("__name__", "").partition(".")[0]}
    is_patched = "predict" in vars(thing) or "_predict" in vars(thing)
    return packages.issubset(SB3_PACKAGES) and not is_patched
