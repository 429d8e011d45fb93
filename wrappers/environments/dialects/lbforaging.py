"""What lbforaging needs, in whichever form it comes, for a seed to decide an episode."""

from typing import Any

from marlpe._core.quantity import layers


def clear_board(env: Any) -> None:
    """Take the players off before a reset, which puts none where one stood in the last episode."""
    innermost = layers(env)[-1]
    if any(kind.__name__ == "ForagingEnv" for kind in type(innermost).__mro__):
        for player in getattr(innermost, "players", ()):
            player.position = None
