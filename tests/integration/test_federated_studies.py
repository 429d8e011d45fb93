"""The claims of the two studies of federated TD, on fewer trials."""

from pathlib import Path

import numpy as np
import pytest

from marlpe import Study
from marlpe.envs import Garnet, solve
from marlpe.wrappers import FeatureStream

STUDIES = Path(__file__).parents[2] / "examples" / "studies"


def curves(name, metric, **changes):
    results = Study.load(STUDIES / name, plots=[], **changes).run(workers=1)
    return [run.curves[metric] for run in results.runs]


def test_with_like_agents_the_squared_error_falls_as_one_over_their_number():
    changes = {"env_kwargs": {"n_agents": [1, 64]}, "trials": 3}
    one, many = curves("federated-speedup.toml", "mean_squared_error", **changes)
    assert 32 < one[:, -20:].mean() / many[:, -20:].mean() < 128


def test_with_unlike_agents_local_td_has_the_predicted_bias_and_the_correction_removes_it():
    task = {"n_states": 10, "n_features": 4, "branching": 2, "heterogeneity": 1}
    changes = {"env_kwargs": task, "trials": 1, "every": 150_000}
    local, corrected = curves("federated-bias.toml", "relative_error", **changes)
    assert corrected[0, -1] < 0.1 * local[0, -1]

    # In a round agent i goes the share I - (I - a A_i)^K of the way to its own fixed point.
    env = Garnet(**task)
    solution = solve(env, gamma=0.8)
    shares, moves = [], []
    for own in solution.agents:
        matrix, vector = own.equations(env.features)
        shares.append(np.eye(4) - np.linalg.matrix_power(np.eye(4) - 0.01 * matrix, 2000))
        moves.append(shares[-1] @ np.linalg.solve(matrix, vector))
    target = solution.fixed_point(env.features)
    bias = np.linalg.solve(sum(shares), sum(moves)) - target
    before_averaging = local[0, 1]
    assert before_averaging == pytest.approx(np.linalg.norm(bias) / np.linalg.norm(target), rel=0.3)


def test_in_a_federation_the_bellman_error_has_each_agents_own_reward():
    learner = {"critic": "local", "step_size": 1e-12}  # so the values stay 0
    task = {"n_agents": 4, "heterogeneity": 1}
    study = Study(
        env=Garnet, env_kwargs=task, view="own", learners=[learner], metrics="msbe", trials=1
    )
    (run,) = study.run(workers=1).runs
    rewards = (
        FeatureStream(Garnet(**task), view="own", features=np.ones((30, 1))).take(10**4).rewards
    )
    assert run.curves["msbe"][0, -1] == pytest.approx(np.square(rewards).mean(), rel=0.02)
