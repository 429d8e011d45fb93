"""One critic's curve in one trial."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from marlpe import metrics
from marlpe._core.arrays import Floats
from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics import ConsensusLSTD, Critic
from marlpe.critics.base.online import errors_while_learning
from marlpe.studies.trials.truth import Truth

_EXACT: dict[str, Callable[[Any, Truth], Any]] = {
    "relative_error": lambda c, truth: metrics.relative_error(c.weights, truth.target(c)),
    "objective_error": lambda c, truth: metrics.objective_error(c.weights, truth.target(c)),
    "mean_squared_error": lambda c, truth: metrics.mean_squared_error(c.weights, truth.target(c)),
    "value_error": lambda c, truth: metrics.value_error(c.value(truth.features), truth.solution),
    "projected_bellman_error": lambda c, truth: metrics.projected_bellman_error(
        c.weights, truth.features, truth.differential if c.average_reward else truth.solution
    ),
}
METRICS = (*_EXACT, "msbe", "consensus_error")
TRAFFIC = ("rounds", "messages", "floats")
_BLIND_TO_OFFSET = ("projected_bellman_error", "consensus_error")


class CurveRecorder:
    """Feeds a critic, and notes its traffic and errors at each point.

    Args:
        build: makes the critic.
        agree: measure a copy after `agree()`, as if the run had stopped there. By default this is
            done for critics that otherwise never talk. The traffic has that one agreement, or all
            so far if `msbe` is measured, which uses them all.

    Attributes:
        rows: for each point the traffic, whether the critic has diverged, and the metrics.
    """

    def __init__(
        self, build: Callable[[], Critic], agree: bool | None, names: list[str], truth: Truth | str
    ) -> None:
        self._critic = critic = build()
        if agree is None:
            agree = isinstance(critic, ConsensusLSTD) or getattr(critic, "local_steps", 0) is None
        if isinstance(critic, ConsensusLSTD) and not agree:
            raise ValueError("LSTD has weights only once it has agreed: leave agree out")
        self.agrees, self._read = agree, build() if agree else critic
        self.is_linear = hasattr(type(critic), "weights")
        self._names, self._truth = names, truth
        for name in names:
            self._require_defined(name)
        self._samples, self._bellman_total, self._has_diverged = 0, 0.0, False
        self._earlier_agreements = np.zeros(len(TRAFFIC), int)
        self.rows: list[list[float]] = []

    def feed(self, batch: Transitions) -> None:
        if self._has_diverged or not len(batch):
            return
        try:
            if "msbe" in self._names:
                values, next_values = self._predict_then_learn(batch)
                gamma, ended = self._critic.gamma, batch.terminated
                errors = metrics.running_msbe(
                    values, batch.rewards, next_values, gamma=gamma, terminated=ended
                )
                self._bellman_total += errors[-1] * len(batch)
            else:
                self._critic.update(batch)
        except DivergenceError:
            self._has_diverged = True
        self._samples += len(batch)

    def measure(self) -> None:
        if self.agrees and self._samples and not self._has_diverged:
            self._has_diverged = True
            with suppress(DivergenceError):
                self._read.load_state_dict(self._critic.state_dict())
                self._read.agree()
                self._has_diverged = False
        errors = [np.inf if self._has_diverged else self._error(name) for name in self._names]
        traffic = _traffic(self._read)
        if self.agrees and "msbe" in self._names:
            if self._has_diverged:
                traffic = _traffic(self._critic)
            agreement = np.subtract(traffic, _traffic(self._critic))
            traffic = (self._earlier_agreements + traffic).tolist()
            self._earlier_agreements += agreement
        self.rows.append([*traffic, self._has_diverged, *errors])

    def _error(self, name: str) -> Any:
        critic: Any = self._read
        if name == "msbe":
            return self._bellman_total / self._samples if self._samples else np.nan
        if name == "consensus_error":
            return metrics.consensus_error(critic.weights)
        assert isinstance(self._truth, Truth)
        return _EXACT[name](critic, self._truth)

    def _predict_then_learn(self, batch: Transitions) -> Floats:
        """Each sample's v and v', (2, T, N), from just before it is learned; or v - gamma v' and 0.

        A study's batches have no ratios, and their agents are in the network's order.
        """
        critic = self._critic
        features, rewards, next_features = batch.features, batch.rewards, batch.next_features
        if self.agrees:  # its agents act on what they last agreed
            critic.update(batch)
            return np.array([self._read.value(features), self._read.value(next_features)])
        values = np.zeros((2, *rewards.shape))
        values[0] = rewards - errors_while_learning(critic, batch)
        return values

    def _require_defined(self, name: str) -> None:
        if name in _EXACT and isinstance(self._truth, str):
            raise ValueError(f"the metric {name} needs the exact answer, but {self._truth}")
        if name not in ("msbe", "value_error") and not self.is_linear:
            raise ValueError(f"the metric {name} needs weights, which this critic does not have")
        if getattr(self._critic, "average_reward", False) and name not in _BLIND_TO_OFFSET:
            raise ValueError(
                f"the metric {name} does not suit average_reward, whose values are open to a "
                f"constant: set metrics to {' or '.join(_BLIND_TO_OFFSET)}"
            )


def _traffic(critic: Critic) -> list[int]:
    traffic = critic.traffic
    return [getattr(traffic, name) for name in TRAFFIC]
