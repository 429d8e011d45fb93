"""N copies of a torch module and its optimizer, run as one batched computation."""

import copy
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import vmap

from marlpe._core.arrays import Floats, Integers
from marlpe.critics.learners.neural.perceptron import Perceptron, is_plain
from marlpe.critics.learners.neural.rounds import MessageParts

Arrays = dict[str, NDArray[Any]]

_WIDTH = 64
_CLIP_EPSILON = 1e-6  # as in torch's `clip_grad_norm_`
_MOST_OUTPUTS = 2**12  # at a time, so that hidden layers stay in the processor's cache
# What torch's optimizers divide a step by. Agents that each kept their own would weigh their
# rewards unequally: those with small errors would outvote those with large ones.
_DIVISORS = ("exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "acc_delta", "sum")
_UNFIT = (torch.optim.Adafactor, torch.optim.LBFGS, torch.optim.Rprop)


def default_module(n_features: int) -> nn.Module:
    """Two hidden layers of 64 ReLUs, whose output starts at zero."""
    last = nn.Linear(_WIDTH, 1)
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    hidden = nn.Linear(n_features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
    return nn.Sequential(*hidden, last)


def default_optimizer(parameters: list[Tensor]) -> torch.optim.Optimizer:
    """AdamW, with divisors that change so slowly that gossip keeps them alike."""
    return torch.optim.AdamW(parameters, betas=(0.9, 0.9999), weight_decay=0.1, fused=True)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for the CPU, and afterwards give the caller's state back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Ensemble:
    """The agents' modules, on the module's device. All their parameters are one flat tensor.

    Attributes:
        start: what `arrays` gave before any step.
        message_parts: what one agent's `message` is made of.
        frozen: a checksum of the parameters that are not trained, and so not saved, if any.
    """

    @torch.inference_mode(False)  # the first use may be a read inside the caller's such block
    def __init__(
        self,
        module: Any,
        optimizer: Any,
        max_grad_norm: float | None,
        state_shape: tuple[int, ...],
        n_agents: int,
        seed: int,
    ) -> None:
        with _seeded(seed):
            self._module = _build(default_module if module is None else module, state_shape[-1])
        self._n_agents = n_agents
        self._max_grad_norm = max_grad_norm
        self._remembered: tuple[list[NDArray[Any]], Floats] | None = None
        self.frozen = _checksum_of_frozen(self._module)
        # Parts that were set to eval in a module that trains, such as a frozen batch norm, stay so.
        self._always_in_eval = [
            part for part in self._module.modules() if self._module.training and not part.training
        ]

        trained = _trained_parameters(self._module)
        self._flat = nn.Parameter(nn.utils.parameters_to_vector(trained).repeat(n_agents))
        self._flat.grad = torch.zeros_like(self._flat)
        self._gradient_rows = self._flat.grad.view(n_agents, -1)
        self._parameters = [each.requires_grad_() for each in _views(self._flat, trained, n_agents)]
        self._gradients = _views(self._flat.grad, trained, n_agents)

        buffers = dict(self._module.named_buffers())
        stacked = {f"buffer.{k}": torch.stack([each] * n_agents) for k, each in buffers.items()}
        self._inputs = *self._parameters, *stacked.values()
        self._slots = _slots(self._module, [*trained, *buffers.values()])
        features_agent_axis = 1 if len(state_shape) > 1 else None
        agent_axes = features_agent_axis, *[0] * len(self._inputs)
        self._batched = vmap(self._one_agent, in_dims=agent_axes, randomness="different")
        self._perceptron = None
        if is_plain(self._module):
            self._perceptron = Perceptron(self._module, self._parameters)

        # All that steps change, and the names of those tensors that agents mix.
        self._tensors = {"parameters": self._flat.detach().view(n_agents, -1)} | stacked
        self._mixed = [name for name, each in self._tensors.items() if each.is_floating_point()]
        self._try_module(state_shape)
        n_parameters, *buffered = (self._tensors[name][0].numel() for name in self._mixed)
        self._start_optimizer(optimizer or default_optimizer)
        self.start = self.arrays()
        n_divisors = sum(name.startswith("optimizer.") for name in self._mixed)
        self.message_parts = MessageParts(n_parameters, sum(buffered), n_divisors)

    def arrays(self) -> Arrays:
        """A copy of all that steps change."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._tensors.items()}

    def load(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Take on those of `arrays` that are ours."""
        for name in self._tensors.keys() & arrays.keys():
            self._tensors[name].copy_(torch.from_numpy(arrays[name]))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, dtype=self._flat.dtype, device=self._flat.device)

    def outputs(self, features: Tensor) -> Floats:
        """Every agent's output, (M, N), for features (M, d), or (M, N, d) in the own view."""
        if not len(features):
            return np.zeros((0, self._n_agents))
        self._module.eval()
        with torch.no_grad():
            parts = features.split(max(_MOST_OUTPUTS // self._n_agents, 1))
            return torch.cat([self._forward(part).T for part in parts]).cpu().double().numpy()

    def remembered_outputs(self, features: NDArray[Any]) -> Floats:
        """As `outputs`, but not found again if nothing has changed since the last such call.

        It keeps `features`, so they must not be changed afterwards.
        """
        # NumPy compares in a fifth of torch's time.
        given = [features, *(each.detach().cpu().numpy().copy() for each in self._inputs)]
        if self._remembered is None or not all(map(np.array_equal, given, self._remembered[0])):
            self._remembered = given, self.outputs(self.tensor(features))
        return self._remembered[1]

    @contextmanager
    def learning(self, seed: int) -> Iterator[None]:
        """The block in which to take steps. The caller's own may have turned gradients off."""
        self._module.train()
        for part in self._always_in_eval:
            part.eval()
        with _seeded(seed), torch.inference_mode(False), torch.enable_grad():
            yield

    def step(
        self, features: Tensor, targets: Tensor, batch: Integers, step_size: float | None
    ) -> None:
        """Let each agent take one step on its own squared error, in the rows that `batch` names.

        `targets` is (M, N).
        """
        rows = torch.as_tensor(batch, device=features.device)
        features, targets = features.index_select(0, rows), targets.index_select(0, rows)
        found = self._find_gradients(features, targets.T)
        for gradient, each in zip(self._gradients, found, strict=True):
            gradient.copy_(each)
        if self._max_grad_norm is not None:
            norms = torch.linalg.vector_norm(self._gradient_rows, dim=1, keepdim=True)
            self._gradient_rows *= (self._max_grad_norm / (norms + _CLIP_EPSILON)).clamp(max=1)
        if step_size is not None:
            self._optimizer.param_groups[0]["lr"] = step_size
        self._optimizer.step()

    def message(self) -> Floats:
        """What each agent tells its neighbours, (N, k)."""
        rows = [
            self._tensors[name].reshape(self._n_agents, -1).cpu().numpy() for name in self._mixed
        ]
        return np.concatenate(rows, axis=1, dtype=float)

    def hear(self, message: Floats) -> None:
        """Take on a mixture of messages."""
        tensors = [self._tensors[name] for name in self._mixed]
        parts = torch.from_numpy(message).split([tensor[0].numel() for tensor in tensors], dim=1)
        for name, tensor, part in zip(self._mixed, tensors, parts, strict=True):
            tensor.copy_(part.reshape(tensor.shape))
            if name.startswith("optimizer."):
                tensor.abs_()  # negative weights, or rounding in `agree`, may leave one below zero

    def _forward(self, features: Tensor) -> Tensor:
        if self._perceptron is not None:
            return self._perceptron(features)
        return self._batched(features, *self._inputs)

    def _find_gradients(self, features: Tensor, targets: Tensor) -> Sequence[Tensor]:
        if self._perceptron is not None:
            return self._perceptron.gradients(features, targets)
        outputs = self._forward(features)
        errors = (outputs.detach() - targets) / len(features)
        return torch.autograd.grad(outputs, self._parameters, errors, materialize_grads=True)

    def _one_agent(self, features: Tensor, *tensors: Tensor) -> Tensor:
        # This is functional_call without its search, which takes longer than a small module.
        # The module is our own copy, so nothing needs to be put back.
        for holder, name, place in self._slots:
            holder[name] = tensors[place]
        return self._module(features).reshape(len(features))

    def _try_module(self, state_shape: tuple[int, ...]) -> None:
        try:
            before = self.arrays()
            features = self.tensor(np.zeros((3, *state_shape)))
            self.outputs(features)
            with self.learning(seed=0):
                self._forward(features)
            self.load(before)
        except (RuntimeError, TypeError, AttributeError) as error:
            raise ValueError(
                f"module must map features (M, {state_shape[-1]}) to one tensor of values, (M,) or "
                f"(M, 1), in a way that torch.func.vmap can batch: {error}"
            ) from error

    def _start_optimizer(self, make: Any) -> None:
        self._optimizer = optimizer = make([self._flat])
        if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, _UNFIT):
            raise ValueError(
                "optimizer must return a torch optimizer whose step for each number is in "
                f"proportion to its own gradient, such as SGD or Adam, got {optimizer!r:.40}"
            )
        # Optimizers make their state at the first step, and a checkpoint needs it from the start.
        initial = self._flat.detach().clone()
        optimizer.step()
        self._flat.detach().copy_(initial)
        for name, value in optimizer.state[self._flat].items():
            if not isinstance(value, Tensor):
                raise ValueError(
                    f"optimizer keeps {name!r} outside a tensor, so it cannot be saved"
                )
            if name == "step":
                value.zero_()
            if value.shape == initial.shape:
                value = value.view(self._n_agents, -1)
            self._tensors[f"optimizer.{name}"] = value
            if name in _DIVISORS:
                self._mixed.append(f"optimizer.{name}")


def _build(module: Any, n_features: int) -> nn.Module:
    try:
        made = module if isinstance(module, nn.Module) else module(n_features)
    except TypeError as error:
        raise ValueError(
            f"module must be a module, or a function of n_features: {error}"
        ) from error
    if not isinstance(made, nn.Module):
        raise ValueError(f"module must return a torch.nn.Module, got {made!r:.80}")
    return copy.deepcopy(made)


def _trained_parameters(module: nn.Module) -> list[Tensor]:
    trained: list[Tensor] = [each for each in module.parameters() if each.requires_grad]
    kinds = {(each.dtype, each.device) for each in trained}
    if len(kinds) != 1 or trained[0].dtype not in (torch.float32, torch.float64):
        raise ValueError(
            "module must have parameters to train, on one device, all float32 or all float64; "
            f"got {kinds or 'none'}"
        )
    return trained


def _checksum_of_frozen(module: nn.Module) -> int | None:
    frozen = [each.cpu().double().numpy() for each in module.parameters() if not each.requires_grad]
    return zlib.crc32(b"".join(each.tobytes() for each in frozen)) if frozen else None


def _views(flat: Tensor, parameters: list[Tensor], n: int) -> list[Tensor]:
    """Views of `flat` in the shapes of the parameters, with the agent first."""
    parts = flat.detach().view(n, -1).split([each.numel() for each in parameters], dim=1)
    return [part.view(n, *each.shape) for part, each in zip(parts, parameters, strict=True)]


def _slots(module: nn.Module, tensors: list[Tensor]) -> list[tuple[dict[str, Any], str, int]]:
    """Every place where the module holds one of `tensors`, and which. Tied ones have several."""
    places = {id(tensor): place for place, tensor in enumerate(tensors)}
    return [
        (holder, name, places[id(tensor)])
        for part in module.modules()
        for holder in (part._parameters, part._buffers)
        for name, tensor in holder.items()
        if id(tensor) in places
    ]
