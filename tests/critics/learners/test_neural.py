import copy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marlpe.critics import DivergenceError, Network, NeuralTD, check_critic, load

torch = pytest.importorskip("torch")
nn = torch.nn


def small(d):
    return nn.Sequential(nn.Linear(d, 8), nn.Tanh(), nn.Linear(8, 1))


def samples(n_steps, n_agents=3, d=2, seed=0):
    rng = np.random.default_rng(seed)
    features, next_features = rng.normal(size=(2, n_steps, d))
    return features, rng.normal(size=(n_steps, n_agents)), next_features


@pytest.mark.parametrize(("view", "n_copies"), [("shared", 2), ("own", None)])
def test_it_keeps_the_promises(view, n_copies):
    make = partial(NeuralTD, module=small, rollout=50, batch_size=50, local_steps=1)
    check_critic(make, views=view, copies=[n_copies])


@pytest.mark.parametrize("max_grad_norm", [None, 0.5])
def test_it_equals_a_loop_over_modules_that_mix(max_grad_norm):
    torch.manual_seed(0)
    module, network = small(2).double(), Network.path(3)
    features, rewards, next_features = samples(10)
    make = partial(torch.optim.Adam, lr=0.05)
    settings = {"gamma": 0.5, "lam": 0, "rollout": 10, "epochs": 4, "batch_size": 10}
    settings["max_grad_norm"] = max_grad_norm
    critic = NeuralTD(network, 2, module=module, optimizer=make, local_steps=2, **settings)
    critic.update(features, rewards, next_features)

    state, mixing = critic.state_dict(), torch.tensor(network.weights.toarray())
    (centre, *_), (scale, *_) = state["centre"], state["scale"]
    assert_allclose([state["centre"], state["scale"]], [[centre] * 3, [scale] * 3])
    x, shifted = torch.tensor(features), torch.tensor(rewards - rewards.mean(0) + rewards.mean())
    next_values = centre + scale * module(torch.tensor(next_features)).detach()
    targets = (shifted + 0.5 * next_values - centre) / scale
    modules = [copy.deepcopy(module) for _ in range(3)]
    optimizers = [make(each.parameters()) for each in modules]
    norms = []
    for step in range(4):
        for each, optimizer, target in zip(modules, optimizers, targets.T, strict=True):
            optimizer.zero_grad()
            ((each(x)[:, 0] - target).square().mean() / 2).backward()
            norms.append(nn.utils.clip_grad_norm_(each.parameters(), max_grad_norm or np.inf))
            optimizer.step()
        for twins in zip(*(each.parameters() for each in modules if step % 2), strict=True):
            squares = [o.state[p]["exp_avg_sq"] for o, p in zip(optimizers, twins, strict=True)]
            for tensors in ([p.data for p in twins], squares):
                mixed = torch.tensordot(mixing, torch.stack(tensors), 1)
                for tensor, row in zip(tensors, mixed, strict=True):
                    tensor.copy_(row)
    assert min(norms[:3]) < 0.5 < max(norms[:3])  # so one step clips only some agents
    expected = centre + scale * torch.cat([each(x) for each in modules], 1).detach()
    assert_allclose(critic.value(features), expected, atol=1e-6)
    talk = NeuralTD(network, 2, module=module, local_steps=None, **settings)
    talk.update(features, rewards, next_features)
    assert critic.traffic.rounds - talk.traffic.rounds == 2
    assert critic.traffic.floats - talk.traffic.floats == 2 * 4 * 2 * 33  # 33 parameters, twice


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_agents_learn_a_curve_that_only_one_is_paid_for_in_any_unit(unit):
    """With Adam's divisors kept apart, the two unpaid agents would outvote the third."""
    x = np.random.default_rng(0).uniform(-1, 1, (8000, 1))
    critic = NeuralTD(Network.ring(3), 1, gamma=0, local_steps=1, rollout=256, batch_size=32)
    critic.update(x, unit * (np.abs(x) * [0, 0, 3] + 100), x)
    grid = np.linspace(-0.9, 0.9, 7)[:, None]
    assert_allclose(critic.value(grid) / unit - 100, np.abs(grid).repeat(3, 1), atol=0.1)


