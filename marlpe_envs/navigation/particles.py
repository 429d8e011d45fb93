"""The compiled physics of cooperative navigation, for one step or many, of one copy or many.

A copy's `bodies` are (3, N, 2): the agents' positions, the landmarks', and the agents' velocities.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from marlpe._core.arrays import Floats, Integers
from marlpe._core.compiling import kernel, rule

Singles = NDArray[np.float32]

POSITION, LANDMARK, VELOCITY = range(3)
N_ACTIONS = 5  # none, -x, +x, -y, +y
RADIUS = 0.15

_TIME_STEP, _DAMPING, _THRUST = 0.1, 0.25, 5.0
_STIFFNESS, _SOFTNESS = 100.0, 0.001
_REACH = 0.35  # beyond it, the contact force is below 1e-22
_PUSHES = np.array([[0.0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])

# A crowd is chaotic: one sum that is rounded otherwise than in mpe2 grows to order 1 within 200
# steps. So the compiler may not reorder or fuse the arithmetic of motion.
_exact_rule = register_jitable(forceinline=True, _nrt=False, fastmath=False, error_model="numpy")


@rule
def _offset(bodies: Floats, kind: int, j: int, i: int) -> tuple[float, float]:
    """From agent i to the agent or landmark j."""
    return bodies[kind, j, 0] - bodies[POSITION, i, 0], bodies[kind, j, 1] - bodies[POSITION, i, 1]


@rule
def _steer(action: NDArray[Any], force: Floats) -> None:
    """An action is its number, (1,), or how hard each of the five is taken, (5,)."""
    for axis in range(2):
        if len(action) == 1:
            force[axis] = _THRUST * _PUSHES[int(action[0]), axis]
        else:
            force[axis] = _THRUST * (action[2 * axis + 2] - action[2 * axis + 1])


@_exact_rule
def _move(bodies: Floats, actions: NDArray[Any], forces: Floats) -> None:
    n = len(forces)
    for i in range(n):
        _steer(actions[i], forces[i])
    for i in range(n):
        for j in range(i + 1, n):
            x, y = _offset(bodies, POSITION, j, i)
            if 0 < x * x + y * y < _REACH**2:
                apart = math.sqrt(x * x + y * y)
                overlap = _SOFTNESS * np.logaddexp(0.0, -(apart - 2 * RADIUS) / _SOFTNESS)
                for axis, offset in enumerate((x, y)):
                    push = _STIFFNESS * offset / apart * overlap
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
    count = -1  # it meets itself
    for j in range(bodies.shape[1]):
        x, y = _offset(bodies, POSITION, j, i)
        count += x * x + y * y < (2 * RADIUS) ** 2
    return count


@rule
def _pay(bodies: Floats, local_ratio: float, is_private: bool, rewards: Floats) -> None:
    n, uncovered = len(rewards), 0.0
    if is_private:
        for i in range(n):
            rewards[i] = -_distance(bodies, i) - _collisions(bodies, i)
        return
    for landmark in range(n):
        nearest = math.inf
        for i in range(n):
            x, y = _offset(bodies, LANDMARK, landmark, i)
            nearest = min(nearest, x * x + y * y)
        uncovered += math.sqrt(nearest)
    for i in range(n):
        rewards[i] = -(1 - local_ratio) * uncovered - local_ratio * _collisions(bodies, i)


@rule
def _observe(bodies: Floats, seen: Singles) -> None:
    n = len(seen)
    for i in range(n):
        x, y = bodies[POSITION, i, 0], bodies[POSITION, i, 1]
        own = seen[i]
        own[0], own[1], own[2], own[3] = bodies[VELOCITY, i, 0], bodies[VELOCITY, i, 1], x, y
        landmarks, others, silence = own[4:], own[4 + 2 * n :], own[2 + 4 * n :]
        for j in range(n):
            landmarks[2 * j] = bodies[LANDMARK, j, 0] - x
            landmarks[2 * j + 1] = bodies[LANDMARK, j, 1] - y
        for k in range(n - 1):
            j = k + (k >= i)
            others[2 * k] = bodies[POSITION, j, 0] - x
            others[2 * k + 1] = bodies[POSITION, j, 1] - y
            silence[2 * k] = silence[2 * k + 1] = 0  # mpe2 has messages here, which nobody sends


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
