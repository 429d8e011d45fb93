"""Plain perceptrons skip `vmap`, and must give what it gives."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.critics import Network, NeuralTD

torch = pytest.importorskip("torch")
nn = torch.nn

from marlpe.critics.learners.neural.perceptron import is_plain  # noqa: E402


def perceptron(activation=nn.ReLU):
    torch.manual_seed(0)
    shared = activation()
    return nn.Sequential(nn.Linear(2, 4), shared, nn.Linear(4, 4), shared, nn.Linear(4, 1)).double()


@pytest.mark.parametrize(
    ("view", "activation", "graph"),
    [
        ("shared", nn.ReLU, "path"),
        ("own", nn.GELU, "complete"),
        ("shared", partial(nn.ELU, 0.5, inplace=True), "complete"),
    ],
)
def test_it_learns_what_vmap_learns(view, activation, graph):
    plain = perceptron(activation)
    nested = nn.Sequential(plain)
    assert is_plain(plain)
    assert not is_plain(nested)
    rng = np.random.default_rng(0)
    features, next_features = rng.normal(size=(2, 32, 3, 2) if view == "own" else (2, 32, 2))
    rewards = rng.normal(size=(32, 3))
    settings = {"view": view, "rollout": 16, "optimizer": partial(torch.optim.SGD, lr=0.1)}
    values = []
    for module in (plain, nested):
        critic = NeuralTD(Network.named(graph, 3), 2, module=module, **settings)
        critic.update(features, rewards, next_features)
        with torch.inference_mode():
            values.append(critic.value(features))
    assert_allclose(*values, rtol=1e-10)


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module[0].register_forward_hook(lambda part, given, result: 2 * result),
        lambda module: module[0].requires_grad_(False),
        lambda module: module[2].register_parameter("bias", None),
        lambda module: module[2].register_parameter("bias", module[0].bias),
        lambda module: module.add_module("1", nn.Softmax(-1)),
        lambda module: module.append(nn.Tanh()),
        lambda module: module.register_buffer("count", torch.zeros(1)),
        lambda module: nn.utils.parametrizations.weight_norm(module[0]),
    ],
)
def test_any_other_module_is_left_to_vmap(change):
    module = perceptron()
    change(module)
    assert not is_plain(module)
