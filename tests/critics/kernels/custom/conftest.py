import math

import numba
import pytest

from marlpe.critics.kernels.custom import rules


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(rules, "PATIENCE", (0, 0))


@pytest.fixture
def on_entries(monkeypatch):
    monkeypatch.setattr(rules, "PATIENCE", (0, math.inf))


@pytest.fixture(scope="module", autouse=True)
def numba_in_use():
    """As in a program that has compiled something else first: Numba's own functions are known."""
    numba.njit(lambda: 0)()
