"""TD learning with a neural network for each agent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.errors import DivergenceError
from marlpe.critics.base.advantages import gae
from marlpe.critics.base.critic import Critic
from marlpe.critics.kernels.step import BLOW_UP
from marlpe.critics.learners.neural import buffer as rollouts
from marlpe.critics.learners.neural.normaliser import Normaliser
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.schedules import Schedule, check_step_size, step_sizes

if TYPE_CHECKING:
    from marlpe.critics.learners.neural.ensemble import Arrays, Ensemble

_LARGEST_FEATURE = 1e15  # float32 can still square it


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NeuralTD(Critic):
    """TD learning with a torch module for each agent. Needs the extra `torch`.

        V_i      = centre + scale module(theta_i, phi)
        theta_i <- an optimizer's step on (V_i - its own lambda-return)^2     every minibatch
        theta   <- W theta                                                    every K steps

    Samples are held until a rollout is complete, and then learned from `epochs` times. All agents
    start from the same parameters. What Adam divides its steps by is mixed with them. The centre
    and scale come from averaging three numbers, after rollouts 1, 2, 4, 8 and so on.

    Attributes:
        module: a module from (M, d) to (M,) or (M, 1), which is copied, or a function of d that
            makes one. The critic computes on its device. By default two layers of 64 ReLUs.
        optimizer: a function of the parameters, such as `partial(torch.optim.Adam, lr=1e-3)`.
        step_size: a number, or a function of the time step at which a rollout starts. By default
            your optimizer's own; for ours, which is AdamW, it falls slowly from 0.003.
        lam: the lambda of the returns. 0 is one-step TD, and 1 is Monte Carlo.
        rollout: the time steps to gather. By default enough for 512 samples, and at least 25.
        epochs: the passes over each rollout.
        batch_size: the samples in a minibatch. By default an eighth of a rollout.
        local_steps: K, in optimizer steps. With `None` agents mix parameters only in `agree`.
        seed: decides the first parameters, the minibatches, and dropout on the CPU.
    """

    module: Any = None
    optimizer: Callable[..., Any] | None = None
    step_size: float | Schedule | None = None
    lam: float = 0.8
    rollout: int | None = None
    epochs: int = 1
    batch_size: int | None = None
    local_steps: int | None = 4
    seed: int = 0
    _state: "Arrays" = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_step_size("step_size", self.step_size)
        checks.number("lam", self.lam, 0, 1)
        checks.integer("epochs", self.epochs)
        checks.integer("seed", self.seed, 0)
        for name in ("rollout", "batch_size", "local_steps"):
            if (value := getattr(self, name)) is not None:
                checks.integer(name, value)
        for name in ("module", "optimizer"):
            if not ((value := getattr(self, name)) is None or callable(value)):
                raise ValueError(f"{name} must be a function that makes one, got {value!r:.80}")
        n, (copies, viewers, d) = len(self._adapter.agents), self._adapter.trace_shape
        shapes = (viewers, d), (n,), (viewers, d), (viewers,), (viewers,)
        for name, shape in zip(rollouts.HELD, shapes, strict=True):
            held = self._zeros(self.rollout_length, copies, *shape)
            self._state[name] = held.astype(bool) if name in ("terminated", "truncated") else held
        self._state.update({name: array.copy() for name, array in self._ensemble.start.items()})
        self._state.update(Normaliser.unset(n)._asdict())
        self._state.update(time=np.array(0), steps=np.array(0), largest_reward=np.zeros(()))

    def _learn(self, samples: Samples) -> None:
        self._check(samples)
        samples, state = rollouts.with_flags(samples), dict(self._state)
        held = samples._replace(**{name: state[name] for name in rollouts.HELD})
        done, n_held = divmod(int(state["time"]), self.rollout_length)
        if due := list(rollouts.completed(held, n_held, samples)):
            self._ensemble.load(state)
            with self._undone_on_error():
                for number, rollout in enumerate(due, start=done + 1):
                    self._normalise(state, rollout, number)
                    self._fit(state, rollout, number)
                self._require_bounded(state, self._values(state, rollout.features[-8:]), number)
                state |= self._ensemble.arrays()
        rollouts.hold_rest(held, n_held, samples)
        self._state.update(state, time=np.array(state["time"] + len(samples.rewards)))

    def _check(self, samples: Samples) -> None:
        if samples.ratios.size:
            raise ValueError(
                "NeuralTD learns the value of the policy that acted, and takes no ratios: leave "
                "them out, or use ConsensusLSTD or ConsensusTDC"
            )
        self._adapter.require_finite(samples)
        for name in ("features", "next_features"):
            _require_moderate(name, getattr(samples, name))

    def _normalise(self, state: "Arrays", rollout: Samples, number: int) -> None:
        largest = np.abs(rollout.rewards).max(initial=float(state["largest_reward"]))
        state["largest_reward"] = np.array(largest)
        old = Normaliser(*(state[name] for name in Normaliser._fields))
        new = old.after(rollout, number, float(self.gamma), self.view, self._channel)
        state.update(new._asdict())
        start = self._ensemble.start
        if (new.scale > old.scale).any():  # the larger unit would magnify all that was learned
            self._ensemble.load(start)
        elif (new.scale < old.scale).any():  # past gradients were in other units
            self._ensemble.load({k: start[k] for k in start if k.startswith("optimizer.")})

    def _fit(self, state: "Arrays", rollout: Samples, number: int) -> None:
        values, next_values = rollouts.both_values(rollout, partial(self._values, state))
        self._require_bounded(state, values, number)
        ends = rollout.terminated, rollout.truncated, float(self.gamma), float(self.lam)
        returns = values + gae(rollout.rewards + state["shift"], values, next_values, *ends)

        ensemble, (centre, scale) = self._ensemble, _units(state)
        rng, steps = np.random.default_rng([self.seed, number]), int(state["steps"])
        step_size = self._step_size((number - 1) * self.rollout_length, steps)
        with ensemble.learning(int(rng.integers(2**63))):
            features = ensemble.tensor(rollout.features.reshape(-1, *self._adapter.state_shape))
            targets = ensemble.tensor(((returns - centre) / scale).reshape(len(features), -1))
            n_batches = math.ceil(len(features) / self.batch_size) if self.batch_size else 8
            for _ in range(self.epochs):
                order = rng.permutation(len(features))
                for batch in np.array_split(order, min(n_batches, len(order))):
                    ensemble.step(features[batch], targets[batch], step_size)
                    steps += 1
                    if self.local_steps and steps % self.local_steps == 0:
                        ensemble.hear(self._channel.mix(ensemble.message()))
        state["steps"] = np.array(steps)

    def _values(self, state: "Arrays", features: Floats) -> Floats:
        """(M, N), by the parameters that are in the workspace."""
        ensemble, (centre, scale) = self._ensemble, _units(state)
        inputs = ensemble.tensor(features.reshape(-1, *self._adapter.state_shape))
        return centre + scale * ensemble.outputs(inputs)

    def _step_size(self, time: int, steps: int) -> float | None:
        if callable(self.step_size):
            return float(step_sizes("step_size", self.step_size, time, 1)[0])
        if self.step_size is None and self.optimizer is None:
            return 0.003 / math.sqrt(1 + steps / 300)
        return self.step_size

    def _require_bounded(self, state: "Arrays", values: Floats, number: int) -> None:
        time = number * self.rollout_length
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else time
        allowed = state["largest_reward"] * horizon + _units(state)[1].max()
        if not np.abs(values).max() < BLOW_UP * allowed:
            raise DivergenceError(
                f"NeuralTD blew up by time step {time}: its values grew {BLOW_UP:g} times past any "
                "that the rewards allow. To cure it, lower step_size, or standardise the features"
            )

    def _agree(self, tol: float) -> None:
        ensemble = self._ensemble
        ensemble.load(self._state)
        ensemble.hear(self._channel.average(ensemble.message(), tol))
        self._state.update(ensemble.arrays())

    def _value(self, features: Floats) -> Floats:
        _require_moderate("features", features)
        self._ensemble.load(self._state)
        lead = features.shape[: -len(self._adapter.state_shape)]
        return self._values(self._state, features).reshape(*lead, len(self._adapter.agents))

    def _arrays(self) -> "Arrays":
        return self._state

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {
            "rollout": self.rollout_length,
            "checksum of frozen parameters": self._ensemble.frozen,
        }

    @cached_property
    def rollout_length(self) -> int:
        """`rollout`, or its default."""
        return int(self.rollout or max(25, 512 // (self.n_copies or 1)))

    @cached_property
    def _ensemble(self) -> "Ensemble":
        try:
            from marlpe.critics.learners.neural.ensemble import Ensemble
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError(
                "NeuralTD needs torch: install it, or marlpe with the extra [torch]", name="torch"
            ) from None
        shape, n_agents = self._adapter.state_shape, len(self._adapter.agents)
        return Ensemble(self.module, self.optimizer, shape, n_agents, int(self.seed))


def _units(state: "Arrays") -> tuple[Floats, Floats]:
    """Each agent's centre and scale."""
    return state["centre"], np.where(state["scale"] > 0, state["scale"], 1.0)


def _require_moderate(name: str, features: Floats) -> None:
    if (size := max(features.max(initial=0), -features.min(initial=0))) > _LARGEST_FEATURE:
        raise ValueError(
            f"{name} holds a number of size {size:g}, and NeuralTD takes up to "
            f"{_LARGEST_FEATURE:g}: standardise them"
        )
