"""What the environment's `info` told of each episode."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from marlpe._core.infos import Value, as_column, has_value, never_came
from marlpe._core.steps import Steps
from marlpe.estimators.base import Columns, Estimator, info_column
from marlpe.text import counted

_EPISODES_FOR_A_SLIP = 20
_ALIKE = 0.88  # as difflib measures it: a letter in eight may differ


class Infos(Estimator):
    """A column for each key that was kept, with its last value in each episode.

    Args:
        asked: the keys that must come, in some episode at least.
    """

    def __init__(self, asked: Sequence[str]) -> None:
        self._asked = asked
        self._n_episodes = 0  # that have ended
        # By key, a value for each episode up to the last one that had the key.
        self._values: dict[str, list[Value | None]] = {key: [] for key in asked}
        self._other_keys: set[str] = set()

    def add(self, steps: Steps) -> None:
        if steps.infos is not None:
            episodes = self._n_episodes + steps.ends.cumsum() - steps.ends
            rows = np.flatnonzero(steps.infos)
            for episode, told in zip(episodes[rows].tolist(), steps.infos[rows], strict=True):
                for key, value in told.items():
                    self._note(episode, key, value)
        self._n_episodes += int(np.count_nonzero(steps.ends))
        if self._n_episodes >= _EPISODES_FOR_A_SLIP:
            self._refuse_slips()

    def _refuse_slips(self) -> None:
        """A key may be rare, so only one that nearly spells another is refused before the end."""
        others = self._other_keys.difference(self._asked)
        for key in self._asked:
            if not self._values[key] and difflib.get_close_matches(key, others, cutoff=_ALIKE):
                raise self._never_came(key)

    def _never_came(self, key: str) -> ValueError:
        came = self._other_keys.union(filter(self._values.get, self._values))
        return never_came(key, came, counted(self._n_episodes, "episode"))

    def _note(self, episode: int, key: str, value: Value | None) -> None:
        if value is None:
            self._other_keys.add(key)
            return
        values = self._values.setdefault(key, [])
        values += [None] * (episode + 1 - len(values))
        values[episode] = value

    def by_episode(self) -> Columns:
        return {info_column(key): column for key, column in self.by_key().items()}

    def by_key(self) -> Columns:
        """The columns by their keys. Call it after the run, as it refuses a key that never came."""
        columns = {}
        for key, values in self._values.items():
            if not values:
                raise self._never_came(key)
            padding: list[Value | None] = [None] * (self._n_episodes - len(values))
            try:
                columns[key] = as_column(key, values + padding)
            except ValueError:
                if key in self._asked:
                    raise
        return columns

    def warnings(self) -> Iterator[str]:
        """On each key whose mean leaves out some episodes."""
        for key, column in self.by_key().items():
            count = np.count_nonzero(has_value(column))
            if count < len(column) and column.dtype.kind != "U":
                yield (
                    f"info[{key!r}] came in {count:,} of {len(column):,} episodes, and its mean is "
                    "over those alone."
                )
