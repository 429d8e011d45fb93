"""One critic's traffic and errors in the course of one trial."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics import ConsensusLSTD, Critic
from marlpe.critics.base.online import errors_while_learning, td_errors
from marlpe.critics.graphs.guarantees import why_too_few_links
from marlpe.critics.messaging.agreement import COSTS
from marlpe.critics.network import topology_of
from marlpe.studies.spec.metric_entries import EXACT_INPUTS, Metric, inputs_of
from marlpe.studies.spec.settings import METRICS, TRAFFIC
from marlpe.studies.trials.truth import Truth

_BLIND_TO_OFFSET = ("projected_bellman_error", "consensus_error")


class CurveRecorder:
    """Feeds a critic, and notes its traffic and errors at each point.

    Errors are those of the agents that neither lie nor have crashed, from their own rewards' value.

    Args:
        build: makes the critic.
        agree: measure a copy after `agree()`, as if the run had stopped there. By default this is
            done for critics that otherwise never talk. The traffic has that one agreement, or all
            so far if `msbe` is measured, which uses them all.
        minimize: what `agree` is to spare, if the study says.
        metrics: the functions to measure, by name. That of msbe is `None`.
        truth: the exact answer, or the reason why there is none.
        is_federated: each agent has an environment of its own, so the team has no one reward.

    Attributes:
        rows: for each point the traffic, whether the critic has diverged, and the metrics.
    """

    def __init__(
        self,
        build: Callable[[], Critic],
        agree: bool | None,
        minimize: str | None,
        metrics: dict[str, Metric | None],
        truth: Truth | str,
        is_federated: bool,
    ) -> None:
        self._critic = build()
        is_lstd = isinstance(self._critic, ConsensusLSTD)
        if agree is None:
            agree = is_lstd or getattr(self._critic, "local_steps", 0) is None
        if is_lstd and not agree:
            raise ValueError("LSTD has weights only once it has agreed: leave agree out")
        if minimize is not None and not agree:
            raise ValueError(
                "minimize says how to agree, but this learner does not: add agree = true"
            )
        if agree:
            _require_survivors_linked(self._critic)
        self.agrees = agree
        self._minimize = checks.choice("minimize", minimize or "rounds", COSTS)
        self.is_linear = hasattr(type(self._critic), "weights")
        self.rows: list[list[float]] = []
        self._measured = build() if agree else self._critic
        self._metrics = metrics
        self._inputs = {name: inputs_of(each) if each else [] for name, each in metrics.items()}
        self._truth = truth
        self._is_federated = is_federated
        self._samples = 0
        self._has_diverged = False
        self._squared_bellman_errors = 0.0  # summed over the samples
        self._traffic_of_agreements = np.zeros(len(TRAFFIC), int)
        for name in metrics:
            self._require_defined(name)

    def feed(self, batch: Transitions) -> None:
        """Have the critic learn from these samples. A divergence is a result, and no error."""
        if self._has_diverged or not len(batch):
            return
        try:
            if "msbe" in self._metrics:
                errors = self._learn_with_td_errors(batch)
                is_counted = ~self._measured.faulty
                errors = errors[:, is_counted]
                # A Bellman error has the team's reward where a TD error has the agent's own.
                if not self._is_federated:
                    rewards = batch.rewards[:, is_counted]
                    errors = errors - rewards + rewards.mean(1, keepdims=True)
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
        if self.agrees and "msbe" in self._metrics:
            traffic = _traffic(self._critic) + self._traffic_of_agreements
        else:
            traffic = _traffic(self._measured)
        errors = [np.inf if self._has_diverged else self._error(name) for name in self._metrics]
        self.rows.append([*traffic.tolist(), self._has_diverged, *errors])

    def skip_point(self) -> None:
        """Add a row that has only whether the critic has diverged."""
        self.rows.append(
            [np.nan] * len(TRAFFIC) + [self._has_diverged] + [np.nan] * len(self._metrics)
        )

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
            self._measured.agree(minimize=self._minimize)
            self._traffic_of_agreements += _traffic(self._measured) - _traffic(self._critic)
        except DivergenceError:
            self._has_diverged = True
        except ValueError:
            # Whether agents that trim can agree depends on their values, so that is a result too.
            if not topology_of(self._critic.network).conditions.trim:
                raise
            self._has_diverged = True

    def _error(self, name: str) -> float:
        function = self._metrics[name]
        if function is None:
            return self._squared_bellman_errors / self._samples if self._samples else np.nan
        is_counted = ~self._measured.faulty
        inputs = {each: self._input(each, is_counted) for each in self._inputs[name]}
        if name in METRICS:
            return function(**inputs)
        return _own_error(name, function, inputs)

    def _input(self, name: str, is_counted: Flags) -> Any:
        """What a metric gets for a parameter. Arrays are copies, which it may change."""
        critic: Any = self._measured
        if name == "critic":
            return critic
        if name == "weights":
            return critic.weights[is_counted]
        assert isinstance(self._truth, Truth)
        truth = self._truth.among(is_counted)
        if name == "target":
            return truth.target(critic).copy()
        if name == "values":
            return truth.values_of(critic)[:, is_counted]
        if name == "features":
            return truth.features.copy()
        return truth.differential if getattr(critic, "average_reward", False) else truth.solution

    def _require_defined(self, name: str) -> None:
        inputs = set(self._inputs[name])
        if inputs.intersection(EXACT_INPUTS) and isinstance(self._truth, str):
            raise ValueError(f"the metric {name} needs the exact answer, but {self._truth}")
        if name == "projected_bellman_error" and self._is_federated:
            raise ValueError(f"the metric {name} is of one shared task: use mean_squared_error")
        if inputs & {"weights", "target"} and not self.is_linear:
            raise ValueError(f"the metric {name} needs weights, which this critic does not have")
        sees_offset = name not in _BLIND_TO_OFFSET if name in METRICS else "target" in inputs
        if getattr(self._critic, "average_reward", False) and sees_offset:
            raise ValueError(
                f"the metric {name} does not suit average_reward, whose values are open to a "
                f"constant: set metrics to {' or '.join(_BLIND_TO_OFFSET)}"
            )


def _require_survivors_linked(critic: Critic) -> None:
    """`allow_bias` admits such a network, but `agree` would raise once the crash had come."""
    topology = topology_of(critic.network)
    conditions = topology.conditions
    on_tree = not (conditions.liars or conditions.trim)
    can_be_cut = conditions.crashes and on_tree and topology.is_connected
    if can_be_cut and why_too_few_links(topology, critic.network.agents):
        raise ValueError("the crashes cut the other agents apart, so they cannot agree: add links")


def _own_error(name: str, function: Metric, inputs: dict[str, Any]) -> float:
    try:
        error = function(**inputs)
    except Exception as cause:
        raise ValueError(f"the metric {name} raised {type(cause).__name__}: {cause}") from cause
    number = np.asarray(error)
    if number.ndim or number.dtype.kind not in "biuf":
        raise ValueError(f"the metric {name} must return one number, got {error!r:.80}")
    return float(number)


def _traffic(critic: Critic) -> Integers:
    traffic = critic.traffic
    return np.array([getattr(traffic, name) for name in TRAFFIC])
