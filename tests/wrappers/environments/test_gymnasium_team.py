"""The state of a Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, Sequence
from toys import Counter

from marlpe import evaluate


class Crowd(Counter):
    """Its observation has no fixed size."""

    observation_space = Sequence(Discrete(2))


def test_state_is_read_only_where_the_observation_has_no_fixed_size():
    for env, shape in ((Crowd(), (4,)), (Counter(), (1,))):
        env.state = lambda env=env: np.repeat(env.count, 4)
        report = evaluate(gymnasium.Wrapper(env), episodes=5)
        assert (report.state_shape, report.episode_return.mean) == (shape, 3)
    with pytest.raises(ValueError, match=r"no fixed size.*give it a state\(\)"):
        evaluate(Crowd())


def test_a_function_that_makes_an_unregistered_id_is_told_what_workers_lack():
    with pytest.raises(gymnasium.error.NameNotFound, match="package:id"):
        evaluate(lambda: gymnasium.make("Unheard-v0"))
