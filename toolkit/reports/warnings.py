"""The warnings of a report: plain sentences on whatever limits the result."""

from collections.abc import Iterator

import numpy as np

from marlpe._core.steps import Steps
from marlpe.critics.catalogue import CRITICS
from marlpe.estimators.intervals import estimate
from marlpe.estimators.returns import MOST_CELLS, AgentReturns
from marlpe.reports.report import Report
from marlpe.text import counted, number
from marlpe.wrappers.rollout.featurising import Experience

_TOLERANCE = 0.05  # how far the critic may be from Monte Carlo, relatively
_FEW_EPISODES = 10
_BATCHES = 10
_OF_A_CRITIC = (
    "critic has not converged",
    "critic explains less",
    "has no critic",
    "critic saw",
    "critic could not",
)


def concerns_only_a_critic(warning: str) -> bool:
    """Whether the returns are none the worse for it."""
    return any(words in warning for words in _OF_A_CRITIC)


def warm_up_warnings(task: Experience, steps: Steps) -> Iterator[str]:
    """What the first steps show to be amiss."""
    error = getattr(task, "state_error", None)
    if error:
        yield f"state() failed ({error}), so the critic saw the agents' observations instead."
    n_axes = steps.states.ndim - steps.present.ndim  # of one state
    is_picture = n_axes >= 3 and steps.states[0].size > 10_000
    if is_picture and len(steps.ends) > 2 and np.array_equal(steps.states, steps.next_states):
        yield (
            f"The environment showed the same picture for {len(steps.ends)} steps, so the policy "
            "and the critic may be blind. Some draw only if made with render_mode='rgb_array'."
        )


def run_warnings(report: Report, by_agent: AgentReturns) -> Iterator[str]:
    """What the whole run shows. The report has its teams only if they are several."""
    largest_reward = by_agent.largest_reward
    for name, team in report.teams.items():
        yield from (f"Team {name}: {warning}" for warning in team.warnings)
    if not _is_zero_sum(report, _rounding(report, largest_reward)):
        prefix = "All agents together: " if report.teams else ""
        yield from (prefix + warning for warning in critic_warnings(report, largest_reward))
    elif not report.teams:
        yield (
            "The agents' rewards cancel: the game is zero-sum, so their mean says nothing of the "
            "policy. Read agent_returns, or name the sides in teams."
        )
    if largest_reward == 0:
        yield "No episode earned any reward."
    if report.episodes < _FEW_EPISODES:
        yield f"The result rests on only {counted(report.episodes, 'episode')}: raise the budget."
    if not by_agent.has_columns:
        yield f"The table has no column for each agent: that takes over {MOST_CELLS:,} cells."


def _rounding(report: Report, largest_reward: float) -> float:
    """That of an episode's return."""
    return 1e-6 * largest_reward * report.steps / report.episodes


def _is_zero_sum(report: Report, rounding: float) -> bool:
    largest = max(abs(bound) for each in report.agent_returns.values() for bound in each)
    agents_earn = largest > rounding > 0
    team_earns = np.abs(report.episode_returns).max() > 1e-3 * rounding
    return len(report.agents) > 1 and agents_earn and not team_earns


def critic_warnings(report: Report, largest_reward: float) -> Iterator[str]:
    """What is amiss with the critic of a team, or of all agents."""
    if report.features is None:  # none was wanted
        return
    if report.critic is None:
        yield (
            "The network does not connect its agents, or has too few links among them for masks "
            "or trimming, so it has no critic: add links, or pass network as a dict by team."
        )
        return
    rounding = _rounding(report, largest_reward)
    mean, low, high = report.monte_carlo
    # In the own view, only the agents' mean estimates the team's value.
    estimates = np.array([report.value]) if report.settings["view"] == "own" else report.values
    worst = estimates[np.abs(estimates - mean).argmax()]
    is_off = abs(worst - mean) > max(_TOLERANCE * abs(mean), rounding) and not low <= worst <= high
    if report.faulty:  # Monte Carlo is then of other agents' rewards than the critic
        yield from _misses_those_left(report, rounding)
    elif is_off:
        yield (
            f"The critic has not converged to the team's value: it gives {number(worst)} where "
            f"Monte Carlo gives {number(mean)}. {_remedy(report)}"
        )
    explained = report.explained_variance
    baseline = report.baseline_explained_variance
    if explained is not None and baseline is not None and explained < baseline - 0.1:
        yield (
            "On held-out episodes the critic explains less than the clock alone, so its values of "
            "single states are unreliable. Give it more episodes, or features that suit the task."
        )


def _misses_those_left(report: Report, rounding: float) -> Iterator[str]:
    """Held-out returns are those of the agents that neither crashed nor lied."""
    values, returns = report.held_out.T
    if len(returns) < _BATCHES:
        return
    # Neighbouring steps have alike errors, but the means of long runs of them are independent.
    errors = np.array([each.mean() for each in np.array_split(values - returns, _BATCHES)])
    mean, low, high = estimate(errors, scale=0.0)
    if abs(mean) > max(_TOLERANCE * abs(returns.mean()), rounding) and not low <= 0 <= high:
        yield (
            "The critic has not converged to the value of the agents that are left: on held-out "
            f"steps it gives {number(values.mean())} where their returns are "
            f"{number(returns.mean())}. Among liars, agents whose rewards are unusual count for "
            f"less, since nobody can tell them apart. Otherwise: {_remedy(report)}"
        )


def _remedy(report: Report) -> str:
    """What to do about a critic that is off. A named one has been given all that it needs."""
    if report.settings["critic"] not in CRITICS and hasattr(report.critic, "step_size"):
        return "Give it more episodes or another step size, or name it, as in critic='tdc'."
    if report.settings["features"] is not None:
        return "The features cannot express this value: add Clock() to them, or leave features out."
    return "Give it more episodes."
