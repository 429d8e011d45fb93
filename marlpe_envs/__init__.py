"""Environments, and their exact answers. Importing this registers their ids."""

from marlpe._core.policy_table import TabularPolicy
from marlpe.envs import registration  # noqa: F401
from marlpe.envs.navigation.batch import NavigationBatch
from marlpe.envs.navigation.environment import Navigation
from marlpe.envs.tabular.garnet import Garnet
from marlpe.envs.tabular.mdp import TabularMDP
from marlpe.envs.tabular.papers import SyntheticMDP, ThreeStateChain
from marlpe.envs.tabular.solution import solve

__all__ = [
    "Garnet",
    "Navigation",
    "NavigationBatch",
    "SyntheticMDP",
    "TabularMDP",
    "TabularPolicy",
    "ThreeStateChain",
    "solve",
]