def test_the_scale_follows_rewards_that_begin_late():
    x = np.eye(2)[np.arange(4096) % 2]
    rewards = 1e5 * x[:, :1] * (np.arange(4096) >= 300)[:, None] * [1, 3]
    critic = NeuralTD(Network.ring(2), 2, gamma=0, rollout=128, local_steps=1)
    critic.update(x, rewards, x)
    assert_allclose(critic.value(np.eye(2)), [[2e5, 2e5], [0, 0]], atol=1e4)


def test_modules_with_dropout_buffers_and_frozen_parts_are_saved_exactly(tmp_path):
    frozen = nn.Linear(2, 6).requires_grad_(False)
    module = nn.Sequential(frozen, nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(6, 1))
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    optimizer = partial(torch.optim.SGD, lr=0.01, momentum=0.9)
    critic = NeuralTD(Network.path(3), 2, module=module, optimizer=optimizer, rollout=32)
    critic.update(*samples(50))
    critic.save(tmp_path / "critic.npz")
    with pytest.raises(ValueError, match="pass it again, as module="):
        load(tmp_path / "critic.npz")
    twin = load(tmp_path / "critic.npz", module=module, optimizer=optimizer)
    with torch.inference_mode():  # as in the advantage block of some PPO code
        twin.update(*samples(50, seed=1))
    critic.update(*samples(50, seed=1))
    assert_equal(twin.state_dict(), critic.state_dict())
    assert critic.state_dict()["parameters"].shape == (3, 12 + 7)
    assert critic.state_dict()["buffer.1.running_mean"].all()
    assert_equal(critic.value([1, 2]), critic.value([1, 2]))
    torch.testing.assert_close(module.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_blow_up_changes_nothing():
    linear, optimizer = partial(nn.Linear, out_features=1), partial(torch.optim.SGD, lr=3)
    critic = NeuralTD(Network.path(3), 2, module=linear, optimizer=optimizer, rollout=32)
    critic.update(*samples(20))
    before = critic.state_dict()
    with pytest.raises(DivergenceError, match="lower step_size"):
        critic.update(*samples(200))
    assert_equal(critic.state_dict(), before)
    assert critic.network.traffic.rounds == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"module": "mlp"}, "module must be"),
        ({"module": lambda d: None}, "must return a torch.nn.Module"),
        ({"module": nn.Linear(2, 3)}, "one tensor of values"),
        ({"module": nn.Linear(5, 1)}, r"features \(M, 2\)"),
        ({"module": nn.Linear(2, 1).bfloat16()}, "all float32"),
        ({"module": nn.ReLU()}, "parameters to train"),
        ({"module": nn.Sequential()}, "parameters to train"),
        ({"optimizer": torch.optim.LBFGS}, "such as SGD or Adam"),
        ({"max_grad_norm": 0}, "max_grad_norm must be a positive number"),
        ({"rollout": 0}, "rollout must be"),
        ({"rollout": 10**12}, "the limit is"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        NeuralTD(Network.path(3), 2, **settings)


def test_samples_that_it_cannot_serve_are_refused():
    critic, (features, *others) = NeuralTD(Network.path(3), 2), samples(5)
    with pytest.raises(ValueError, match="takes no ratios"):
        critic.update(features, *others, ratios=np.ones(5))
    with pytest.raises(ValueError, match="standardise"):
        critic.update(features * 1e50, *others)


def test_torch_is_needed_only_to_build_one():
    program = """if True:
        import sys
        from marlpe.critics import Network, NeuralTD
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        NeuralTD(Network.ring(3), 2)"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert error.endswith("NeuralTD needs torch: install it, or marlpe with the extra [torch]\n")


def test_tied_weights_stay_tied():
    layer = nn.Linear(2, 2)
    module = nn.Sequential(layer, nn.Tanh(), nn.Linear(2, 2), nn.Linear(2, 1))
    module[2].weight = layer.weight
    critic = NeuralTD(Network.path(3), 2, module=module, rollout=16, step_size=0.1)
    critic.update(*samples(16))
    state, x = critic.state_dict(), torch.tensor([[1.0, -2.0]])
    nn.utils.vector_to_parameters(torch.tensor(state["parameters"][2]), module.parameters())
    expected = state["centre"][2] + state["scale"][2] * module(x).item()
    assert_allclose(critic.value(x)[0, 2], expected, rtol=1e-5)


def test_values_stay_in_bounds_when_rewards_grow_a_hundredfold():
    rng, units = np.random.default_rng(0), np.eye(4)
    critic = NeuralTD(Network.ring(3), 4, gamma=0.9, rollout=256)
    for number in range(1, 51):
        states = rng.integers(4, size=257)
        rewards = -0.01 + (states[:-1] == 0) * (number > 17)
        critic.update(units[states[:-1]], np.tile(rewards[:, None], 3), units[states[1:]])
        assert np.abs(critic.value(units)).max() < 5
    assert_allclose(critic.value(units[0]), 3.15, rtol=0.1)


def errors_after_a_change(before, after):
    """After rollouts 31, 32 and 48, in the unit `after`, which holds from rollout 17 on."""
    rng = np.random.default_rng(0)
    critic = NeuralTD(Network.ring(2), 1, gamma=0, rollout=64, batch_size=16, local_steps=8)
    grid = np.linspace(-1, 1, 21)[:, None]
    errors = {}
    for number in range(1, 49):
        x = rng.uniform(-1, 1, (64, 1))
        critic.update(x, (before if number <= 16 else after) * np.tile(x + np.abs(x), 2), x)
        errors[number] = np.abs(critic.value(grid) / after - grid - np.abs(grid)).mean()
    return errors[31], errors[32], errors[48]


@pytest.mark.parametrize(("before", "after"), [(1, 20), (0, 1), (1, 0.1), (1, 1e-4)])
def test_a_new_scale_loses_nothing_that_was_learned(before, after):
    old_scale, new_scale, later = errors_after_a_change(before, after)
    assert new_scale < 1.5 * old_scale
    assert later < 0.15


def test_a_well_trained_critic_still_knows_states_that_the_last_rollout_lacks():
    critic = NeuralTD(Network.ring(2), 2, gamma=0, rollout=16, epochs=4, batch_size=4)
    x = np.eye(2)[np.arange(16) % 2]
    for number in range(1, 33):
        states = x if number < 32 else x[[0] * 16]
        critic.update(states, np.tile(states[:, :1] * (1 if number <= 16 else 10), 2), states)
    assert_allclose(critic.value(np.eye(2)), [[10, 10], [0, 0]], atol=1.5)


def partly_frozen():
    module = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    module[:2].requires_grad_(False).eval()
    return module


def test_frozen_parts_stay_frozen_and_must_be_the_same_on_loading(tmp_path):
    critic = NeuralTD(Network.ring(3), 2, module=partly_frozen(), rollout=32)
    critic.update(*samples(64))
    assert not critic.state_dict()["buffer.1.running_mean"].any()
    critic.save(tmp_path / "critic")
    assert_equal(
        load(tmp_path / "critic", module=critic.module).value([1, 2]), critic.value([1, 2])
    )
    with pytest.raises(ValueError, match="frozen parameters"):
        load(tmp_path / "critic", module=partly_frozen())


def test_a_copy_may_first_be_read_in_inference_mode():
    critic = copy.deepcopy(NeuralTD(Network.ring(3), 2, rollout=32))
    with torch.inference_mode():
        before = critic.value([1, 2])
    critic.update(*samples(32))
    assert (critic.value([1, 2]) != before).all()


def test_a_module_that_fails_only_in_training_is_refused_at_once():
    module = nn.Sequential(nn.BatchNorm1d(2, momentum=None), nn.Linear(2, 1))
    with pytest.raises(ValueError, match="vmap can batch"):
        NeuralTD(Network.ring(3), 2, module=module)


def test_update_takes_over_the_values_of_advantages_only_while_they_hold():
    critic, twin = (NeuralTD(Network.path(3), 2, module=small, rollout=16) for _ in range(2))
    given = [array.astype(np.float32) for array in samples(16)]
    for step in range(3):
        critic.advantages(*given, share=False)
        given[0][step] += step  # the caller's own array, changed in place from the second step
        critic.update(*given)
        twin = copy.deepcopy(twin)  # which remembers nothing
        twin.update(*(array.astype(float) for array in given))
        assert_equal(critic.state_dict(), twin.state_dict())
    assert_equal(
        critic.advantages(*given, share=False), copy.deepcopy(twin).advantages(*given, share=False)
    )
