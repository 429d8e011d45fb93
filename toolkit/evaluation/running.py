"""The course of an evaluation: a warm-up, training, and the episodes that are held out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from marlpe._core.steps import Steps
from marlpe.critics import Network
from marlpe.estimators.collection import RunEstimators, TeamEstimators
from marlpe.estimators.endings import Endings
from marlpe.evaluation import defaults
from marlpe.evaluation.assessment import Assessment
from marlpe.evaluation.findings import Evaluation
from marlpe.evaluation.networks import team_networks, whole_network, why_no_critic
from marlpe.evaluation.stopping import ForPrecision, first_budget, for_rare_outcomes
from marlpe.evaluation.teams import Teams, found_teams, places_of, takes_turns, teams_of
from marlpe.evaluation.training import Training
from marlpe.experience.budget import Budget, Count
from marlpe.experience.gathering import Gatherer
from marlpe.experience.setup import Setup
from marlpe.experience.split import Revise, TrainingSplit
from marlpe.experience.starts import FurtherStarts
from marlpe.progress import progress_bar
from marlpe.reports.warnings import warm_up_warnings
from marlpe.wrappers.features import Bias
from marlpe.wrappers.rollout.featurising import Experience, Featuriser, warm_up
from marlpe.wrappers.rollout.log import Log


@dataclass(frozen=True)
class Choices:
    """Those arguments of `evaluate` that have no part in what happens in an episode."""

    budget: Budget
    episodes: int | None
    steps: int | None
    precision: float | None
    teams: Teams | None
    sums_rewards: bool
    features: Any
    network: Any
    critic: Any
    workers: int
    progress: Any
    as_given: dict[str, Any]


def run(setup: Setup, choices: Choices) -> Evaluation:
    """Spend the budget, and give all that has been learned and counted."""
    task = setup.task
    budget = choices.budget
    if isinstance(task, Log):
        budget = Budget.of_log(task, choices.episodes, choices.steps)
    network = whole_network(choices.network, task.agents, task.seed)
    teams = choices.teams and teams_of(task.agents, choices.teams)
    if teams and choices.critic is not None:
        _require_enough_links(team_networks(choices.network, network, task, teams))

    with progress_bar(choices.progress, setup.env_name) as show_progress:
        first_steps = warm_up(task, *budget.allowance(Count()))
        if choices.critic is not None:
            setup.notes.extend(warm_up_warnings(task, first_steps))
        teams = teams or found_teams(task.agents, takes_turns(task), first_steps.rewards)
        featuriser = _featuriser(task, choices, first_steps)
        gatherer = Gatherer(setup, featuriser, first_steps, choices.workers)
        evaluation = Evaluation(
            setup,
            featuriser,
            RunEstimators(task.agents, setup.first_seed, setup.info),
            *_assessments(task, choices, network, teams, featuriser, first_steps),
            starts=_further_starts(setup, choices, gatherer, featuriser),
            as_given=choices.as_given,
        )
        revise: Revise = partial(for_rare_outcomes, evaluation)
        if choices.precision:
            revise = ForPrecision(evaluation, choices.precision, cap=budget)
            budget = first_budget(cap=budget)
        split = TrainingSplit(gatherer.gather, budget, revise, show_progress)

        for chunk in split.training():
            evaluation.train(chunk)

        _require_a_value(setup, evaluation.estimators.endings)
        for assessment in evaluation.assessments:
            assessment.finish_training(split.done.episodes)

        for chunk in split.held_out():
            evaluation.test(chunk)
        evaluation.find_luck(is_final=True)
    return evaluation


def _featuriser(task: Experience, choices: Choices, first_steps: Steps) -> Featuriser:
    features = choices.features
    if choices.critic is None:
        features = Bias()  # nothing reads them
    elif features is None and isinstance(task, Log):
        features = task.features
    featuriser = Featuriser.fit(features, task, first_steps, is_stream=False)
    return defaults.suit_features(choices.critic, featuriser, first_steps)


def _further_starts(
    setup: Setup, choices: Choices, gatherer: Gatherer, featuriser: Featuriser
) -> FurtherStarts | None:
    if choices.critic is None or isinstance(setup.task, Log):
        return None
    is_last_use = not (choices.precision or setup.is_borrowed)
    return FurtherStarts(setup, gatherer, featuriser.chunk_size, is_last_use)


def _assessments(
    task: Experience,
    choices: Choices,
    network: Network,
    teams: Teams,
    featuriser: Featuriser,
    first_steps: Steps,
) -> tuple[Assessment, dict[str, Assessment]]:
    """That of all agents, and each team's, with critics that have yet to learn."""

    def weight(agents: tuple[Any, ...]) -> int:
        return len(agents) if choices.sums_rewards else 1

    def own_training(network: Network) -> Training[Any]:
        critic = defaults.make_critic(choices.critic, network, task, featuriser, first_steps)
        return defaults.choose_training(choices.critic, critic, featuriser)

    def assessment(agents: tuple[Any, ...], places: Any, training: Any) -> Assessment:
        is_linear = training is None or defaults.is_linear(training.critic)
        estimators = TeamEstimators(task.quantity.gamma, is_linear)
        return Assessment(agents, places, weight(agents), training, estimators)

    of_all = None if choices.critic is None else own_training(network)
    whole = assessment(task.agents, slice(None), of_all)
    by_team = dict.fromkeys(teams, whole)
    for name, of_team in team_networks(choices.network, network, task, teams).items():
        members = teams[name]
        places = places_of(members, task.agents)
        training = None
        if of_all and not why_no_critic(of_team):
            share = weight(members) / whole.weight
            shared = defaults.share_training(choices.critic, of_all, of_team, places, share)
            training = shared or own_training(of_team)
        by_team[name] = assessment(members, places, training)
    return whole, by_team


def _require_enough_links(networks: dict[str, Network]) -> None:
    for name, network in networks.items():
        if cause := why_no_critic(network):
            raise ValueError(f"within team {name!r}, {cause}, or pass network as a dict by team")


def _require_a_value(setup: Setup, endings: Endings) -> None:
    """Refuse episodes in which some of the rewards that the quantity counts are out of reach."""
    if endings.pays_absent:
        raise ValueError(
            "the environment pays an agent before it joins or after it leaves, and in the own view "
            "no observation of that agent could carry those rewards: use view='shared'"
        )
    quantity = setup.task.quantity
    length = endings.fixed_length
    # Logs and some environments report their limit as a termination.
    limit = length if isinstance(setup.task, Log) else None
    if endings.ceiling == setup.own_limit:
        limit = limit or setup.own_limit
    limit = endings.repeated_time_limit or limit
    if limit and (quantity.continuing or limit < (quantity.horizon or 0)):
        setting = "continuing" if quantity.continuing else "horizon"
        raise ValueError(
            f"episodes end after {limit} steps, by a time limit that marlpe cannot lift: make the "
            f"environment with a longer one, or leave {setting} out"
        )
    if quantity.continuing and length and not (setup.own_limit or setup.task.is_tabular):
        raise ValueError(
            f"every episode was terminated after {length} steps. If the task ends there, leave "
            "continuing out. If that is a time limit, the environment must report it as truncated "
            "only, for continuing=True to reach past it"
        )
