"""What the motion in a warm-up shows: where states are heading, and which distances are paid for.

Rewards often depend on the distance between two points of the state, on the nearest of a group, or
on the one that a goal selects. A state of 50 numbers has thousands of such distances, of which a
few matter. States move little in a step, so the rewards of 20 episodes would match many of them by
chance. The changes from step to step are hundreds of separate tests, so those are compared.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, compress, product
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe._core.steps import Steps
from marlpe.wrappers.features.geometry import NO_PLACE, Closeness, Distances, LookAhead
from marlpe.wrappers.features.scaling import Standardised, has_moved
from marlpe.wrappers.features.selection import SHARE_USED, relevance

_NO_GOAL = (NO_PLACE, 0.0)

_STEP_RANGE = (100, 600)  # that are studied
_MOST_NUMBERS = 1024  # in a state
_MOST_LEVELS = 6  # a number with more values is a coordinate, and one with fewer may name a goal

_STEPS_AHEAD = 3
_RIDGE = 1e-3  # for each step, in the fit of the next state

_MOST_LENGTHS = 48
_MOST_FIXED = 16
_ROUNDING = 1e-5  # of float32, after a few operations
_MOST_POINTS = 64  # among which distances are sought
_LARGEST_GROUP = 8
_MOST_GOALS = 32
_MOST_GOAL_CHANGES = 0.1  # as a share of steps
_MOST_REWARDS = 8  # of different agents
_USUAL_CHANGES = 0.9  # the share of a reward's changes that are not taken for events

_MOST_FOUND = 16
_OVER_CHANCE = 1.5  # how much more than the best of many unrelated distances one must explain
_NEGLIGIBLE = 1e-3  # as a share of a variance


class Geometry(NamedTuple):
    """Maps of a state's numbers, as one vector.

    Attributes:
        ahead: the state a few steps on.
        lengths: those of its points, and the distances between points that stay fixed.
        paid: the distances that rewards depend on, if any were found.
    """

    ahead: LookAhead
    lengths: Distances
    paid: Distances | None


def find_geometry(steps: Steps) -> Geometry | None:
    """That of a warm-up, or `None` unless it has enough steps, and points that move."""
    motion = _motion_of(steps)
    if motion is None:
        return None
    return Geometry(_look_ahead(motion), _lengths(motion), _paid_distances(motion))


class _Group(NamedTuple):
    """A row of `Distances.groups`. By default it is one point, whose distance is its length."""

    first: int
    spacing: int = 0
    n_points: int = 1
    centre: int = NO_PLACE


@dataclass(frozen=True)
class _Motion:
    """T steps, in order.

    Attributes:
        states, next_states: (T, k).
        rewards: (T, N), of a few agents.
        later: the rows that hold the step after that of the row before.
    """

    states: Floats
    next_states: Floats
    rewards: Floats
    later: Integers

    @cached_property
    def is_coordinate(self) -> Flags:
        """(k,): which numbers take many values."""
        ordered = np.sort(self.next_states, axis=0)
        return np.count_nonzero(np.diff(ordered, axis=0), axis=0) >= _MOST_LEVELS

    @property
    def points(self) -> Integers:
        """The places at which an (x, y) could start."""
        return np.flatnonzero(self.is_coordinate[:-1] & self.is_coordinate[1:])

    def distances(self, groups: list[_Group]) -> Floats:
        """Those in the next states, (T, n)."""
        return _without_goals(groups)(self.next_states)

    def changes(self, series: Floats) -> Floats:
        """For series, (n, T): the change into each of the later steps, less their mean."""
        changes = np.diff(series).take(self.later - 1, axis=1)
        changes -= changes.mean(1, keepdims=True)
        return changes


def _motion_of(steps: Steps) -> _Motion | None:
    size = math.prod(steps.states.shape[steps.present.ndim :])
    if size > _MOST_NUMBERS:
        return None
    fewest, most = _STEP_RANGE
    n_steps = min(SHARE_USED * len(steps.ends), most / steps.present[0].size)
    steps = steps.rows(slice(math.ceil(n_steps)))
    states, next_states, rewards = steps.states, steps.next_states, steps.rewards
    follows = steps.times > 0
    if steps.present.ndim == 2:  # one agent's steps after another's
        is_present = steps.present.T
        states = states.swapaxes(0, 1)[is_present]
        next_states = next_states.swapaxes(0, 1)[is_present]
        rewards = rewards.T[is_present, None]
        follows = (follows & np.roll(is_present, 1, axis=1))[is_present]
    states = states.reshape(len(rewards), size).astype(float)
    next_states = next_states.reshape(len(rewards), size).astype(float)
    rewards = rewards[:, :: math.ceil(rewards.shape[1] / _MOST_REWARDS)]
    motion = _Motion(states, next_states, rewards, 1 + np.flatnonzero(follows[1:]))
    moves = np.isfinite(next_states).all() and (states != next_states).any()
    return motion if moves and len(motion.later) >= fewest and len(motion.points) else None


def _look_ahead(motion: _Motion) -> LookAhead:
    """The state a few steps on, if its coordinates keep moving as least squares predicts."""
    states = motion.states
    scale = np.where(has_moved(states), states.std(0), 1.0)
    standardised = Standardised(states.mean(0), scale)
    inputs = standardised(states) * has_moved(states)
    moves = (motion.next_states - states) * motion.is_coordinate
    gram = inputs.T @ inputs + _RIDGE * len(inputs) * np.eye(inputs.shape[1])
    return LookAhead(standardised, _STEPS_AHEAD * np.linalg.solve(gram, inputs.T @ moves))


def _lengths(motion: _Motion) -> Distances:
    """The lengths of points, and the distances between points that stay fixed in an episode.

    Those tell the layout of an episode, such as how close its landmarks are to each other.
    """
    places: list[int] = []  # each run of coordinates is read as points from its start
    for place in motion.points.tolist():
        if not places or place > places[-1] + 1:
            places.append(place)
    groups = _distinct(motion, [_Group(place) for place in places], _MOST_LENGTHS)
    if pairs := _pairs(places[:_MOST_POINTS]):
        distances = motion.distances(pairs).T
        is_fixed = motion.changes(distances).std(1) < _ROUNDING * distances.std(1)
        groups += _distinct(motion, list(compress(pairs, is_fixed)), _MOST_FIXED)
    return _without_goals(groups)


def _distinct(motion: _Motion, groups: list[_Group], most: int) -> list[_Group]:
    """Those that repeat no other's distance. Beyond `most`, those that go most with the rewards."""
    if not groups:
        return []
    distances = motion.distances(groups)
    means = distances.mean(0)
    is_repeat = np.tril(np.isclose(means, means[:, None], rtol=_ROUNDING, atol=0), -1).any(1)
    closeness = Closeness.for_distances(distances)(distances)
    chosen = _most_relevant(closeness[:, ~is_repeat], motion.rewards, most)
    return [groups[place] for place in np.flatnonzero(~is_repeat)[chosen]]


