"""One seed, split by purpose, so that its uses do not disturb each other."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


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
