"""Our ids, each registered with PettingZoo (parallel and AEC) and with Gymnasium."""

from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.utils.conversions import parallel_to_aec

from marlpe.envs.joint_action import JointAction
from marlpe.envs.papers import SyntheticMDP, ThreeStateChain

ENVIRONMENTS = {"marlpe/synthetic-v0": SyntheticMDP, "marlpe/three_state-v0": ThreeStateChain}


def make_aec(id: str, **arguments: Any) -> pettingzoo.AECEnv:
    return parallel_to_aec(ENVIRONMENTS[id](**arguments))


def make_joint_action(task: str, render_mode: None = None, **arguments: Any) -> JointAction:
    return JointAction(ENVIRONMENTS[task](**arguments))


for _id, _make in ENVIRONMENTS.items():
    pettingzoo.register("parallel", _id, _make)
    pettingzoo.register("aec", _id, partial(make_aec, _id))
    gymnasium.register(_id, f"{__name__}:make_joint_action", kwargs={"task": _id})
