"""The features that are used when none are given."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from marlpe._core.arrays import Flags, Floats, Integers
from marlpe.wrappers.features.base import Array, FeatureMap, Flattened, WarmUp
from marlpe.wrappers.features.clock import Clock, TimeToGo
from marlpe.wrappers.features.discrete import OneHot, SeenStates, count_states
from marlpe.wrappers.features.expansions import Absolute, Bias, PairLengths, RandomFourier, Squared
from marlpe.wrappers.features.geometry import Closeness
from marlpe.wrappers.features.motion import Geometry
from marlpe.wrappers.features.scaling import NO_CLIP, Pooled, Scaled, Standardised, has_moved
from marlpe.wrappers.features.selection import Selected, relevance

_MOST_CURVED = 128  # numbers, or blocks of them, that get curved features
_N_COSINES = 64
_N_LEADING = 16  # the numbers of a large state that matter most
_SMALLEST_PICTURE = 10_000  # numbers
_MOST_NUMBERS = 2**19  # of any other state, for them to be used one by one
_MOST_STUDIED = 2**24  # numbers of a warm-up, which as floats take 128 MiB
_MOST_IDENTITIES = 32
_N_CLOCK = 3  # the time to go, and the two features of `Clock`

# Least squares takes d^2 operations a sample, and in the own view each agent has a d x d matrix.
_MOST_FEATURES = 2048
_MOST_ENTRIES = 2**23  # in all those matrices, as far as the least counts below allow
_LEAST_STATES = 1024
_MOST_STATES = 4096  # of a `Discrete` space, where most of them occur
_MOST_LINEAR = 1024
_LEAST_LINEAR = 32
_MOST_DOUBLED = 0.7  # of the room. Twice as many features then take twice its memory

_FEWEST_EPISODES = 20  # from which a warm-up knows the range of a number that moves
_SPARE_FACTOR = 4  # features for each state that has yet to be seen, so that few share one
_SINGLE_VARIANCE = 0.02  # against other weights'. A large state's numbers are many, and overfit
_PAID_VARIANCE = 300.0  # the same for the few distances that rewards were found to depend on
_FAINT = 1e-4
_FINAL_OVER_USUAL = 10.0  # in the variance of rewards


class Context(NamedTuple):
    """What the default features go by, besides a warm-up's states.

    Attributes:
        rewards: (T,), those that followed the states.
        n_viewers: 1 in the shared view, and N in the own view.
        starts_differ: whether each episode has numbers of its own, such as the place of a goal.
        is_stream: critics are saved on a stream's default features without the map, so those must
            stay the same in every version, wherever they serve.
        geometry: for an evaluation whose states may hold points in the plane.
    """

    rewards: Floats
    n_viewers: int
    is_markov: bool
    starts_differ: bool = False
    is_stream: bool = False
    geometry: Geometry | None = None

    @property
    def room(self) -> int:
        """About how many features a critic can afford."""
        return min(math.isqrt(_MOST_ENTRIES // self.n_viewers), _MOST_FEATURES)


class Default(NamedTuple):
    """A fitted map, and how to fit a value function with it.

    Attributes:
        penalised: (d,), each feature's share of a ridge, or 0 if that must leave it alone.
        is_unsized: (d,), where the warm-up cannot tell the feature's size. Its share is then for
            a size of 1, and must be multiplied by its usual square.
        lam: the decay of the traces.
    """

    features: FeatureMap
    penalised: Floats
    is_unsized: Flags
    lam: float = 0.8


@dataclass(frozen=True, eq=False)
class PerAgent(FeatureMap):
    """In the own view: a fitted map's k features in a block for each agent, (..., N, N k)."""

    features: FeatureMap

    def apply(self, states: Array, step: Array) -> Floats:
        features = self.features.apply(states, step)
        *batch, n_agents, k = features.shape
        blocks = np.zeros((*batch, n_agents * n_agents, k))
        blocks[..., :: n_agents + 1, :] = features  # the diagonal
        return blocks.reshape(*batch, n_agents, n_agents * k)


def default_features(warm_up: WarmUp, context: Context) -> Default:
    """One-hot features for a `Discrete` state, and curved ones of any other, with the clock."""
    default = _for_states(warm_up, context)
    if not 1 < context.n_viewers <= _MOST_IDENTITIES:
        return default
    # A clock for each agent, so that like observers can differ in value.
    clocks = PerAgent(((Bias() >> TimeToGo()) + Clock()).fit(warm_up))
    both = _side_by_side([default, _part(clocks, np.zeros(_N_CLOCK * context.n_viewers))])
    return both._replace(lam=default.lam)


def follows_rewards(warm_up: WarmUp, context: Context) -> bool:
    """Whether the default features are chosen for how well they fit the warm-up's rewards."""
    is_large = warm_up.states[0].size > _MOST_CURVED
    return is_large or bool(context.geometry and context.geometry.paid)


