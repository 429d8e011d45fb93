"""The warnings of a report."""

from collections.abc import Iterator

import numpy as np

from marlpe._core.steps import Steps
from marlpe.critics import ConsensusLSTD
from marlpe.ledger import Ledger
from marlpe.report import Report
from marlpe.text import counted, number

_TOLERANCE = 0.05
_FEW_EPISODES = 10


def diagnose(report: Report, ledger: Ledger, horizon: int | None) -> Iterator[str]:
    """Plain sentences on whatever limits the result. `horizon` is the one that was asked for."""
    settings, (mean, _, high) = report.settings, report.monte_carlo
    rounding = 1e-6 * ledger.largest_reward * report.steps / report.episodes
    is_own = settings["view"] == "own"
    estimates = np.array([report.value]) if is_own else report.values
    is_zero_sum = np.abs(report.episode_returns).max() <= 1e-3 * rounding < _largest_return(report)
    worst = estimates[np.abs(estimates - mean).argmax()]
    if not is_zero_sum and abs(worst - mean) > max(high - mean, _TOLERANCE * abs(mean), rounding):
        yield (
            f"The critic has not converged to the team's value: it gives {number(worst)} where "
            f"Monte Carlo gives {number(mean)}. {_remedy(report)}"
        )
    critic, clock = report.explained_variance, report.baseline_explained_variance
    if critic is not None and clock is not None and critic < clock - 0.1:
        yield (
            "On held-out episodes the critic explains less than the clock alone, so its values of "
            "single states are unreliable. Give it more episodes, or features that suit the task."
        )
    if ledger.n_cut and not settings["continuing"]:
        yield (
            f"{ledger.n_cut} of {report.episodes} episodes had not ended at the cap of "
            f"{settings['step_cap']:,} steps, and were cut there. Episode returns count only those "
            "steps. Set horizon for a time limit, or continuing=True for a task that never ends."
        )
    if 0 < ledger.time_limit < (horizon or 0):
        yield (
            f"The environment ended episodes after {ledger.time_limit} steps, by a limit that "
            f"marlpe cannot lift, so the horizon is that and not {horizon}."
        )
    if is_zero_sum:
        yield (
            "The agents' rewards cancel: the game is zero-sum, so the team's value is 0 and says "
            "nothing of the policy. Read agent_returns instead."
        )
    if report.episodes < _FEW_EPISODES:
        yield f"The result rests on only {counted(report.episodes, 'episode')}: raise the budget."


def diagnose_warm_up(steps: Steps) -> Iterator[str]:
    """What the first steps show to be amiss."""
    is_picture = steps.states.ndim - steps.present.ndim >= 3 and steps.states[0].size > 10_000
    if is_picture and len(steps.ends) > 2 and np.array_equal(steps.states, steps.next_states):
        yield (
            f"The environment showed the same picture for {len(steps.ends)} steps, so the policy "
            "and the critic may be blind. Some draw only if made with render_mode='rgb_array'."
        )


def _largest_return(report: Report) -> float:
    return max(abs(bound) for each in report.agent_returns.values() for bound in each)


def _remedy(report: Report) -> str:
    if not isinstance(report.critic, ConsensusLSTD):
        return "Give it more episodes or another step size, or use critic='lstd'."
    if report.settings["features"] is not None:
        return "The features cannot express this value: add Clock() to them, or leave features out."
    return "Give it more episodes."
