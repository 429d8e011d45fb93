"""Taking steps within episodes, against a plain list of them."""

from itertools import product

import numpy as np

from marlpe._core.steps import ALL, Recording, Steps

LENGTHS = [3, 1, 4, 2]
PLACES = [(episode, time) for episode, length in enumerate(LENGTHS) for time in range(length)]


class OneStepAtATime(Recording):
    """It leaves all the counting to `Source.take`."""

    def steps_from(self, episode, time, count, episodes):
        return super().steps_from(episode, time, 1, 1)


def numbered_steps():
    """Each step's state is its episode and time."""
    states = np.array(PLACES)
    ends = np.array([time + 1 == LENGTHS[episode] for episode, time in PLACES])
    return Steps(states, np.ones((len(ends), 1)), states, ends, ends, ends, states[:, 1], ends)


def test_take_stops_at_its_steps_or_its_episodes_and_goes_on_from_there():
    cases = product([Recording, OneStepAtATime], range(4), [1, 2, 4, ALL], [1, 2, ALL])
    for kind, first_episode, count, episodes in cases:
        source = kind(numbered_steps())
        source.seek(first_episode)
        left = [place for place in PLACES if place[0] >= first_episode]
        while left:
            expected = [place for place in left[:count] if place[0] < left[0][0] + episodes]
            assert list(map(tuple, source.take(count, episodes).states)) == expected
            left = left[len(expected) :]
        assert not len(source.take(count, episodes).ends)
