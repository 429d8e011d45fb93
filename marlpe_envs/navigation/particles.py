"""The compiled physics of cooperative navigation, for one step or many, of one copy or many.

A copy's `bodies` are (3, N, 2): the agents' positions, the landmarks', and the agents' velocities.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.numerics.compiling import kernel, rule

Singles = NDArray[np.float32]

POSITION, LANDMARK, VELOCITY = range(3)
N_ACTIONS = 5  # none, -x, +x, -y, +y
RADIUS = 0.15

_TIME_STEP = 0.1
_DAMPING = 0.25  # the share of its velocity that an agent loses in a step
_THRUST = 5.0
_STIFFNESS = 100.0  # the contact force for each unit of overlap
_SOFTNESS = 0.001  # the width over which that force sets in
_REACH = 0.35  # beyond it, the contact force is below 1e-22
_PUSHES = np.array([[0.0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # each action's direction

# A crowd is chaotic: one sum that is rounded otherwise than in mpe2 grows to order 1 within 200
# steps. So the compiler may not reorder or fuse the arithmetic of motion.
_exact_rule = register_jitable(forceinline=True, _nrt=False, fastmath=False, error_model="numpy")


@rule
def _offset(bodies: Floats, kind: int, j: int, i: int) -> tuple[float, float]:
    """From agent i to the agent or landmark j."""
    return bodies[kind, j, 0] - bodies[POSITION, i, 0], bodies[kind, j, 1] - bodies[POSITION, i, 1]


@rule
def _steer(action: NDArray[Any], force: Floats) -> None:
    """Fill `force`, (2,), from an action: its number, (1,), or how hard each is taken, (5,)."""
    for axis in range(2):
        if len(action) == 1:
            force[axis] = _THRUST * _PUSHES[int(action[0]), axis]
        else:
            force[axis] = _THRUST * (action[2 * axis + 2] - action[2 * axis + 1])


@_exact_rule
def _move(bodies: Floats, actions: NDArray[Any], forces: Floats) -> None:
    """One step of thrust, contact and motion. `forces`, (N, 2), is room to work in."""
    n = len(forces)
    for i in range(n):
        _steer(actions[i], forces[i])
    for i in range(n):
        for j in range(i + 1, n):
            x, y = _offset(bodies, POSITION, j, i)
            if 0 < x * x + y * y < _REACH**2:
                distance = math.sqrt(x * x + y * y)
                overlap = _SOFTNESS * np.logaddexp(0.0, -(distance - 2 * RADIUS) / _SOFTNESS)
                for axis, offset in enumerate((x, y)):
                    push = _STIFFNESS * offset / distance * overlap
                    forces[i, axis] -= push
                    forces[j, axis] += push
    for i in range(n):
        for axis in range(2):
            speed = bodies[VELOCITY, i, axis]
            bodies[POSITION, i, axis] += _TIME_STEP * speed
            bodies[VELOCITY, i, axis] = (1 - _DAMPING) * speed + _TIME_STEP * forces[i, axis]


@rule
def _distance(bodies: Floats, i: int) -> float:
    """From agent i to its own landmark."""
    x, y = _offset(bodies, LANDMARK, i, i)
    return math.sqrt(x * x + y * y)


@rule
def _collisions(bodies: Floats, i: int) -> int:
    """How many other agents agent i touches."""
    count = -1  # it meets itself
    for j in range(bodies.shape[1]):
        x, y = _offset(bodies, POSITION, j, i)
        if x * x + y * y < (2 * RADIUS) ** 2:
            count += 1
    return count


@rule
def _pay(bodies: Floats, local_ratio: float, is_private: bool, rewards: Floats) -> None:
    """Fill the rewards, (N,), as `Navigation` describes them."""
    n = len(rewards)
    if is_private:
        for i in range(n):
            rewards[i] = -_distance(bodies, i) - _collisions(bodies, i)
        return
    uncovered = 0.0  # the sum of each landmark's distance to its nearest agent
    for landmark in range(n):
        nearest = math.inf  # squared
        for i in range(n):
            x, y = _offset(bodies, LANDMARK, landmark, i)
            nearest = min(nearest, x * x + y * y)
        uncovered += math.sqrt(nearest)
    for i in range(n):
        rewards[i] = -(1 - local_ratio) * uncovered - local_ratio * _collisions(bodies, i)


@rule
def _observe(bodies: Floats, observations: Singles) -> None:
    """Fill the observations, (N, 6 N)."""
    n = len(observations)
    for i in range(n):
        x, y = bodies[POSITION, i, 0], bodies[POSITION, i, 1]
        own = observations[i]
        own[0], own[1] = bodies[VELOCITY, i, 0], bodies[VELOCITY, i, 1]
        own[2], own[3] = x, y
        landmarks = own[4:]
        others = own[4 + 2 * n :]
        messages = own[2 + 4 * n :]  # which mpe2 has room for, but nobody sends
        for j in range(n):
            landmarks[2 * j] = bodies[LANDMARK, j, 0] - x
            landmarks[2 * j + 1] = bodies[LANDMARK, j, 1] - y
        for k in range(n - 1):
            j = k if k < i else k + 1
            others[2 * k] = bodies[POSITION, j, 0] - x
            others[2 * k + 1] = bodies[POSITION, j, 1] - y
            messages[2 * k] = 0
            messages[2 * k + 1] = 0


@kernel
def advance(
    bodies: Floats,  # (B, 3, N, 2), changed in place
    actions: NDArray[Any],  # (B, T, N, 1 or 5)
    local_ratio: float,
    is_private: bool,
    observations: Singles,  # (B, T, N, 6 N), filled
    rewards: Floats,  # (B, T, N), filled
) -> None:
    """Take T steps in each of B copies."""
    forces = np.empty((bodies.shape[2], 2))
    for copy in range(len(bodies)):
        for t in range(actions.shape[1]):
            _move(bodies[copy], actions[copy, t], forces)
            _pay(bodies[copy], local_ratio, is_private, rewards[copy, t])
            _observe(bodies[copy], observations[copy, t])


@kernel
def observe(bodies: Floats, observations: Singles) -> None:
    """Fill the observations, (B, N, 6 N), of B copies as they are."""
    for copy in range(len(bodies)):
        _observe(bodies[copy], observations[copy])


@kernel
def measure(bodies: Floats, distances: Floats, collisions: Integers) -> None:
    """Fill each agent's distance to its own landmark and the others that it touches, (B, N)."""
    for copy in range(len(bodies)):
        for i in range(bodies.shape[2]):
            distances[copy, i] = _distance(bodies[copy], i)
            collisions[copy, i] = _collisions(bodies[copy], i)
