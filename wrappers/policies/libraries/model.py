"""An object with a method `predict` in the manner of Stable-Baselines3, or that method."""

import inspect
from collections.abc import Callable, Hashable
from functools import partial
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.policy import Copies
from marlpe.wrappers.policies.arguments import parameters
from marlpe.wrappers.policies.by_agent import AgentForm, Chooser
from marlpe.wrappers.policies.masks import flat_mask


class ModelForm(AgentForm):
    @staticmethod
    def accepts(given: Any) -> bool:
        return find_predict(given) is not None

    @property
    def name(self) -> str:
        takes_it = "deterministic" in parameters(find_predict(self.given))
        if takes_it and settings_of(self.given)["deterministic"]:
            return f"{super().name} (deterministic)"
        return super().name

    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        return ModelChooser(find_predict(self.given), copies.action_spaces[agent])


class ModelChooser(Chooser):
    """Calls `predict` with those arguments of Stable-Baselines3's that it names."""

    def __init__(self, predict: Callable[..., Any], space: spaces.Space[Any]) -> None:
        self._predict = predict
        self._space = space
        self._parameters = parameters(predict) - set(getattr(predict, "keywords", ()))
        self.asks_for_masks = "action_masks" in self._parameters
        # A pair is (action, recurrent state), unless it could be an action.
        self._may_give_state = "state" in self._parameters or not isinstance(space, spaces.Tuple)
        self.reset()

    def reset(self) -> None:
        self._state = None
        self._is_start = True

    def choose(self, observation: Any, mask: Any, info: Any) -> Any:
        offered = {
            "state": self._state,
            "episode_start": np.array([self._is_start]),
            "action_masks": flat_mask(mask, self._space) if self.asks_for_masks else None,
            "deterministic": True,  # as in that library's own evaluate_policy
        }
        arguments = {name: value for name, value in offered.items() if name in self._parameters}
        result = self._predict(observation, **arguments)
        self._is_start = False
        if self._may_give_state and isinstance(result, tuple) and len(result) == 2:
            action, self._state = result
            return action
        return result


def find_predict(given: Any) -> Any:
    """The `predict` of a model, whether the model or that method was passed; or else `None`.

    The method may come in a partial that sets `deterministic`.
    """
    is_set = isinstance(given, partial) and "deterministic" in given.keywords
    method = given.func if is_set else given
    is_the_method = inspect.ismethod(method) and method.__name__ == "predict"
    return given if is_the_method else getattr(given, "predict", None)


def settings_of(given: Any) -> dict[str, Any]:
    """The arguments of `predict` that are the same in every call."""
    return given.keywords if isinstance(given, partial) else {"deterministic": True}
