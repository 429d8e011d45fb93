"""Train five decentralized critics on one stream, and print each one's error beside its rounds.

The task is the local-TD paper's: 20 agents on a ring, each with rewards of its own. The error is
the distance of the agents' weights from the exact TD fixed point, relative to its length.
"""

import numpy as np

from marlpe import FeatureStream, Network
from marlpe.critics import BatchTD, ConsensusLSTD, ConsensusTD, LocalTD, PrimalDualTD
from marlpe.envs import SyntheticMDP, solve

GAMMA = 0.99

env = SyntheticMDP()
stream = FeatureStream(env, gamma=GAMMA, features=env.features, seed=0)
samples = stream.take(10_000)
target = solve(env, gamma=GAMMA).fixed_point(env.features)

common = {"network": Network.ring(stream.agents), "n_features": stream.n_features, "gamma": GAMMA}
critics = {
    "consensus TD": ConsensusTD(**common, step_size=0.07),
    "primal-dual TD": PrimalDualTD(**common, step_size=0.07),
    "local TD, K = 50": LocalTD(**common, step_size=0.07, local_steps=50),
    "batch TD, M = 50": BatchTD(**common, step_size=3.5, batch_size=50),
    "local TD, then agree": LocalTD(**common, step_size=0.07, local_steps=None),
    "LSTD, then agree": ConsensusLSTD(**common),
}

print(f"{'critic':<22}{'error':>8}{'rounds':>9}{'floats':>12}")
for name, critic in critics.items():
    critic.update(samples)
    if critic.traffic.rounds == 0:  # these two have not talked yet
        critic.agree()
    distances = np.linalg.norm(critic.weights - target, axis=1)
    error = np.sqrt(np.mean(distances**2)) / np.linalg.norm(target)
    print(f"{name:<22}{error:>8.2%}{critic.traffic.rounds:>9,}{critic.traffic.floats:>12,}")
