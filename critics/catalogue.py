"""The critics by name."""

from marlpe.critics.batch import BatchTD
from marlpe.critics.consensus import ConsensusTD
from marlpe.critics.critic import Critic
from marlpe.critics.local import LocalTD
from marlpe.critics.lstd import ConsensusLSTD
from marlpe.critics.primal_dual import PrimalDualTD

CRITICS: dict[str, type[Critic]] = {
    "lstd": ConsensusLSTD,
    "consensus": ConsensusTD,
    "local": LocalTD,
    "batch": BatchTD,
    "primal-dual": PrimalDualTD,
}
