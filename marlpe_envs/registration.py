"""Our ids, each registered with PettingZoo (parallel and AEC) and with Gymnasium."""

from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.utils.conversions import parallel_to_aec

from marlpe.envs.joint_action import JointAction
from marlpe.envs.navigation.environment import Navigation
from marlpe.envs.tabular.garnet import Garnet
from marlpe.envs.tabular.papers import SyntheticMDP, ThreeStateChain

ENVIRONMENTS: dict[str, Any] = {
    "marlpe/garnet-v0": Garnet,
    "marlpe/navigation-v0": Navigation,
    "marlpe/synthetic-v0": SyntheticMDP,
    "marlpe/three_state-v0": ThreeStateChain,
}


def make_parallel(task: str, **arguments: Any) -> pettingzoo.ParallelEnv:
    if not ENVIRONMENTS[task].metadata["render_modes"]:
        render_mode = arguments.pop("render_mode", None)
        if render_mode is not None:
            raise ValueError(f"{task} has nothing to draw, so render_mode must be None")
    return ENVIRONMENTS[task](**arguments)


def make_aec(task: str, **arguments: Any) -> pettingzoo.AECEnv:
    return parallel_to_aec(make_parallel(task, **arguments))


def make_joint_action(task: str, **arguments: Any) -> JointAction:
    return JointAction(make_parallel(task, **arguments))


for _id in ENVIRONMENTS:
    pettingzoo.register("parallel", _id, partial(make_parallel, _id))
    pettingzoo.register("aec", _id, partial(make_aec, _id))
    gymnasium.register(_id, f"{__name__}:make_joint_action", kwargs={"task": _id})
