"""Pictures of an environment, in whichever way its library draws them off screen."""

import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from marlpe._core.quantity import layers
from marlpe.wrappers.environments.dialects.vmas import VmasAdapter

Picture = NDArray[np.uint8]  # (height, width, 3)

_MODE = "rgb_array"
_PYGLET_USERS = ("lbforaging", "rware", "vmas")


def made_to_draw(make: Callable[..., Any]) -> Any:
    """`make(render_mode="rgb_array")`, or `make()` if it does not take that."""
    try:
        with warnings.catch_warnings():  # lbforaging and others draw in a mode that they don't list
            warnings.filterwarnings("ignore", ".*render_mode")
            return make(render_mode=_MODE)
    except (TypeError, ValueError, AssertionError) as error:
        if "render" not in str(error):
            raise
    return make()


def picture(env: Any, render: Callable[[], Any]) -> Picture:
    """What `render` shows of an environment, checked."""
    try:
        _let_pyglet_draw_off_screen(env)
        with warnings.catch_warnings():  # that no mode is set, which our own error tells
            warnings.filterwarnings("ignore", ".*render.mode")
            drawn = render()
    except NotImplementedError:
        drawn = None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"the environment failed to render: {cause:.300}") from error
    image = np.asarray(drawn)
    if image.ndim == 2:  # grey
        image = image[..., None].repeat(3, axis=2)
    is_image = image.ndim == 3 and image.shape[2] in (3, 4) and image.dtype.kind in "iuf"
    if not (is_image and image.size):
        raise _cannot_render(f"its render() gives {drawn!r:.60}")
    if image.dtype.kind == "f" and image.max() <= 1:
        image = (255 * image).round()
    return image[..., :3].astype(np.uint8)


def renderer(env: Any, copy: int) -> Callable[[], Any]:
    """What renders one copy of a steppable environment."""
    every = layers(env)
    if isinstance(env, VmasAdapter):
        return partial(env.unwrapped.render, mode=_MODE, env_index=copy)
    if not isinstance(env, VectorEnv):
        for layer in reversed(every):  # lbforaging, rware and SMAC are told the mode in each call
            if _takes_mode(getattr(type(layer), "render", None)):
                return partial(layer.render, mode=_MODE)
    modes = (vars(layer).get("render_mode") for layer in every)
    mode = next(filter(None, modes), _MODE)
    if mode != _MODE:  # rendering would open a window, or print
        raise _cannot_render(f"its render_mode is {mode!r}")
    if type(env.unwrapped).__module__.startswith("magent2"):
        return partial(_render_magent, env)
    if not isinstance(env, VectorEnv):
        return env.render
    render_all = env.venv.get_images if hasattr(env, "venv") else env.render
    return partial(_of_copy, render_all, copy)


def _render_magent(env: Any) -> Any:
    """Its renderer glides to a state over several calls, unless it has none to start from."""
    if painter := vars(env.unwrapped).get("_renderer"):
        painter.new_data = None
    return env.render()


def _of_copy(render_all: Callable[[], Any], copy: int) -> Any:
    pictures = render_all()
    return None if pictures is None else pictures[copy]


def _takes_mode(render: Any) -> bool:
    return inspect.isfunction(render) and "mode" in inspect.signature(render).parameters


def _let_pyglet_draw_off_screen(env: Any) -> None:
    """Without a display it can draw only through EGL, and must be told so before its first use."""
    uses_it = any(type(layer).__module__.startswith(_PYGLET_USERS) for layer in layers(env))
    if uses_it and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        importlib.import_module("pyglet").options["headless"] = True


def _cannot_render(fault: str) -> ValueError:
    return ValueError(
        f"the environment cannot be recorded, since {fault}. If it can draw pictures, make it with "
        "render_mode='rgb_array'"
    )
