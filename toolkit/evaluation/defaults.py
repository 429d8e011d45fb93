"""The network and the critic of an evaluation, from what the user named or passed."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core import checks
from marlpe._core.steps import Steps
from marlpe.critics import ConsensusLSTD, Critic, Network
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import for_agents
from marlpe.evaluation.budget import Count
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.featurising import Experience, Featuriser

_RIDGE = 0.02  # for each sample, when there are as many features as episodes


def make_network(network: Any, agents: tuple[Hashable, ...], seed: int) -> Network:
    """A network whose agent axis is in the environment's order."""
    if isinstance(network, str):
        return Network.named(network, agents, seed=seeds.derive(seed, seeds.Stream.NETWORK))
    if isinstance(network, nx.Graph):
        network = Network(network)
    if not isinstance(network, Network):
        raise ValueError(
            f"network must be a name, a networkx graph or a Network, got {network!r:.80}"
        )
    if network.n_agents != len(agents):
        raise ValueError(
            f"the network has {network.n_agents} agents, but the environment has {len(agents)}"
            + ". GymnasiumTeam(env, n_agents) gives a Gymnasium task to a team" * (len(agents) == 1)
        )
    return for_agents(network, agents)


def check_critic_choice(critic: Any) -> None:
    """Refuse what is neither a known name nor a function, before any episode is run."""
    if isinstance(critic, Critic):
        raise ValueError(
            "critic is already built, but its size depends on the features: pass what builds one, "
            f"such as functools.partial({type(critic).__name__}, ...)"
        )
    if not callable(critic):
        checks.choice("critic", critic, CRITICS)


def make_critic(
    critic: Any, network: Network, task: Experience, featuriser: Featuriser, warm_up: Steps
) -> Critic:
    """The user's critic, or the named one with settings that suit the features."""
    settings: dict[str, Any] = {"gamma": task.quantity.gamma, "view": task.view}
    if critic == "lstd" and featuriser.default:
        settings["lam"] = featuriser.default.lam
    elif isinstance(critic, str) and critic not in ("lstd", "neural") and task.view == "own":
        # Agents cannot derive one step from their own features, so it is part of the set-up.
        features = featuriser(warm_up.rows(slice(featuriser.chunk))).states
        safe = 1.0 if critic == "batch" else 0.1
        settings["step_size"] = safe / (np.square(features).sum(-1).max() or 1.0)
    make = CRITICS[critic] if isinstance(critic, str) else critic
    made = make(network, featuriser.n_features, **settings)
    if not isinstance(made, Critic):
        raise ValueError(f"the critic function must return a Critic, got {made!r:.80}")
    if getattr(made, "average_reward", False):
        raise ValueError(
            "evaluate estimates a return, and a critic with average_reward learns the reward per "
            "step: feed it from a FeatureStream with continuing=True, and read its reward_rate"
        )
    if made.gamma != task.quantity.gamma:
        raise ValueError(
            f"the critic has gamma {made.gamma}, but the evaluation has {task.quantity.gamma}: let "
            "your function pass on its keyword arguments"
        )
    return made


def with_ridge(critic: Critic, featuriser: Featuriser, trained_on: Count) -> Critic:
    """The default critic, with a ridge for the default features that suits its amount of data."""
    if not (isinstance(critic, ConsensusLSTD) and featuriser.default):
        return critic
    penalised = featuriser.default.penalised
    strength = _RIDGE * np.count_nonzero(penalised) / trained_on.episodes
    ridged = replace(critic, ridge=strength * penalised)
    ridged.load_state_dict(critic.state_dict())
    return ridged
