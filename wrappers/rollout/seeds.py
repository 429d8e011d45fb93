"""One seed, split by purpose, so that its uses do not disturb each other."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

_PCG_INCREMENT = 0x5851F42D4C957F2D14057B7EF767814F  # any odd number


class Purpose(IntEnum):
    """What a seed is for."""

    ENVIRONMENT = 0
    POLICY = 1
    FEATURES = 2
    NETWORK = 3
    GLOBALS = 4


def derive(seed: int, purpose: Purpose, episode: int = 0) -> int:
    """A seed for one purpose and episode: a plain int below 2^31, which every library accepts."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, purpose, episode), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def derive_each(seed: int, purpose: Purpose, episodes: range) -> list[int]:
    """`derive` for many episodes."""
    return [derive(seed, purpose, episode) for episode in episodes]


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
