"""An evaluation's network, critic and training, from what the user named or passed.

All that depends on the kind of critic is decided here.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core import checks
from marlpe._core.steps import Steps
from marlpe.critics import ConsensusLSTD, ConsensusTDC, Critic, Network, NeuralTD
from marlpe.critics.base.linear import LinearCritic
from marlpe.critics.base.td import TDCritic
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import for_agents
from marlpe.evaluation.training import (
    NeuralTraining,
    RidgeTraining,
    SharedTraining,
    TDTraining,
    Training,
)
from marlpe.wrappers.features.scaling import to_like_sizes
from marlpe.wrappers.rollout import seeds
from marlpe.wrappers.rollout.featurising import Experience, Featuriser


def make_network(network: Any, agents: tuple[Hashable, ...], seed: int) -> Network:
    """A network whose agent axis is in the environment's order."""
    if isinstance(network, str):
        return Network.named(network, agents, seed=seeds.derive(seed, seeds.Purpose.NETWORK))
    if isinstance(network, nx.Graph):
        network = Network(network)
    if not isinstance(network, Network):
        raise ValueError(
            f"network must be a name, a networkx graph or a Network, got {network!r:.80}"
        )
    if network.n_agents != len(agents):
        fault = f"the network has {network.n_agents} agents, but the environment has {len(agents)}"
        if len(agents) == 1:
            fault += ". GymnasiumTeam(env, n_agents) gives a Gymnasium task to a team"
        raise ValueError(fault)
    return for_agents(network, agents)


def check_critic_choice(critic: Any) -> None:
    """Refuse what is neither a known name nor a function, before any episode is run."""
    if isinstance(critic, Critic):
        raise ValueError(
            "critic is already built, but its size depends on the features: pass what builds one, "
            f"such as functools.partial({type(critic).__name__}, ...)"
        )
    if critic is not None and not callable(critic):
        checks.choice("critic", critic, CRITICS)


def suit_features(choice: Any, featuriser: Featuriser, warm_up: Steps) -> Featuriser:
    """The user's features, brought to like sizes where a named critic's steps need that."""
    if featuriser.default or not isinstance(choice, str) or choice == "lstd":
        return featuriser
    seen = featuriser(warm_up.rows(slice(featuriser.chunk_size)))
    features = seen.states[seen.present]
    rescaling = to_like_sizes(features)
    if rescaling is None:
        return featuriser
    n_features = rescaling(features[0]).size
    return replace(featuriser, features=featuriser.features >> rescaling, n_features=n_features)


def make_critic(
    choice: Any, network: Network, task: Experience, featuriser: Featuriser, warm_up: Steps
) -> Critic:
    """The critic of the user's function, or the named one with settings that suit the features."""
    settings: dict[str, Any] = {"gamma": task.quantity.gamma, "view": task.view}
    is_named = isinstance(choice, str)
    is_linear_td = is_named and issubclass(CRITICS[choice], TDCritic)
    if _is_untuned_tdc(choice):
        settings["lam"] = _tdc_lam(task.quantity.gamma)
    elif (choice == "lstd" or is_linear_td) and featuriser.default:
        settings["lam"] = featuriser.default.lam
    if is_linear_td and task.view == "own":
        # Agents cannot derive one step size from their own features, so it is part of the set-up.
        features = featuriser(warm_up.rows(slice(featuriser.chunk_size))).states
        largest_square = np.square(features).sum(-1).max() or 1.0
        settings["step_size"] = (1.0 if choice == "batch" else 0.1) / largest_square
    make = CRITICS[choice] if is_named else choice
    critic = make(network, featuriser.n_features, **settings)
    _check_made_critic(critic, task.quantity.gamma)
    return critic


def choose_training(choice: Any, critic: Critic, featuriser: Featuriser) -> Training[Any]:
    """How to train the critic that was made from `choice`. A user's function gets no ridge."""
    if isinstance(critic, NeuralTD):
        return NeuralTraining(critic)
    if isinstance(critic, TDCritic) and type(critic) in CRITICS.values():
        is_step_open = isinstance(choice, str) or critic.step_size is None
        return TDTraining(critic) if is_step_open else Training(critic)
    if choice == "lstd" and isinstance(critic, ConsensusLSTD):
        return RidgeTraining(critic, featuriser.default)
    return Training(critic)


def share_training(
    choice: Any, whole: Training[Any], network: Network, places: list[int], weight: float
) -> Training[Any] | None:
    """A `SharedTraining` for a team, if the critic allows that."""
    if choice == "lstd" and isinstance(whole, RidgeTraining):
        return SharedTraining(whole, network, places, weight)
    return None


def is_linear(critic: Critic) -> bool:
    """Whether its values are linear in the features."""
    return isinstance(critic, LinearCritic)


def _is_untuned_tdc(choice: Any) -> bool:
    """Whether it is TDC with neither a `lam` nor a step size, which long traces could upset."""
    if isinstance(choice, partial):
        is_tuned = "lam" in choice.keywords or choice.keywords.get("step_size") is not None
        return choice.func is ConsensusTDC and not is_tuned
    return choice in ("tdc", ConsensusTDC)


def _tdc_lam(gamma: float) -> float:
    """TDC's slowest error fades as ((1 - gamma) / (1 - gamma lam))^2, so it needs long traces."""
    return max(2 * gamma - 1, 0.8) if gamma < 1 else 0.99


def _check_made_critic(critic: Any, gamma: float) -> None:
    if not isinstance(critic, Critic):
        raise ValueError(f"the critic function must return a Critic, got {critic!r:.80}")
    if getattr(critic, "average_reward", False):
        raise ValueError(
            "evaluate estimates a return, and a critic with average_reward learns the reward per "
            "step: feed it from a FeatureStream with continuing=True, and read its reward_rate"
        )
    if critic.gamma != gamma:
        raise ValueError(
            f"the critic has gamma {critic.gamma}, but the evaluation has {gamma}: let your "
            "function pass on its keyword arguments"
        )
