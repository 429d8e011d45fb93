"""`td_error` against errors worked out from `value`, one time step at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marlpe.critics import CustomTD, Network, load
from marlpe.critics.catalogue import CRITICS

N, D, GAMMA = 5, 3, 0.9
KINDS = CRITICS | {"custom": CustomTD}
FAMILIES = ["local", "lstd", "neural"]


def build(name, **settings):
    if name == "neural":
        pytest.importorskip("torch")
        settings = {"rollout": 4, "batch_size": 8} | settings
    elif name != "lstd":
        settings["step_size"] = 0.05
    if "average_reward" not in settings:
        settings["gamma"] = GAMMA
    return KINDS[name](Network.ring(N), D, **settings)


def samples(*lead, view="shared", seed=0):
    rng = np.random.default_rng(seed)
    viewers = (*lead, N) if view == "own" else lead
    features, next_features = rng.normal(size=(2, *viewers, D))
    return [features, 1 + rng.normal(size=(*lead, N)), next_features, rng.random(viewers) < 0.3]


def trained(name, **settings):
    critic = build(name, **settings)
    copies = [critic.n_copies] if critic.n_copies else []
    critic.update(*samples(8, *copies, view=critic.view, seed=1))
    critic.agree()
    return critic


def errors_now(critic, features, rewards, next_features, terminated):
    goes_on = ~terminated if critic.view == "own" else ~terminated[..., None]
    rate = critic.reward_rate if getattr(critic, "average_reward", False) else 0
    change = critic.gamma * goes_on * critic.value(next_features) - critic.value(features)
    return rewards - rate + change


def errors_step_by_step(critic, given):
    if type(critic) is CRITICS["lstd"]:  # its values change only when it agrees
        return errors_now(critic, *given)
    errors = []
    for step in zip(*given, strict=True):
        errors.append(errors_now(critic, *step))
        critic.update(*step)
        if type(critic) is CRITICS["tracking"]:  # its weights move first, and then meet the sample
            errors[-1] = errors_now(critic, *step)
        assert_allclose(critic.td_error, root_mean_square(errors[-1]), atol=1e-5)
    return np.array(errors)


def root_mean_square(errors):
    return np.sqrt(np.square(errors).reshape(-1, N).mean(0))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in KINDS),
        *((name, {"view": "own", "n_copies": 2}) for name in FAMILIES),
        *((name, {"average_reward": True}) for name in ("local", "lstd")),
    ],
)
def test_each_error_is_by_the_values_from_before_its_sample(name, settings):
    critic, twin = trained(name, **settings), trained(name, **settings)
    copies = [critic.n_copies] if critic.n_copies else []
    first, given = (samples(n, *copies, view=critic.view, seed=n) for n in (1, 9))
    expected = root_mean_square(errors_step_by_step(twin, first))
    critic.update(*first)
    assert_allclose(critic.td_error, expected, atol=1e-5)
    critic.update(*given)
    assert_allclose(critic.td_error, root_mean_square(errors_step_by_step(twin, given)), atol=1e-5)


@pytest.mark.parametrize("make", [build, trained])
def test_least_squares_scores_a_long_block(make):
    critic, given = make("lstd"), samples(3000)
    expected = root_mean_square(errors_now(critic, *given))
    critic.update(*given)
    assert_allclose(critic.td_error, expected)


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize("settings", [{"view": "own"}, {"average_reward": True, "lam": 0.5}, {}])
@pytest.mark.parametrize("are_apart", [False, True])
def test_least_squares_scores_a_long_block_by_each_agents_weights(settings, offset, are_apart):
    weights = np.random.default_rng(0).normal(size=(N if are_apart else 1, D)) * np.ones((N, 1))
    critic = build("lstd", initial_weights=weights, **settings)
    given = samples(3000, view=critic.view)
    given[0][..., 0] += offset
    given[2][..., 0] += offset
    for _ in range(2):
        expected = root_mean_square(errors_now(critic, *given))
        critic.update(*given)
        assert_allclose(critic.td_error, expected)
        critic.agree()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("lead", [(), (2,)])
def test_only_another_update_changes_it(name, lead):
    critic, twin, given = trained(name), trained(name), samples(*lead)
    twin.update(*given)
    expected = twin.td_error
    critic.update(*given)
    given[0][...] = 7  # the caller uses its buffers again
    given[1][...] = np.nan
    for _ in range(2):
        with pytest.raises(ValueError, match="rewards"):
            critic.update(*given)
    critic.advantages(*samples(*lead, seed=2), share=True)
    critic.agree()
    assert_array_equal(critic.td_error, expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_loading_a_state_leaves_it_as_it_was(name):
    critic, twin = trained(name), trained(name)
    for each in (critic, twin):
        each.update(*samples(2))
    critic.load_state_dict(build(name).state_dict())
    assert_array_equal(critic.td_error, twin.td_error)


@pytest.mark.parametrize("name", FAMILIES)
def test_an_agent_is_scored_only_where_it_is_present(name):
    critic, twin = (trained(name, view="own") for _ in range(2))
    given = features, rewards, next_features, terminated = samples(3, view="own")
    for absent in (np.s_[1:, 0], np.s_[:, 1]):
        features[absent] = rewards[absent] = next_features[absent] = 0
        terminated[absent] = True
    expected = root_mean_square(errors_now(twin, *(array[0] for array in given)))
    critic.update(*given)
    assert_allclose(critic.td_error[:2], [expected[0], np.nan], atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_without_samples_it_is_nan(name, tmp_path):
    critic = trained(name)
    critic.save(tmp_path / "critic")
    critic.update(*samples(0))
    for each in (build(name), load(tmp_path / "critic"), critic):
        assert_array_equal(each.td_error, np.full(N, np.nan), strict=True)
