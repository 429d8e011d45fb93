from marlpe.experience.counters import Length


def test_a_history_is_moved_on_by_no_more_than_fits_in_memory():
    history = ["old", "new"]
    with Length(history, 1).moved_on(10**11):
        assert 100_000 < len(history) < 10**7
    assert history == ["old", "new"]
