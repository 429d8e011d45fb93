"""An object with a method `predict`, such as a model of Stable-Baselines3, or that method."""

import inspect
from collections.abc import Callable, Hashable
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from marlpe._core.policy import Copies
from marlpe.wrappers.policies.by_agent import AgentForm, Chooser
from marlpe.wrappers.policies.checked import parameters


class ModelForm(AgentForm):
    @staticmethod
    def accepts(given: Any) -> bool:
        return _find_predict(given) is not None

    @property
    def name(self) -> str:
        if "deterministic" in parameters(_find_predict(self.given)):
            return f"{super().name} (deterministic)"
        return super().name

    def chooser(self, agent: Hashable, copies: Copies, rng: Random) -> Chooser:
        return ModelChooser(_find_predict(self.given), copies.action_spaces[agent])


class ModelChooser(Chooser):
    """Calls `predict` with those arguments of Stable-Baselines3's that it names."""

    def __init__(self, predict: Callable[..., Any], space: spaces.Space[Any]) -> None:
        self._predict = predict
        self._parameters = parameters(predict)
        # A pair is (action, recurrent state), unless it could be an action.
        self._may_give_state = "state" in self._parameters or not isinstance(space, spaces.Tuple)
        self.reset()

    def reset(self) -> None:
        self._state = None
        self._is_start = True

    def choose(self, observation: Any, mask: Any) -> Any:
        offered = {
            "state": self._state,
            "episode_start": np.array([self._is_start]),
            "action_masks": mask,
            "deterministic": True,  # as in that library's own evaluate_policy
        }
        arguments = {name: value for name, value in offered.items() if name in self._parameters}
        result = self._predict(observation, **arguments)
        self._is_start = False
        if self._may_give_state and isinstance(result, tuple) and len(result) == 2:
            action, self._state = result
            return action
        return result


def _find_predict(given: Any) -> Any:
    """The `predict` of a model, whether the model or that method was passed; or else `None`."""
    is_the_method = inspect.ismethod(given) and given.__name__ == "predict"
    return given if is_the_method else getattr(given, "predict", None)
