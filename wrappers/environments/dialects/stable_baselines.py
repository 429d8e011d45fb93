"""A `VecEnv` of Stable-Baselines3, as a Gymnasium vector environment."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from marlpe.wrappers.environments.mask_methods import OFFERED_MASK


def accepts(env: Any) -> bool:
    """Whether this is a `VecEnv`."""
    return is_kind(env, "VecEnv")


def adapt(env: Any) -> VectorEnv[Any, Any, Any]:
    """The `VecEnv` with all its wrappers, unless they hide agents or have lost their copies."""
    layers = vec_layers(env)
    if is_kind(layers[0], "VecNormalize") and layers[0].venv is None:
        raise ValueError(
            "this VecNormalize has no environments, since pickling leaves them out: attach them "
            "with VecNormalize.load(path, venv), and for workers pass a function that does so"
        )
    if any(type(layer).__module__.startswith("supersuit") for layer in layers):
        raise ValueError(
            f"this {type(env).__name__} holds a SuperSuit vector environment, which passes agents "
            "off as copies: pass the PettingZoo environment that it was made from. A model still "
            "gets its observations through the VecNormalize and VecFrameStack of model.get_env()"
        )
    return StableBaselinesVector(env)


def is_kind(env: Any, *names: str) -> bool:
    """Whether it is of one of these classes of `stable_baselines3.common.vec_env`."""
    classes = sys.modules.get("stable_baselines3.common.vec_env")
    return any(isinstance(env, getattr(classes, name, ())) for name in names)


def vec_layers(env: Any) -> list[Any]:
    """A `VecEnv` and all those that it wraps, innermost first."""
    layers = []
    while accepts(env):
        layers.append(env)
        env = vars(env).get("venv")
    return layers[::-1]


class StableBaselinesVector(VectorEnv[Any, Any, Any]):
    """Steps a `VecEnv` as a test does: a `VecNormalize` learns nothing and leaves rewards alone.

    The infos are a list, with a dict for each copy. Closing this leaves the `VecEnv` open.

    Attributes:
        venv: the `VecEnv`.
    """

    def __init__(self, venv: Any) -> None:
        layers = vec_layers(venv)
        self.venv = venv
        self.num_envs = venv.num_envs
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(venv.observation_space, self.num_envs)
        self.action_space = batch_space(venv.action_space, self.num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._innermost = layers[0]
        self._normalisers = [layer for layer in layers if is_kind(layer, "VecNormalize")]
        has_separate_copies = is_kind(self._innermost, "DummyVecEnv", "SubprocVecEnv")
        # Separate copies are asked for their masks as those of any vector environment are.
        self._offers_masks = not has_separate_copies and venv.has_attr("action_masks")
        if has_separate_copies:
            self.call = venv.env_method  # Gymnasium's way to ask each of several separate copies
            self.spec = venv.get_attr("spec", 0)[0]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        self.venv.seed(seed)
        with self._frozen():
            observations = self.venv.reset()
        infos = [dict(info) for info in self._innermost.reset_infos]
        self._add_masks(infos)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        with self._frozen():
            observations, rewards, dones, given_infos = self.venv.step(actions)
        infos = [dict(info) for info in given_infos]
        is_done = np.array(dones, dtype=bool)
        truncated = is_done & [bool(info.get("TimeLimit.truncated")) for info in infos]
        self._add_masks(infos)
        for copy in np.flatnonzero(is_done):
            if "terminal_observation" not in infos[copy]:
                raise ValueError(
                    f"{type(self._innermost).__name__} ended an episode without its last "
                    'observation: a VecEnv must put that in info["terminal_observation"]'
                )
            infos[copy]["final_obs"] = infos[copy]["terminal_observation"]
        return observations, rewards, is_done & ~truncated, truncated, infos

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        settings = [(layer, layer.training, layer.norm_reward) for layer in self._normalisers]
        try:
            for layer in self._normalisers:
                layer.training = False
                layer.norm_reward = False
            yield
        finally:
            for layer, training, norm_reward in settings:
                layer.training = training
                layer.norm_reward = norm_reward

    def _add_masks(self, infos: list[dict[str, Any]]) -> None:
        """Add each copy's action mask, where observations and infos may not hold it as it is."""
        if self._offers_masks:
            for info, mask in zip(infos, self.venv.env_method("action_masks"), strict=True):
                info[OFFERED_MASK] = mask
        original = self._normalisers[0].old_obs if self._normalisers else None
        # One that is part of the observation has been normalised with the rest.
        if isinstance(original, Mapping) and "action_mask" in original:
            for info, mask in zip(infos, original["action_mask"], strict=True):
                info["action_mask"] = mask