def _pairs(points: list[int]) -> list[_Group]:
    return [_Group(point, centre=centre) for centre, point in combinations(points, 2)]


def _without_goals(groups: list[_Group]) -> Distances:
    return Distances(_as_array(groups), np.array([_NO_GOAL] * len(groups)))


def _as_array(groups: list[_Group]) -> Integers:
    """(n, 4), also for n = 0."""
    return np.array(groups, np.int64).reshape(-1, len(_Group._fields))


def _most_relevant(columns: Floats, rewards: Floats, count: int) -> Integers:
    """Those of the columns, (T, n), that go most with the rewards, (T, N), in their own order."""
    scores = np.sum([relevance(columns, each) for each in rewards.T], axis=0)
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _paid_distances(motion: _Motion) -> Distances | None:
    """The distances that best explain how rewards change from step to step, if any do."""
    reward_changes = _without_events(motion.changes(motion.rewards.T))
    lengths = motion.distances([_Group(place) for place in motion.points])
    likely = _most_relevant(motion.changes(lengths.T).T, reward_changes.T, _MOST_POINTS)
    candidates = _candidates(motion, motion.points[likely].tolist())
    found = _select(motion.changes(candidates(motion.next_states).T), reward_changes)
    return Distances(candidates.groups[found], candidates.goals[found]) if found else None


