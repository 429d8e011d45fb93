"""The critics by name."""

from marlpe.critics.base.critic import Critic
from marlpe.critics.learners.batch import BatchTD
from marlpe.critics.learners.consensus import ConsensusTD
from marlpe.critics.learners.corrected import CorrectedLocalTD
from marlpe.critics.learners.local import LocalTD
from marlpe.critics.learners.lstd import ConsensusLSTD
from marlpe.critics.learners.neural.critic import NeuralTD
from marlpe.critics.learners.primal_dual import PrimalDualTD
from marlpe.critics.learners.push_sum import PushSumTD
from marlpe.critics.learners.tdc import ConsensusTDC
from marlpe.critics.learners.tracking import TrackingTD

CRITICS: dict[str, type[Critic]] = {
    "lstd": ConsensusLSTD,
    "consensus": ConsensusTD,
    "local": LocalTD,
    "batch": BatchTD,
    "primal-dual": PrimalDualTD,
    "tracking": TrackingTD,
    "corrected": CorrectedLocalTD,
    "push-sum": PushSumTD,
    "tdc": ConsensusTDC,
    "neural": NeuralTD,
}
