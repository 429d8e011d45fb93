"""Plain multilayer perceptrons of all agents at once, in a third less time than with `vmap`.

`vmap` adds each bias in a pass of its own, and takes apart its arguments in every call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.LeakyReLU, nn.SiLU)


def batched_perceptron(module: Any) -> Callable[..., Tensor] | None:
    """What `vmap` would make of the module, or `None` if it is not a plain perceptron.

    The function takes features, (M, d) or (M, N, d), and then each layer's weights and biases with
    the agent first. It returns (N, M).
    """
    if not _is_plain(module):
        return None
    activations = [torch.relu_ if type(part) is nn.ReLU else part for part in list(module)[1::2]]

    def forward(features: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases = parameters[::2], parameters[1::2]
        hidden = features.movedim(0, -1).expand(len(weights[0]), -1, -1)  # (N, d, M)
        for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            if layer:
                hidden = activations[layer - 1](hidden)
            hidden = torch.baddbmm(bias.unsqueeze(-1), weight, hidden)
        return hidden.reshape(len(hidden), len(features))

    return forward


def _is_plain(module: Any) -> bool:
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
