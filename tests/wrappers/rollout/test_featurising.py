"""Features do not depend on how the steps are divided."""

from dataclasses import fields

import pytest
from numpy.testing import assert_array_equal

from marlpe.wrappers import FeatureStream
from marlpe.wrappers.features import Flattened


@pytest.mark.parametrize("view", ["shared", "own"])
def test_pieces_and_chunks_leave_no_seams(view, monkeypatch):
    def taken():
        return FeatureStream("marlpe/navigation", features=Flattened(), view=view).take(160)

    whole, row_bytes = taken(), 8 * 54
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._PIECE_BYTES", 5 * row_bytes)
    monkeypatch.setattr("marlpe.wrappers.rollout.featurising._CHUNK_BYTES", 61 * row_bytes)
    cut = taken()
    for field in fields(whole):
        assert_array_equal(getattr(cut, field.name), getattr(whole, field.name))
