"""The helpers for text and JSON."""

from functools import partial

import pytest

from marlpe.critics import Harmonic, LocalTD
from marlpe.text import counted, name_of, number


@pytest.mark.parametrize(
    ("thing", "name"),
    [
        (partial(LocalTD, local_steps=5), "LocalTD"),
        (Harmonic(1, 10), "Harmonic(scale=1, offset=10)"),
        (object(), "object"),
    ],
    ids=["partial", "schedule", "object"],
)
def test_names_hold_settings_but_no_address(thing, name):
    assert name_of(thing) == name


def test_counts_and_numbers():
    assert [counted(n, "step") for n in (0, 1, 2000)] == ["0 steps", "1 step", "2,000 steps"]
    assert [number(value) for value in (-0.0, 1 / 3)] == ["0", "0.33333"]
