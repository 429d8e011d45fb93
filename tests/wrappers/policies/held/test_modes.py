"""A policy's torch modules act in eval mode and without gradients, and are left as they were."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from rollouts import as_is, played
from toys import Payer

from marlpe import evaluate
from marlpe.wrappers import BatchPolicy, FeatureStream, JointPolicy, PolicyError

torch = pytest.importorskip("torch")


class Telling(torch.nn.Module):
    """Its action is 0 as in a test, plus 1 in training mode and 1 with gradients."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(1)
        self.frozen = torch.nn.Sequential(torch.nn.Dropout()).eval()

    def forward(self, seen=None):
        return self.act(seen)

    def act(self, seen):
        self.norm(torch.tensor([[1.0], [3.0]]))
        return self.training + torch.is_grad_enabled()


class Holder:
    def __init__(self, **held):
        vars(self).update(held)

    def predict(self, seen):
        return self.parts["actors"][0].network.act(seen)


class Listing(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.unregistered = [module]

    def forward(self, seen):
        return self.unregistered[0](seen)


def by_global(module):
    scope = {"network": module}
    exec("def helper(seen): return network.act(seen)\nact = lambda seen: helper(seen)", scope)
    return scope["act"]


def by_class(module):
    class Agent:
        network = module

        def __call__(self, seen):
            return self.network.act(seen)

    return Agent()


def hidden(module):
    load = cache([module].pop)
    load()
    return torch.no_grad()(lambda seen: load()(seen))


WAYS = [
    lambda module: module,
    lambda module: module.act,
    lambda module: partial(Telling.act, module),
    lambda module: lambda seen: module.act(seen),
    lambda module: lambda seen, network=module: network.act(seen),
    lambda module: torch.inference_mode()(lambda seen: module.act(seen)),
    lambda module: {"agent_0": module, "agent_1": lambda seen: 0},
    lambda module: Holder(parts={"actors": [SimpleNamespace(network=module)]}, log=[0] * 10**5),
    lambda module: JointPolicy(lambda seen: dict.fromkeys(seen, module.act(seen))),
    lambda module: BatchPolicy(lambda seen: [module.act(seen)] * 2),
    Listing,
    by_global,
    by_class,
    hidden,
]


def modes(module):
    return [each.training for each in module.modules()]


@pytest.mark.parametrize("way", WAYS)
def test_a_module_is_tested_however_it_is_held(way):
    module, env = Telling(), Payer()
    evaluate(env, way(module), episodes=10)
    assert {action for step in env.actions for action in step.values()} == {0}
    assert modes(module) == [True, True, False, False]
    assert (module.norm.running_mean.item(), module.norm.num_batches_tracked) == (0, 0)
    assert torch.is_grad_enabled()


def test_modes_are_put_back_after_an_error():
    module = Telling()
    with pytest.raises(PolicyError, match="ZeroDivisionError"):
        played(lambda seen: module(seen) // (2 - int(seen[0])))
    assert modes(module) == [True, True, False, False]
    assert torch.is_grad_enabled()


def test_a_streams_user_finds_their_modes_between_calls_and_may_replace_a_module():
    env = Payer()
    holder = SimpleNamespace(network=Telling())
    stream = FeatureStream(env, lambda seen: holder.network.act(seen), features=as_is)
    for training in (True, False, True):
        holder.network = Telling().train(training)
        stream.take(2)
        assert modes(holder.network) == [training] * 4
    assert {step["agent_0"] for step in env.actions} == {0}


def test_a_module_that_a_reset_makes_is_tested_too():
    class Loading:
        def reset(self):
            self.network = Telling()

        def __call__(self, seen):
            return self.network.act(seen)

    assert not np.any(played(Loading(), count=12))


def test_a_modules_own_way_to_change_mode_is_used_both_ways():
    class Merging(torch.nn.Module):
        is_merged = False

        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

        def forward(self, seen):
            return int(self.is_merged)

    module = Merging()
    assert np.all(played(module))
    assert not module.is_merged


def test_the_environment_keeps_its_own_modules_mode_and_its_gradients():
    env, module = Payer(), Telling()
    env.opponent = Telling()
    env.reward = lambda agent, action: env.opponent()
    stream = FeatureStream(env, lambda seen: module(env.time), features=as_is)
    assert set(stream.take(5).rewards.ravel()) == {2}


def test_a_stream_keeps_the_gradients_of_recorded_log_probabilities():
    layer, log_probs = torch.nn.Linear(1, 3), []

    def act(seen):
        choice = torch.distributions.Categorical(logits=layer(torch.ones(1)))
        action = choice.sample()
        log_probs.append(choice.log_prob(action))
        return action

    [[_, action]] = played(act, count=1)
    log_probs[-1].backward()
    chances = layer(torch.ones(1)).softmax(0).detach()
    assert torch.allclose(layer.bias.grad, torch.eye(3)[action] - chances, atol=1e-6)
    evaluate(Payer(), act, episodes=4)
    assert not log_probs[-1].requires_grad


def test_a_policy_that_needs_gradients_is_told_how_to_get_them():
    layer = torch.nn.Linear(1, 1)

    def climb(seen):
        x = torch.zeros(1, requires_grad=True)
        return int(torch.autograd.grad(layer(x).sum() * 0 + x, x)[0])

    with pytest.raises(PolicyError, match=r"use torch.enable_grad\(\)"):
        played(climb)
    assert played(torch.enable_grad()(climb))[0] == [1, 1]
