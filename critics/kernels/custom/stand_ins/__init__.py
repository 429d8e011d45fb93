"""What a compiled rule calls where Numba's own function would not give Python's or NumPy's bits."""


class HandBack(Exception):
    """Leaves the work to Python, which may raise, give other bits than Numba could, or be quicker.

    Any other exception in a compiled rule has the same effect, and none reaches the user.
    """
