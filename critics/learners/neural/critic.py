"""TD learning with a neural network for each agent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats, limited_zeros
from marlpe._core.errors import DivergenceError
from marlpe.critics.base.advantages import gae
from marlpe.critics.base.critic import Critic
from marlpe.critics.base.td_errors import Found
from marlpe.critics.base.transaction import Save
from marlpe.critics.graphs.guarantees import is_exposed
from marlpe.critics.kernels.divergence import BLOW_UP
from marlpe.critics.learners.neural.buffer import FIELDS, RolloutBuffer, both_values, with_flags
from marlpe.critics.learners.neural.normaliser import Normaliser
from marlpe.critics.learners.neural.rounds import exchange, message_form
from marlpe.critics.messaging.agreement import average
from marlpe.critics.messaging.messages import MessageForm
from marlpe.critics.rules.samples import Samples
from marlpe.critics.rules.schedules import Schedule, check_step_size, step_sizes

if TYPE_CHECKING:
    from torch import Tensor

    from marlpe.critics.learners.neural.ensemble import Ensemble

_LARGEST_FEATURE = 1e15  # float32 can still square it
_WELL_TRAINED = 256  # optimizer steps
_MOST_HANDOVER_STEPS = 512
_HANDOVER_BATCH = 64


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
        max_grad_norm: before each step, scale each agent's gradient down to at most this length.
            It is that of half the mean squared error, in normalised values.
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
    max_grad_norm: float | None = None
    seed: int = 0
    _learns_from_float32 = True
    _runs_torch = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._placement.require_one_process("NeuralTD")
        check_step_size("step_size", self.step_size)
        checks.number("lam", self.lam, 0, 1)
        checks.integer("epochs", self.epochs)
        checks.integer("seed", self.seed, 0)
        for name in ("rollout", "batch_size", "local_steps"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name))
        if self.max_grad_norm is not None:
            checks.positive("max_grad_norm", self.max_grad_norm)
        for name, maker in {"module": self.module, "optimizer": self.optimizer}.items():
            if not (maker is None or callable(maker)):
                raise ValueError(f"{name} must be a function that makes one, got {maker!r:.80}")
        if self.local_steps is not None:
            self._require_no_masks()

        n_copies, n_viewers, d = self._adapter.trace_shape
        grid = self.rollout_length, n_copies
        self._state.update(
            features=limited_zeros((*grid, n_viewers, d)),
            rewards=limited_zeros((*grid, self._n_rows)),
            next_features=limited_zeros((*grid, n_viewers, d)),
            terminated=np.zeros((*grid, n_viewers), bool),
            truncated=np.zeros((*grid, n_viewers), bool),
            **{name: array.copy() for name, array in self._ensemble.start.items()},
            **Normaliser.unset(self._n_rows)._asdict(),
            time=np.array(0),
            steps=np.array(0),  # of the optimizer
            largest_reward=np.zeros(()),
        )

    @cached_property
    def rollout_length(self) -> int:
        """`rollout`, or its default."""
        return int(self.rollout or max(25, 512 // (self.n_copies or 1)))

    def _learn(self, samples: Samples, save: Save) -> Found:
        self._check(samples)
        samples = with_flags(samples)
        state = self._state
        buffer = RolloutBuffer(state, int(state["time"]))
        squares = np.zeros(self._n_rows)
        if rollouts := list(buffer.completed_by(samples)):
            for name in state.keys() - FIELDS:
                save(state[name])
            self._ensemble.load(state)
            n_earlier = buffer.n_held  # time steps that came with earlier calls
            for number, rollout in enumerate(rollouts, start=buffer.n_completed + 1):
                values = both_values(rollout, self._rollout_values)
                latest = rollout.steps(n_earlier, self.rollout_length)
                squares += self._squared_errors(latest, *(each[n_earlier:] for each in values))
                n_earlier = 0
                if self._normalise(rollout, number):
                    values = both_values(rollout, self._rollout_values)
                self._fit(rollout, self._lambda_returns(rollout, *values, number), number)
            self._require_bounded(self._values(rollout.features[-8:, :8]), number)
            self._store(self._ensemble.arrays())
        rest = buffer.hold_rest(samples, save)
        save(state["time"])
        state["time"] += len(samples.rewards)
        return squares, rest

    def _check(self, samples: Samples) -> None:
        if samples.ratios.size:
            raise ValueError(
                "NeuralTD learns the value of the policy that acted, and takes no ratios: leave "
                "them out, or use ConsensusLSTD or ConsensusTDC"
            )
        self._adapter.require_finite(samples)
        _require_moderate(features=samples.features, next_features=samples.next_features)

    def _normalise(self, rollout: Samples, number: int) -> bool:
        """Take the rollout into the normaliser, and say whether values may have changed."""
        state = self._state
        state["largest_reward"][...] = max(state["largest_reward"], np.abs(rollout.rewards).max())
        old = self._normaliser()
        new = old.after(rollout, number, float(self.gamma), self.view, self._channel)
        if number == 1 or np.array_equal(new.scale, old.scale):
            self._store(new._asdict())
            return number == 1
        if state["steps"] >= _WELL_TRAINED and old.can_follow(new):
            # The modules have done so by now, and know of states that this rollout lacks.
            self._store(new._replace(centre=old.centre, scale=old.unit)._asdict())
            return False
        old_values = self._values(rollout.features) if old.resolves(new) else None
        self._store(new._asdict())
        self._ensemble.load(self._ensemble.start)
        if old_values is not None:
            self._hand_over(old_values, rollout, number)
        return True

    def _hand_over(self, values: Floats, rollout: Samples, number: int) -> None:
        """Teach each agent's fresh module the values of its old one, in the new units.

        Scaling the last layer would keep them too, but leave a module that learns poorly.
        """
        ensemble = self._ensemble
        centre, scale = self._units()
        rng = np.random.default_rng([self.seed, number, 1])
        time = (number - 1) * self.rollout_length
        with ensemble.learning(int(rng.integers(2**63))):
            features = self._inputs(rollout.features)
            targets = ensemble.tensor((values - centre) / scale)
            for steps in range(min(int(self._state["steps"]), _MOST_HANDOVER_STEPS)):
                batch = rng.integers(len(features), size=_HANDOVER_BATCH)
                ensemble.step(features, targets, batch, self._step_size(time, steps))

    def _fit(self, rollout: Samples, returns: Floats, number: int) -> None:
        """Take the optimizer's steps on one rollout, with a round after every K of them."""
        ensemble, state = self._ensemble, self._state
        centre, scale = self._units()
        scaled_returns = (returns - centre) / scale
        rng = np.random.default_rng([self.seed, number])
        step_size = self._step_size((number - 1) * self.rollout_length, int(state["steps"]))
        with ensemble.learning(int(rng.integers(2**63))):
            features = self._inputs(rollout.features)
            targets = ensemble.tensor(scaled_returns.reshape(len(features), -1))
            n_batches = math.ceil(len(features) / self.batch_size) if self.batch_size else 8
            for _ in range(self.epochs):
                order = rng.permutation(len(features))
                for batch in np.array_split(order, min(n_batches, len(order))):
                    ensemble.step(features, targets, batch, step_size)
                    state["steps"] += 1
                    if self.local_steps and state["steps"] % self.local_steps == 0:
                        message = ensemble.message()
                        ensemble.hear(exchange(self._channel, ensemble.message_parts, message))

    def _lambda_returns(
        self, rollout: Samples, values: Floats, next_values: Floats, number: int
    ) -> Floats:
        self._require_bounded(values, number)
        rewards = rollout.rewards + self._state["shift"]
        flags = rollout.terminated, rollout.truncated
        return values + gae(
            rewards, values, next_values, *flags, float(self.gamma), float(self.lam)
        )

    def _values(self, features: Floats) -> Floats:
        """(M, N), by the parameters that the ensemble holds now."""
        centre, scale = self._units()
        return centre + scale * self._ensemble.outputs(self._inputs(features))

    def _rollout_values(self, features: Floats) -> Floats:
        """As `_values`. In a training loop, `update` needs those that `advantages` has found."""
        centre, scale = self._units()
        rows = features.reshape(-1, *self._adapter.state_shape)
        return centre + scale * self._ensemble.remembered_outputs(rows)

    def _inputs(self, features: Floats) -> "Tensor":
        return self._ensemble.tensor(features.reshape(-1, *self._adapter.state_shape))

    def _normaliser(self) -> Normaliser:
        return Normaliser._make(self._state[name] for name in Normaliser._fields)

    def _units(self) -> tuple[Floats, Floats]:
        """Each agent's centre and scale."""
        normaliser = self._normaliser()
        return normaliser.centre, normaliser.unit

    def _store(self, arrays: dict[str, Any]) -> None:
        for name, array in arrays.items():
            self._state[name][...] = array

    def _step_size(self, time: int, steps: int) -> float | None:
        if callable(self.step_size):
            return float(step_sizes("step_size", self.step_size, time, 1)[0])
        if self.step_size is None and self.optimizer is None:
            return 0.003 / math.sqrt(1 + steps / 300)
        return self.step_size

    def _require_bounded(self, values: Floats, number: int) -> None:
        time = number * self.rollout_length
        horizon = 1 / (1 - self.gamma) if self.gamma < 1 else time
        _, scale = self._units()
        allowed = self._state["largest_reward"] * horizon + scale.max()
        remedy = "lower step_size, or standardise the features"
        if is_exposed(self._topology):  # lies can take values anywhere, until they overflow
            allowed, remedy = np.inf, "make the network robust"
        if not np.abs(values[..., ~self.faulty]).max(initial=0) < BLOW_UP * allowed:
            raise DivergenceError(
                f"NeuralTD blew up by time step {time}: its values grew {BLOW_UP:g} times past any "
                f"that the rewards allow. To cure it, {remedy}"
            )

    def _agree(self, tol: float, minimize: str) -> None:
        ensemble = self._ensemble
        ensemble.load(self._state)
        ensemble.hear(average(self._channel, ensemble.message(), tol, minimize))
        self._store(ensemble.arrays())

    def _value(self, features: Floats) -> Floats:
        _require_moderate(features=features)
        self._ensemble.load(self._state)
        lead = features.shape[: -len(self._adapter.state_shape)]
        return self._values(features).reshape(*lead, self._n_rows)

    def _both_values(self, samples: Samples) -> tuple[Floats, Floats]:
        _require_moderate(features=samples.features, next_features=samples.next_features)
        self._ensemble.load(self._state)
        return both_values(samples, self._rollout_values)

    def _arrays(self) -> dict[str, Any]:
        return self._state

    def _message_form(self) -> MessageForm:
        return message_form(self._ensemble.message_parts, self._topology.conditions)

    def _identity(self) -> dict[str, Any]:
        return super()._identity() | {
            "rollout": self.rollout_length,
            "checksum of frozen parameters": self._ensemble.frozen,
        }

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
        shape = self._adapter.state_shape
        return Ensemble(
            self.module, self.optimizer, self.max_grad_norm, shape, self._n_rows, int(self.seed)
        )


def _require_moderate(**arguments: Floats) -> None:
    for name, features in arguments.items():
        size = max(features.max(initial=0), -features.min(initial=0))
        if size > _LARGEST_FEATURE:
            raise ValueError(
                f"{name} holds a number of size {size:g}, and NeuralTD takes up to "
                f"{_LARGEST_FEATURE:g}: standardise them"
            )