def _for_states(warm_up: WarmUp, context: Context) -> Default:
    space = warm_up.space
    if space is None or not _can_afford_table(warm_up, int(space.n), context):
        return _with_clock(_for_numbers(warm_up, context), warm_up, context)
    if context.is_markov and warm_up.horizon is None and space.n <= _MOST_FEATURES:
        # Any value function fits, so nothing needs help. The constant speeds up TD's steps.
        return _part((OneHot() + Bias()).fit(warm_up), np.zeros(space.n + 1))._replace(lam=0.0)
    return _with_clock(_unit_part(OneHot(), warm_up), warm_up, context)


def _can_afford_table(warm_up: WarmUp, n_states: int, context: Context) -> bool:
    """Whether each state of a `Discrete` space gets a feature of its own."""
    if n_states <= max(context.room, _LEAST_STATES):
        return True
    if context.is_stream or context.n_viewers > 1 or n_states > _MOST_STATES:
        return False
    # It is slow, but worth that if so many states occur that they would crowd a smaller table.
    return sum(count_states(warm_up.states[:, None])) > context.room / 2


def _for_numbers(warm_up: WarmUp, context: Context) -> Default:
    """For states that are arrays, or the numbers of a huge `Discrete` space."""
    size = warm_up.states[0].size
    is_picture = warm_up.axes > 1 and size > _SMALLEST_PICTURE
    if is_picture or size > _MOST_NUMBERS:
        return _for_blocks(warm_up)
    as_vector = Flattened().fit(warm_up)
    if size <= _MOST_CURVED:
        vectors = replace(warm_up, states=as_vector(warm_up.states))
        parts = _for_few(vectors, context) + _for_whole_numbers(vectors, context)
        return _after(as_vector, parts)
    blocks = _for_blocks(warm_up)
    rows = slice(None, None, math.ceil(warm_up.states.size / _MOST_STUDIED))
    vectors = replace(warm_up, states=as_vector(warm_up.states[rows]), times=warm_up.times[rows])
    points = _for_points(vectors, context.geometry)
    room = context.room - sum(len(part.penalised) for part in [blocks, *points])
    parts = _for_many(vectors, context.rewards[rows], room) + points
    parts += _for_whole_numbers(vectors, context)
    return _side_by_side([blocks, _after(as_vector, parts)])


def _for_blocks(warm_up: WarmUp) -> Default:
    """Curved features of a coarse grid. Its neighbouring blocks are no (x, y) pairs."""
    pool = Pooled(_MOST_CURVED).fit(warm_up)
    return _after(pool, _curved(replace(warm_up, states=pool(warm_up.states))))


def _for_few(warm_up: WarmUp, context: Context) -> list[Default]:
    """Curved features of all the numbers, and linear ones of those whose range is unknown."""
    minima = []
    if not (context.geometry and context.geometry.paid):  # then any lesser of two may matter
        minima.append(_scaled_part(PairLengths() >> Standardised(), warm_up))
    parts = _curved(warm_up) + minima + _for_points(warm_up, context.geometry)
    n_episodes = np.count_nonzero(warm_up.times == 0) / context.n_viewers
    has_episodes = n_episodes >= _FEWEST_EPISODES
    moved = has_moved(warm_up.states)
    if context.is_stream and (has_episodes or (moved.all() and not context.starts_differ)):
        return parts
    is_known = moved & has_episodes
    if is_known.all():
        return parts
    unknown = np.flatnonzero(~is_known)
    # Few episodes support little but a linear fit, so that gets as much prior variance as the rest.
    share = len(is_known) / sum(len(part.penalised) for part in parts)
    return [*parts, _linear(unknown, np.full(len(unknown), share), warm_up)]


def _for_many(warm_up: WarmUp, rewards: Floats, room: int) -> list[Default]:
    """Features of single numbers, which pooling would lose. Those that go with the reward lead.

    Where the numbers outnumber the episodes, that is also what lets a critic find the right ones.
    """
    scores = relevance(warm_up.states, rewards)
    most = np.clip(room, _LEAST_LINEAR, _MOST_LINEAR)
    best = np.argsort(-scores, kind="stable")[:most]
    leading = Selected(best[:_N_LEADING]) >> Standardised() >> (Flattened() + Absolute())
    # A weight's prior variance is small, unless its number stands out or all but gives the reward.
    favour = np.square(scores[best] / (1.01 - scores[best]))  # signal over noise, squared
    standing = favour / favour.mean() if favour.any() else 1.0
    variances = _SINGLE_VARIANCE * (1 + standing) + favour
    return [_scaled_part(leading, warm_up), _linear(best, 1 / variances, warm_up)]


