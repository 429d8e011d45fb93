"""Reading some keys of the infos that copies give, by agent, after each step."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from marlpe._core.infos import Told, Value, as_value, is_text

_TOP = object()  # holds the entries that stand beside the agents' infos


@runtime_checkable
class HasInfos(Protocol):
    """Copies whose environment gives infos."""

    def latest_infos(self) -> Mapping[int, Any]:
        """Those of the last reset or step, by agent, for each copy whose episode it belonged to."""


class InfoReader:
    """Follows the keys through one episode in each copy.

    A key's value is made of the latest that each agent was given in the episode, so an agent that
    has left still counts. Entries for all, such as RLlib's "__common__", count as one more agent's.

    Args:
        asked: the keys whose values must be numbers, flags or text.
        optional: further keys, whose other values are passed over.
    """

    def __init__(self, copies: HasInfos, asked: Sequence[str], optional: Sequence[str]) -> None:
        self._copies = copies
        self._asked = frozenset(asked)
        self._keys = tuple(dict.fromkeys((*asked, *optional)))
        self._episodes: dict[int, _Episode] = {}

    def start(self) -> None:
        """After a reset. What it told goes with the first step."""
        self._episodes.clear()
        for copy, infos in self._copies.latest_infos().items():
            self._note(copy, infos)

    def read(self, ended: Sequence[bool], is_last: bool) -> dict[int, Told] | None:
        """After a step: what it told, by copy. `is_last` ends the episodes of all copies."""
        latest = self._copies.latest_infos()
        for copy, infos in latest.items():
            self._note(copy, infos)
        if not self._episodes:  # the usual case
            return None
        told = {}
        for copy in latest.keys() & self._episodes.keys():
            if values := self._tell(self._episodes[copy], is_last or ended[copy]):
                told[copy] = values
        return told or None

    def _note(self, copy: int, infos: Any) -> None:
        if not infos:
            return
        for holder, info in infos.items():
            if type(info) is not dict and not isinstance(info, Mapping):
                self._note_entries(copy, _TOP, {holder: info})
            elif info:
                self._note_entries(copy, holder, info)

    def _note_entries(self, copy: int, holder: Hashable, info: Mapping[Any, Any]) -> None:
        if self._asked:
            self._episode(copy).names.update(info)
        for key in self._keys:
            if key not in info:
                continue
            try:
                value = as_value(key, info[key])
            except ValueError:
                if key in self._asked:
                    raise
                continue
            if value is not None:
                episode = self._episode(copy)
                episode.latest.setdefault(key, {})[holder] = value
                episode.news[key] = None

    def _episode(self, copy: int) -> "_Episode":
        if copy not in self._episodes:
            self._episodes[copy] = _Episode()
        return self._episodes[copy]

    def _tell(self, episode: "_Episode", has_ended: bool) -> Told:
        told: Told = {}
        if has_ended and not self._asked <= episode.latest.keys():  # an error may have to list them
            told = {name: None for name in episode.names if isinstance(name, str)}
        for key in episode.news:
            try:
                told[key] = _combined(key, episode.latest[key].values())
            except ValueError:
                if key in self._asked:
                    raise
        episode.news.clear()
        return told


class _Episode:
    """What the infos of one episode have held.

    Attributes:
        latest: each kept key's last value, by the agent that was given it.
        news: the kept keys that have come since the last step was read, in order.
        names: all keys, kept or not.
    """

    def __init__(self) -> None:
        self.latest: dict[str, dict[Hashable, Value]] = {}
        self.news: dict[str, None] = {}
        self.names: set[Any] = set()


def _combined(key: str, values: Collection[Any]) -> Value:
    """The agents' common value; or else the mean of their numbers, or their texts in a row."""
    distinct = dict.fromkeys(values)
    if len(distinct) == 1:
        return next(iter(distinct))
    return ", ".join(distinct) if is_text(key, distinct) else sum(values) / len(values)
