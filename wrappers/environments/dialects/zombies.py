"""What PettingZoo's knights_archers_zombies needs for a seed to decide an episode."""

from typing import Any

from marlpe._core.quantity import layers


def spawn_timer(env: Any) -> Any:
    """What times its zombies, and runs on through a reset. `None` for any other environment."""
    return vars(layers(env)[-1]).get("zombie_spawn_interval")
