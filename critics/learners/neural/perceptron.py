"""Plain multilayer perceptrons of all agents at once, with backpropagation written out.

The matrix products then take four fifths of a step. `vmap` adds each bias in a pass of its own and
takes apart its arguments in every call, and autograd copies and keeps more than is needed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.LeakyReLU, nn.SiLU)
_RELU_BACKWARD = torch.ops.aten.threshold_backward.grad_input  # what autograd calls, but in place

Backward = Callable[[Tensor], Tensor]
"""From the gradient by a function's result to the gradient by its argument."""


class Perceptron:
    """What `vmap` and autograd would make of a module that `is_plain`.

    Features are (M, d) or (M, N, d). Hidden layers are (N, width, M).

    Args:
        parameters: each layer's weights and biases, with the agent first.
    """

    def __init__(self, module: Any, parameters: list[Tensor]) -> None:
        self._activations = list(module)[1::2]
        self._weights = [weight.detach() for weight in parameters[::2]]
        self._biases = [bias.detach().unsqueeze(-1) for bias in parameters[1::2]]
        self._parameters = self._biases + self._weights

    def __call__(self, features: Tensor) -> Tensor:
        """The outputs, (N, M)."""
        # After a round on a complete graph, such as a ring of three, all hold the same parameters.
        is_shared = features.ndim == 2
        are_alike = is_shared and all(torch.equal(p[1:], p[:-1]) for p in self._parameters)
        n_agents = len(self._weights[0])
        outputs, _, _ = self._forward(features, 1 if are_alike else n_agents)
        return outputs.expand(n_agents, -1)

    def gradients(self, features: Tensor, targets: Tensor) -> list[Tensor]:
        """Those of half the mean squared error by each parameter, for targets (N, M)."""
        outputs, inputs, backwards = self._forward(features, len(targets))
        gradient = ((outputs - targets) / len(features)).unsqueeze(1)
        found = []
        for layer in reversed(range(len(inputs))):
            # This way round the product's rows have the layer's width, which BLAS likes better.
            by_weight = torch.bmm(inputs[layer], gradient.mT).mT
            found += [gradient.sum(-1), by_weight]
            if layer:
                gradient = backwards[layer - 1](_product(self._weights[layer].mT, gradient))
        return found[::-1]

    def _forward(self, features: Tensor, n: int) -> tuple[Tensor, list[Tensor], list[Backward]]:
        """The first n agents' outputs, each layer's input, and each activation's `Backward`."""
        hidden = features.movedim(0, -1).expand(n, -1, -1)
        inputs, backwards = [], []
        for layer, (weight, bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            if layer:
                hidden, backward = _activate(self._activations[layer - 1], hidden)
                backwards.append(backward)
            inputs.append(hidden)
            hidden = torch.baddbmm(bias[:n], weight[:n], hidden)
        return hidden.reshape(n, len(features)), inputs, backwards


def _activate(activation: nn.Module, hidden: Tensor) -> tuple[Tensor, Backward]:
    if type(activation) is nn.ReLU:
        hidden.relu_()
        return hidden, lambda gradient: _RELU_BACKWARD(gradient, hidden, 0, grad_input=gradient)
    hidden.requires_grad_()
    result = activation(hidden.clone() if getattr(activation, "inplace", False) else hidden)
    return result.detach(), lambda gradient: torch.autograd.grad(result, hidden, gradient)[0]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`bmm`, which is slow at an outer product."""
    return left * right if left.shape[-1] == 1 else torch.bmm(left, right)


def is_plain(module: Any) -> bool:
    """Whether it is linear layers with an activation between each two, and nothing else."""
    if type(module) is not nn.Sequential or len(module) % 2 == 0:
        return False
    layers, activations = list(module)[::2], list(module)[1::2]
    if any(type(layer) is not nn.Linear for layer in layers):
        return False
    trained = [id(each) for each in module.parameters() if each.requires_grad]
    return (
        all(type(activation) in _ELEMENTWISE for activation in activations)
        and trained == [id(each) for layer in layers for each in (layer.weight, layer.bias)]
        and not list(module.buffers())
        and not any(map(_has_hooks, module.modules()))
    )


def _has_hooks(part: nn.Module) -> bool:
    return any(hooks for name, hooks in vars(part).items() if name.endswith("_hooks"))
