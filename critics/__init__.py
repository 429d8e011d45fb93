"""Networks and decentralized critics. They know arrays, and nothing of environments."""

from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics.base.critic import Critic
from marlpe.critics.checkpoint import load
from marlpe.critics.conformance import check_critic
from marlpe.critics.learners.batch import BatchTD
from marlpe.critics.learners.consensus import ConsensusTD
from marlpe.critics.learners.corrected import CorrectedLocalTD
from marlpe.critics.learners.custom import CustomTD
from marlpe.critics.learners.local import LocalTD
from marlpe.critics.learners.lstd import ConsensusLSTD
from marlpe.critics.learners.neural.critic import NeuralTD
from marlpe.critics.learners.primal_dual import PrimalDualTD
from marlpe.critics.learners.push_sum import PushSumTD
from marlpe.critics.learners.tdc import ConsensusTDC
from marlpe.critics.learners.tracking import TrackingTD
from marlpe.critics.messaging.messages import Traffic
from marlpe.critics.network import Network
from marlpe.critics.rules.schedules import Harmonic, InverseSqrt

__all__ = [
    "BatchTD",
    "ConsensusLSTD",
    "ConsensusTD",
    "ConsensusTDC",
    "CorrectedLocalTD",
    "Critic",
    "CustomTD",
    "DivergenceError",
    "Harmonic",
    "InverseSqrt",
    "LocalTD",
    "Network",
    "NeuralTD",
    "PrimalDualTD",
    "PushSumTD",
    "TrackingTD",
    "Traffic",
    "Transitions",
    "check_critic",
    "load",
]
