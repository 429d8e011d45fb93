"""The estimators, on a few episodes whose figures are worked out by hand, in chunks of any size."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe._core.steps import Steps, join
from marlpe.estimators.collection import RunEstimators, TeamEstimators
from marlpe.estimators.start_values import StartValues

chunk_sizes = pytest.mark.parametrize("chunk", [1, 2, 3, 100])


def episode(rewards, states=None, end="terminated"):
    """Rewards are (T, N), and states (T,). It ends as "terminated", "timed out" or "cut"."""
    times = np.arange(len(rewards))
    states = np.array(times if states is None else states, float)[:, None]
    ends = times == times[-1]
    terminated = ends & (end != "cut")
    truncated = ends & (end != "terminated")
    present = np.ones_like(ends)
    rewards = np.array(rewards, float)
    return Steps(states, rewards, states, terminated, truncated, present, times, ends)


def chunks(episodes, size):
    steps = join(episodes)
    return [steps.rows(slice(k, k + size)) for k in range(0, len(steps.ends), size)]


class Power:
    """A critic of one agent, whose value is a power of the one feature."""

    faulty = np.zeros(1, bool)

    def __init__(self, exponent):
        self.exponent = exponent

    def value(self, features):
        return features**self.exponent


class Estimators(TeamEstimators):
    """A team's and the run's together."""

    def __init__(self, n_agents, gamma, is_critic_linear):
        super().__init__(gamma, is_critic_linear)
        vars(self).update(vars(RunEstimators(range(n_agents), first_seed=None, info=())))


def estimated(training, held_out=(), *, chunk, gamma=0.5):
    estimators = Estimators(training[0].rewards.shape[1], gamma, is_critic_linear=True)
    for steps in chunks(training, chunk):
        estimators.add(steps)
    for steps in chunks(held_out, chunk) if held_out else []:
        estimators.add_held_out(steps, Power(1))
    return estimators


@chunk_sizes
def test_each_episode_has_a_row_whether_held_out_or_not(chunk):
    training = [episode([[2, 0], [4, 0], [0, 8]]), episode([[-9, 3]])]
    estimators = estimated(training, [episode([[1, 1], [2, 2]])], chunk=chunk)
    table = {name: column.tolist() for name, column in estimators.by_episode().items()}
    assert (table.pop("0_return"), table.pop("1_return")) == ([6, -9, 3], [8, 3, 3])
    assert table == {"discounted_return": [3, -3, 2], "return": [7, -3, 3], "length": [3, 1, 2]}
    by_agent = np.array([[6, 8], [-9, 3], [3, 3]])
    assert_allclose(estimators.agent_returns.moments.mean, by_agent.mean(0), atol=1e-12)
    assert_allclose(estimators.agent_returns.moments.squares, 3 * by_agent.var(0))
    assert estimators.agent_returns.largest_reward == 9


@chunk_sizes
def test_a_cut_episode_goes_on_earning_the_mean_of_its_second_half(chunk):
    rewards = [[0], [0], [2], [6]]
    estimators = estimated([episode(rewards, end="cut"), episode(rewards)], chunk=chunk)
    table = estimators.by_episode()
    assert table["discounted_return"].tolist() == [1.25 + 0.5**4 * 4 / (1 - 0.5), 1.25]
    assert table["return"].tolist() == [8, 8]
    assert estimators.endings.n_cut == 1


@chunk_sizes
@pytest.mark.parametrize(("timed_out", "limit"), [([4, 4, 2], 4), ([4, 3, 2], None), ([], None)])
def test_a_time_limit_is_a_length_at_which_most_truncations_come(timed_out, limit, chunk):
    episodes = [episode([[0]] * length, end="timed out") for length in timed_out]
    episodes += [episode([[0]] * length) for length in (4, 4, 4, 1)]
    endings = estimated(episodes, chunk=chunk).endings
    assert (endings.time_limit, endings.longest, endings.n_cut) == (limit, 4, 0)


@chunk_sizes
def test_the_critic_and_the_clock_are_judged_on_held_out_steps_alone(chunk):
    # Training returns are (3, 2) and (7,), so the clock predicts 5 at first, and 2 ever after.
    training = [episode([[1], [2]]), episode([[7]])]
    held_out = [episode([[1], [2], [3]], states=[5, 5, 4]), episode([[9]], states=[8])]
    fit = estimated(training, held_out, chunk=chunk, gamma=1).critic_fit
    returns = np.array([6, 5, 3, 9])
    assert fit.pairs.T.tolist() == [[5, 5, 4, 8], returns.tolist()]
    errors = [returns - [5, 5, 4, 8], returns - [5, 2, 2, 5]]
    assert_allclose(fit.explained_variances(9), 1 - np.var(errors, axis=1) / returns.var())


@chunk_sizes
def test_steps_whose_returns_are_much_of_a_guess_are_not_judged(chunk):
    # The guess weighs 0.5^5 = 0.03 five steps before the cut, and 0.06 four steps before.
    held_out = [episode([[1]] * 7, end="cut")]
    fit = estimated([episode([[1]])], held_out, chunk=chunk).critic_fit
    assert fit.pairs.tolist() == [[0, 2], [1, 2], [2, 2]]
    assert fit.explained_variances(1) == (None, None)


@chunk_sizes
@pytest.mark.parametrize(("exponent", "value"), [(1, 2), (2, 13)])
def test_the_start_value_is_the_mean_value_of_first_states(exponent, value, chunk):
    starts = StartValues(0.5, is_linear=exponent == 1)
    for steps in chunks([episode([[0]] * 3, [-1, 9, 9]), episode([[0]] * 2, [5, 9])], chunk):
        starts.add(steps)
    assert starts.values(Power(exponent)).tolist() == [value]


def test_agents_lose_their_columns_where_those_would_not_fit(monkeypatch):
    monkeypatch.setattr("marlpe.estimators.returns.MOST_CELLS", 500_000)
    steps = join([episode(np.ones((1, 1000)))] * 100)
    estimators = Estimators(1000, 0.5, is_critic_linear=True)
    estimators.add(steps)  # compiles
    tracemalloc.start()
    for _ in range(100):
        estimators.add(steps)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10_000 * 8 * 5
    assert len(estimators.by_episode()) == 3


def test_a_column_cannot_replace_another():
    estimators = estimated([episode([[1]])], chunk=1)
    estimators.more_endings = estimators.endings
    with pytest.raises(ValueError, match="two estimators give a column 'length'"):
        estimators.by_episode()
