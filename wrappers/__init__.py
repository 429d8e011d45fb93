"""From an environment, a policy and a feature map to `Transitions`."""

from marlpe._core.errors import PolicyError
from marlpe._core.policy_table import TabularPolicy
from marlpe._core.transitions import Transitions
from marlpe.wrappers import features
from marlpe.wrappers.environments.federation import Federation
from marlpe.wrappers.environments.gymnasium_team import GymnasiumTeam
from marlpe.wrappers.feature_wrapper import FeatureWrapper
from marlpe.wrappers.policies.batch import BatchPolicy
from marlpe.wrappers.policies.joint import JointPolicy
from marlpe.wrappers.policies.libraries.torch_policy import TorchPolicy
from marlpe.wrappers.stream import FeatureStream

__all__ = [
    "BatchPolicy",
    "FeatureStream",
    "FeatureWrapper",
    "Federation",
    "GymnasiumTeam",
    "JointPolicy",
    "PolicyError",
    "TabularPolicy",
    "TorchPolicy",
    "Transitions",
    "features",
]