def _without_events(changes: Floats) -> Floats:
    """Changes, (N, T), clipped so that rare jumps, as by collisions, count for little."""
    limit = np.quantile(np.abs(changes), _USUAL_CHANGES, axis=1, keepdims=True)
    clipped = changes.clip(-limit, limit)
    return clipped - clipped.mean(1, keepdims=True)


def _candidates(motion: _Motion, points: list[int]) -> Distances:
    """All the distances that are worth a try."""
    singles = [_Group(point) for point in points]
    spaced = _evenly_spaced(points)
    neighbours = [group for group in spaced if group.spacing == 2]
    # There may be tens of thousands of these, so they are made as one array.
    around_points = _as_array(neighbours).repeat(len(points), axis=0)
    around_points[:, -1] = np.tile(points, len(neighbours))
    unconditional = np.vstack([_as_array(singles + spaced + _pairs(points)), around_points])
    selected = []
    goals = []
    possible_goals = _goals(motion)
    goal_places = {place for place, _ in possible_goals}
    for group, (place, value) in product(singles + neighbours, possible_goals):
        if goal_places.issuperset(range(place, place + group.n_points)):
            selected.append(group)
            goals.append((place, value))
    no_goals = np.tile(_NO_GOAL, (len(unconditional), 1))
    return Distances(np.vstack([unconditional, _as_array(selected)]), np.vstack([no_goals, *goals]))


def _evenly_spaced(points: list[int]) -> list[_Group]:
    """All such groups of two or more points.

    Like things are listed one after another, or at the same place of each agent's observation.
    """
    is_point = set(points)
    groups = []
    for first, second in combinations(points, 2):
        spacing = second - first
        for count in range(2, _LARGEST_GROUP + 1):
            if spacing == 1 or first + spacing * (count - 1) not in is_point:
                break
            groups.append(_Group(first, spacing, count))
    return groups


def _goals(motion: _Motion) -> list[tuple[int, float]]:
    """The places and values of numbers that take few values, and seldom change in an episode."""
    states = motion.next_states
    is_steady = (states != motion.states).mean(0) < _MOST_GOAL_CHANGES
    places = np.flatnonzero(is_steady & ~motion.is_coordinate & (np.ptp(states, axis=0) > 0))
    goals = [(place, value) for place in places.tolist() for value in np.unique(states[:, place])]
    return goals[:_MOST_GOALS]


def _select(candidates: Floats, targets: Floats) -> list[int]:
    """Forward selection among series, (n, T), for a least-squares fit of the targets, (N, T).

    Each round takes the candidate that explains most of what those before it have left.
    """
    n_candidates, n_steps = candidates.shape
    # Of the part of each candidate that is new. A copy of a chosen one must not divide by zero.
    sizes = np.einsum("nt,nt->n", candidates, candidates) * (1 + _NEGLIGIBLE) + np.finfo(float).tiny
    matches = candidates @ targets.T
    chance_share = _OVER_CHANCE * 2 * math.log(n_candidates + 1) / n_steps
    negligible = _NEGLIGIBLE * np.square(targets).sum()
    basis = np.zeros((0, n_steps))
    found: list[int] = []
    while len(found) < _MOST_FOUND:
        gains = np.square(matches).sum(1) / sizes
        best = int(gains.argmax())
        if gains[best] <= max(chance_share * np.square(targets).sum(), negligible):
            break
        found.append(best)
        direction = candidates[best] - (basis @ candidates[best]) @ basis
        direction /= np.linalg.norm(direction)
        basis = np.vstack([basis, direction])
        overlaps = candidates @ direction
        explained = targets @ direction
        targets = targets - np.outer(explained, direction)
        matches -= np.outer(overlaps, explained)
        sizes -= np.square(overlaps)
    return found
