"""Networks and decentralized critics. They know arrays, and nothing of environments.

A learner is one short file, such as `local.py`, and has three independent parts:

- The direction, in `direction.py`: what a sample says about the weights.
- The scheme, in the learner's file: what an agent keeps, sends and does with what it hears.
- The network: `network.py` builds it, `topology.py` knows its properties, `rounds.py` draws each
  round, and `channel.py` moves and counts a critic's messages, by the plans of `plans.py`.

`td.py` joins them, through `driver.py`, `sweep.py` and `visit.py` in compiled code, or `plain.py`
for users' rules. `adapter.py` is the door for all input. `ranks.py` and `lockstep.py` add MPI.
"""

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
from marlpe.critics.messaging.channel import Traffic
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
