"""The course of an evaluation: a warm-up, training, and the episodes that are held out."""

from dataclasses import dataclass
from typing import Any

from marlpe._core.steps import Steps
from marlpe.critics import Network
from marlpe.estimators.collection import RunEstimators, TeamEstimators
from marlpe.estimators.endings import Endings
from marlpe.evaluation import defaults
from marlpe.evaluation.assessment import Assessment
from marlpe.evaluation.networks import is_connected, team_networks, whole_network
from marlpe.evaluation.teams import Teams, found_teams, places_of, takes_turns, teams_of
from marlpe.evaluation.training import Training
from marlpe.experience.budget import Budget, Count
from marlpe.experience.gathering import Gatherer
from marlpe.experience.setup import Setup
from marlpe.experience.split import TrainingSplit
from marlpe.progress import progress_bar
from marlpe.reports.warnings import warm_up_warnings
from marlpe.wrappers.features import Bias
from marlpe.wrappers.rollout.featurising import Featuriser, warm_up
from marlpe.wrappers.rollout.log import Log


@dataclass(frozen=True)
class Choices:
    """Those arguments of `evaluate` that have no part in what happens in an episode."""

    budget: Budget
    episodes: int | None
    steps: int | None
    teams: Teams | None
    sums_rewards: bool
    features: Any
    network: Any
    critic: Any
    workers: int
    progress: Any


@dataclass(frozen=True)
class Evaluation:
    """All that takes in the steps of a run.

    Attributes:
        whole: the assessment of all agents together.
        teams: each team's. Where there is just one, that is `whole`.
    """

    setup: Setup
    featuriser: Featuriser
    estimators: RunEstimators
    whole: Assessment
    teams: dict[str, Assessment]

    @property
    def assessments(self) -> list[Assessment]:
        return list(dict.fromkeys([self.whole, *self.teams.values()]))

    def needs_more(self) -> bool:
        """Whether all agents' returns tie, or some team's are very skewed, as by a rare outcome."""
        by_agent = self.estimators.agent_returns
        scale = by_agent.largest_reward
        is_skewed = any(each.has_skewed_returns(scale) for each in self.assessments)
        return is_skewed or bool(by_agent.moments.ties(scale).all())


def run(setup: Setup, choices: Choices) -> Evaluation:
    """Spend the budget, and give all that has been learned and counted."""
    task = setup.task
    budget = choices.budget
    if isinstance(task, Log):
        budget = Budget.of_log(task, choices.episodes, choices.steps)
    network = whole_network(choices.network, task.agents, task.seed)
    teams = choices.teams and teams_of(task.agents, choices.teams)
    if teams:
        _require_connected(team_networks(choices.network, network, task, teams))

    with progress_bar(choices.progress, setup.env_name) as show_progress:
        first_steps = warm_up(task, *budget.allowance(Count()))
        setup.notes.extend(warm_up_warnings(task, first_steps))
        teams = teams or found_teams(task.agents, takes_turns(task), first_steps.rewards)
        evaluation = _prepared(setup, choices, network, teams, first_steps)
        gatherer = Gatherer(setup, evaluation.featuriser, first_steps, choices.workers)
        split = TrainingSplit(gatherer.gather, budget, evaluation.needs_more, show_progress)

        for chunk in split.training():
            evaluation.estimators.add(chunk)
            for assessment in evaluation.assessments:
                assessment.train(chunk, task)

        _require_a_value(setup, evaluation.estimators.endings)
        for assessment in evaluation.assessments:
            assessment.finish_training(split.done.episodes)

        for chunk in split.held_out():
            evaluation.estimators.add(chunk)
            for assessment in evaluation.assessments:
                assessment.test(chunk)
    return evaluation


def _prepared(
    setup: Setup, choices: Choices, network: Network, teams: Teams, first_steps: Steps
) -> Evaluation:
    """With fitted features, and with critics that have yet to learn."""
    task = setup.task
    features = choices.features
    if choices.critic is None:
        features = Bias()  # nothing reads them
    elif features is None and isinstance(task, Log):
        features = task.features
    featuriser = Featuriser.fit(features, task, first_steps, is_stream=False)
    featuriser = defaults.suit_features(choices.critic, featuriser, first_steps)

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
        if of_all and is_connected(of_team):
            share = weight(members) / whole.weight
            shared = defaults.share_training(choices.critic, of_all, of_team, places, share)
            training = shared or own_training(of_team)
        by_team[name] = assessment(members, places, training)
    estimators = RunEstimators(task.agents, setup.first_seed, setup.info)
    return Evaluation(setup, featuriser, estimators, whole, by_team)


def _require_connected(networks: dict[str, Network]) -> None:
    for name, network in networks.items():
        if not is_connected(network):
            raise ValueError(
                f"the agents of team {name!r} cannot all reach each other through the links among "
                "them, so they cannot agree: add links, or pass network as a dict by team"
            )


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
