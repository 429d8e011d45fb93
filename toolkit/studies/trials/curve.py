"""One critic's traffic and errors in the course of one trial."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe import metrics
from marlpe._core.arrays import Floats, Integers
from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics import ConsensusLSTD, Critic
from marlpe.critics.base.online import errors_while_learning, td_errors
from marlpe.studies.spec.settings import EXACT_METRICS, TRAFFIC
from marlpe.studies.trials.truth import Truth

_NEED_NO_WEIGHTS = ("msbe", "value_error")
_BLIND_TO_OFFSET = ("projected_bellman_error", "consensus_error")


class CurveRecorder:
    """Feeds a critic, and notes its traffic and errors at each point.

    Args:
        build: makes the critic.
        agree: measure a copy after `agree()`, as if the run had stopped there. By default this is
            done for critics that otherwise never talk. The traffic has that one agreement, or all
            so far if `msbe` is measured, which uses them all.
        names: the metrics to measure.
        truth: the exact answer, or the reason why there is none.
        is_federated: each agent has an environment of its own, so the team has no one reward.

    Attributes:
        rows: for each point the traffic, whether the critic has diverged, and the metrics.
    """

    def __init__(
        self,
        build: Callable[[], Critic],
        agree: bool | None,
        names: list[str],
        truth: Truth | str,
        is_federated: bool,
    ) -> None:
        self._critic = build()
        is_lstd = isinstance(self._critic, ConsensusLSTD)
        if agree is None:
            agree = is_lstd or getattr(self._critic, "local_steps", 0) is None
        if is_lstd and not agree:
            raise ValueError("LSTD has weights only once it has agreed: leave agree out")
        self.agrees = agree
        self.is_linear = hasattr(type(self._critic), "weights")
        self.rows: list[list[float]] = []
        self._measured = build() if agree else self._critic
        self._names = names
        self._truth = truth
        self._is_federated = is_federated
        self._samples = 0
        self._has_diverged = False
        self._squared_bellman_errors = 0.0  # summed over the samples
        self._traffic_of_agreements = np.zeros(len(TRAFFIC), int)
        for name in names:
            self._require_defined(name)

    def feed(self, batch: Transitions) -> None:
        """Have the critic learn from these samples. A divergence is a result, and no error."""
        if self._has_diverged or not len(batch):
            return
        try:
            if "msbe" in self._names:
                errors = self._learn_with_td_errors(batch)
                # A Bellman error has the team's reward where a TD error has the agent's own.
                if not self._is_federated:
                    errors = errors - batch.rewards + batch.rewards.mean(1, keepdims=True)
                self._squared_bellman_errors += np.square(errors).mean(1).sum()
            else:
                self._critic.update(batch)
        except DivergenceError:
            self._has_diverged = True
        self._samples += len(batch)

    def measure(self) -> None:
        """Add a row for the samples so far."""
        if self.agrees and self._samples and not self._has_diverged:
            self._agree_in_copy()
        if self.agrees and "msbe" in self._names:
            traffic = _traffic(self._critic) + self._traffic_of_agreements
        else:
            traffic = _traffic(self._measured)
        errors = [np.inf if self._has_diverged else self._error(name) for name in self._names]
        self.rows.append([*traffic.tolist(), self._has_diverged, *errors])

    def _learn_with_td_errors(self, batch: Transitions) -> Floats:
        """Learn, and return the TD errors, (T, N), of the values from just before each sample."""
        if not self.agrees:
            return errors_while_learning(self._critic, batch)
        self._critic.update(batch)
        value = self._measured.value  # the agents act on what they last agreed
        values, next_values = value(batch.features), value(batch.next_features)
        return td_errors(batch, self._critic.gamma, values, next_values)

    def _agree_in_copy(self) -> None:
        try:
            self._measured.load_state_dict(self._critic.state_dict())
            self._measured.agree()
            self._traffic_of_agreements += _traffic(self._measured) - _traffic(self._critic)
        except DivergenceError:
            self._has_diverged = True

    def _error(self, name: str) -> Any:
        critic: Any = self._measured
        if name == "msbe":
            return self._squared_bellman_errors / self._samples if self._samples else np.nan
        if name == "consensus_error":
            return metrics.consensus_error(critic.weights)
        truth = self._truth
        assert isinstance(truth, Truth)
        if name == "value_error":
            return metrics.value_error(truth.values_of(critic), truth.solution)
        if name == "projected_bellman_error":
            solution = truth.differential if critic.average_reward else truth.solution
            return metrics.projected_bellman_error(critic.weights, truth.features, solution)
        distance = getattr(metrics, name)  # the rest are distances from the fixed point
        return distance(critic.weights, truth.target(critic))

    def _require_defined(self, name: str) -> None:
        if name in EXACT_METRICS and isinstance(self._truth, str):
            raise ValueError(f"the metric {name} needs the exact answer, but {self._truth}")
        if name == "projected_bellman_error" and self._is_federated:
            raise ValueError(f"the metric {name} is of one shared task: use mean_squared_error")
        if name not in _NEED_NO_WEIGHTS and not self.is_linear:
            raise ValueError(f"the metric {name} needs weights, which this critic does not have")
        if getattr(self._critic, "average_reward", False) and name not in _BLIND_TO_OFFSET:
            raise ValueError(
                f"the metric {name} does not suit average_reward, whose values are open to a "
                f"constant: set metrics to {' or '.join(_BLIND_TO_OFFSET)}"
            )


def _traffic(critic: Critic) -> Integers:
    traffic = critic.traffic
    return np.array([getattr(traffic, name) for name in TRAFFIC])
