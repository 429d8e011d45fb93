"""Whether compiled code may stand in for a user's subclass of one of our environments."""

from typing import Any


def keeps_dynamics(env: Any, base: type) -> bool:
    """Whether the environment's class overrides none of the methods that make an episode."""
    methods = ("reset", "step", "state")
    return all(getattr(type(env), name) is getattr(base, name) for name in methods)
