"""Named exceptions. Bad input raises a plain `ValueError`."""


class DivergenceError(ArithmeticError):
    """A critic's values blew up. The critic is left as it was before the call."""


class PolicyError(ValueError):
    """A policy raised, or chose an action that is not allowed. Its own error is the `__cause__`."""
