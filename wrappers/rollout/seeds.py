"""One seed, split by purpose, so that its uses do not disturb each other."""

import hashlib
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

_PCG_INCREMENT = 0x5851F42D4C957F2D14057B7EF767814F  # any odd number

MOST_SIDE_BY_SIDE = 256  # compiled copies in an evaluation


class Purpose(IntEnum):
    """What a seed is for."""

    ENVIRONMENT = 0
    POLICY = 1
    FEATURES = 2
    NETWORK = 3
    GLOBALS = 4
    GLOBALS_OF_BATCH = 5


def derive(seed: int, purpose: Purpose, episode: int = 0) -> int:
    """A seed for one purpose and episode: a plain int below 2^31, which every library accepts."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, purpose, episode), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def derive_each(seed: int, purpose: Purpose, episodes: range) -> list[int]:
    """`derive` for many episodes."""
    return [derive(seed, purpose, episode) for episode in episodes]


@dataclass(frozen=True)
class StreamSeeds:
    """The seeds of a stream's episodes. Stored studies resume by them, so they must not change.

    Attributes:
        n_copies: as in `Copies`.
    """

    seed: int
    n_copies: int | None
    first = None

    @property
    def of_compiled_policy(self) -> int:
        return derive(self.seed, Purpose.POLICY)

    def of_each(self, episodes: range) -> Sequence[int]:
        """What `reset` gets for each of these episodes."""
        return derive_each(self.seed, Purpose.ENVIRONMENT, episodes)

    def begin(self, episodes: range) -> tuple[Sequence[int], int]:
        """The seeds of the copies and of the policy, for a batch of episodes."""
        if self.n_copies is None:  # an episode must start alike in a batch of any size
            numbers = episodes
        else:  # one seed serves the whole batch
            batch = episodes.start // self.n_copies
            numbers = range(batch, batch + 1)
        return self.of_each(numbers), derive(self.seed, Purpose.POLICY, numbers[0])


@dataclass(frozen=True)
class EvaluationSeeds:
    """Episode k has the seed `first + k`, and all that is random in it follows from that number.

    A batch of B episodes begins at a seed that is a multiple of B. So a seed also tells which copy
    played the episode, and which were played beside it, on which a policy's draws may depend.

    Attributes:
        seed_others: seeds the generators that no `reset` does.
    """

    first: int
    seed_others: Callable[[int], None]
    of_compiled_policy = derive(0, Purpose.POLICY)  # compiled code mixes in the episode's seed

    def of_each(self, episodes: range) -> Sequence[int]:
        return range(self.first + episodes.start, self.first + episodes.stop)

    def begin(self, episodes: range) -> tuple[Sequence[int], int]:
        """As for a stream. This also seeds the other generators."""
        seed = self.first + episodes.start
        seed_episode(self.seed_others, seed)
        # Actors add each copy's number, so the random policy plays in a copy as it does alone.
        return self.of_each(episodes), (seed + 2**30) % 2**31


def seed_episode(seed_others: Callable[[int], None], seed: int) -> None:
    """Seed the generators that no `reset` does, for the episode with this seed."""
    seed_others(derive(seed, Purpose.GLOBALS))


def seed_batch_globals(seed: int) -> None:
    """Seed the global generators for a batch's policy, after the resets have drawn from them."""
    seed_globals(derive(seed, Purpose.GLOBALS_OF_BATCH))


def first_of_evaluation(seed: int, own_copies: int) -> int:
    """The seed of the first episode. It begins a batch of the environment's own copies."""
    unit = math.lcm(own_copies, MOST_SIDE_BY_SIDE)
    return derive(seed, Purpose.ENVIRONMENT) // 2 // unit * unit  # leaves room for 2^30 episodes


def reseed(generator: np.random.Generator, seed: int) -> None:
    """Restart a PCG64 generator. Making a new one takes as long as a short episode."""
    digest = hashlib.blake2b(b"%d" % seed, digest_size=16).digest()
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": int.from_bytes(digest), "inc": _PCG_INCREMENT},
        "has_uint32": 0,
        "uinteger": 0,
    }


def seed_globals(seed: int) -> None:
    """Seed the generators that a policy uses when it has none of its own."""
    random.seed(seed)
    np.random.seed(seed + 2**31)  # noqa: NPY002 - offset, as torch would draw the same bits
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


def global_draws() -> list[float]:
    """The next number of each generator that `seed_globals` seeds on the CPU."""
    draws = [random.random(), np.random.random()]  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        draws.append(torch.rand(1, device="cpu").item())
    return draws


@contextmanager
def globals_restored() -> Iterator[None]:
    """Put the generators that `seed_globals` seeds back as they were, on leaving."""
    restorers: list[tuple[Any, Any]] = [
        (random.setstate, random.getstate()),
        (np.random.set_state, np.random.get_state()),  # noqa: NPY002
    ]
    if torch := sys.modules.get("torch"):
        restorers.append((torch.set_rng_state, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            restorers.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    try:
        yield
    finally:
        for restore, state in restorers:
            restore(state)
