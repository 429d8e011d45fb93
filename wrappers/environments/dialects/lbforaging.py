"""What lbforaging needs, in whichever form it comes, for a seed to decide an episode."""

from collections.abc import Callable
from functools import partial
from typing import Any

from marlpe._core.quantity import layers


def board_clearer(env: Any) -> Callable[[], None]:
    """What takes the players off before a reset, which puts none where one stood last time.

    For any other environment it does nothing.
    """
    innermost = layers(env)[-1]
    is_foraging = any(kind.__name__ == "ForagingEnv" for kind in type(innermost).__mro__)
    return partial(_take_off, getattr(innermost, "players", ()) if is_foraging else ())


def _take_off(players: Any) -> None:
    for player in players:
        player.position = None