def _for_points(warm_up: WarmUp, geometry: Geometry | None) -> list[Default]:
    """The lengths of points, and the distances that are paid for: now, and a few steps ahead."""
    if geometry is None:
        return []
    ahead, lengths, paid = geometry
    closeness = Closeness.for_distances(lengths(warm_up.states))
    near = (lengths >> (Flattened() + closeness)) + (ahead >> lengths >> closeness)
    parts = [_scaled_part(near >> Standardised(), warm_up)]
    if paid is None:
        return parts
    costs = (paid + (ahead >> paid)) >> (Flattened() + Squared()) >> Standardised()
    if warm_up.horizon:
        # A good policy soon makes up for a bad position, and a poor one does not. So the value
        # need not be in proportion to the time to go, and its square is there too.
        costs >>= Flattened() + ((Flattened() + Bias()) >> TimeToGo())
    favoured = _scaled_part(costs, warm_up)
    return [*parts, favoured._replace(penalised=favoured.penalised / _PAID_VARIANCE)]


def _for_whole_numbers(warm_up: WarmUp, context: Context) -> list[Default]:
    """A feature for each state, if states are whole numbers and few enough of them occur."""
    states = warm_up.states
    if not states.size or any(np.any(state % 1) for state in states):
        return []
    n_seen, n_unseen = count_states(states)
    n_spare = math.ceil(min(_SPARE_FACTOR * (n_unseen + n_seen / 4), context.room))
    if warm_up.space is not None:  # its numbers say little, so a crowded table is better than none
        n_spare = max(min(n_spare, context.room - n_seen), _LEAST_STATES)
    elif n_seen + n_unseen <= context.room / 2:
        n_spare = min(n_spare, context.room // 2)
    else:
        return []
    table = _unit_part(SeenStates(n_spare), warm_up)
    # A stronger ridge leaves to the other features what they can fit, since those generalise.
    return [table._replace(penalised=np.sqrt(table.penalised))]


def _curved(warm_up: WarmUp) -> list[Default]:
    return [
        _scaled_part(Standardised() >> (Flattened() + Absolute()), warm_up),
        _unit_part(Standardised() >> RandomFourier(_N_COSINES), warm_up),
    ]


def _linear(places: Integers, penalised: Floats, warm_up: WarmUp) -> Default:
    """Numbers with no clip, however far they stray from the warm-up's.

    They are so faint that they cannot upset TD's steps. Least squares is blind to their size.
    """
    selected = Selected(places)
    seen = replace(warm_up, states=selected(warm_up.states))
    usual = Standardised().fit_vectors(seen)
    # The mean of a constant may be off by rounding, which would pass for a very small number.
    centre = np.where(has_moved(seen.states), usual.mean, seen.states[0])
    faint = selected >> Standardised(centre, usual.scale / _FAINT, NO_CLIP)
    return Default(faint, penalised, is_unsized=np.ones(len(places), bool))


def _with_clock(part: Default, warm_up: WarmUp, context: Context) -> Default:
    """The part and a constant, times the time to go; then the clock."""
    time_to_go = TimeToGo(warm_up.gamma, warm_up.horizon)
    features = ((part.features + Bias().fit(warm_up)) >> time_to_go) + Clock().fit(warm_up)
    clock = 0, _N_CLOCK
    timed = Default(features, np.pad(part.penalised, clock), np.pad(part.is_unsized, clock))
    can_double = len(part.penalised) <= _MOST_DOUBLED * context.room
    if can_double and _pays_at_the_limit(warm_up, context.rewards):
        return _side_by_side([part, timed])  # such a reward does not fade with the time to go
    return timed


def _pays_at_the_limit(warm_up: WarmUp, rewards: Floats) -> bool:
    """Whether the last step before the time limit pays a score that dwarfs the other rewards."""
    is_last = warm_up.times + 1 == warm_up.horizon
    if is_last.all() or not is_last.any():
        return False
    final = rewards[is_last]
    return bool(np.ptp(final) > 0 and final.var() > _FINAL_OVER_USUAL * rewards[~is_last].var())


def _scaled_part(features: FeatureMap, warm_up: WarmUp) -> Default:
    """Standardised features, scaled so that they do not slow TD's steps for the others."""
    part = _unit_part(features, warm_up)
    return part._replace(features=part.features >> Scaled(1 / math.sqrt(len(part.penalised) or 1)))


def _unit_part(features: FeatureMap, warm_up: WarmUp) -> Default:
    """Features whose vector has about length 1. Each one's share of a ridge is its usual square."""
    fitted = features.fit(warm_up)
    size = fitted(warm_up.states[0]).size
    return _part(fitted, np.ones(size) / size)


def _part(features: FeatureMap, penalised: Floats) -> Default:
    return Default(features, penalised, is_unsized=np.zeros(len(penalised), bool))


def _side_by_side(parts: list[Default]) -> Default:
    maps, penalised, is_unsized, _ = zip(*parts, strict=True)
    return Default(reduce(add, maps), np.concatenate(penalised), np.concatenate(is_unsized))


def _after(first: FeatureMap, parts: list[Default]) -> Default:
    """The parts side by side, all fed by `first`."""
    joined = _side_by_side(parts)
    return joined._replace(features=first >> joined.features)
