"""A study's folder. Only the caller writes to it, and a kill at any moment leaves it usable.

study.json     the settings, versions, runs and fingerprint, with a format number
trials/        a file for each finished trial
*.csv, ...     tables and figures, made from those two
earlier/       a folder like this one for each study with another fingerprint that was here,
               and one for the figures that a study no longer draws
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from marlpe._core import storage
from marlpe._core.arrays import Floats

FORMAT = 1
_INDEX, _TRIALS = "study.json", "trials"


def trial_name(task: int, number: int, is_tuning: bool = False) -> str:
    return f"{'tuning' if is_tuning else 'trial'}-{task}-{number}"


class Folder:
    def __init__(self, path: storage.FilePath) -> None:
        self.path = Path(path)

    def read_index(self) -> dict[str, Any]:
        file = self.path / _INDEX
        if not file.is_file():
            raise ValueError(f"{self.path} holds no study: it has no {_INDEX}")
        try:
            index: dict[str, Any] = json.loads(file.read_text(encoding="utf-8-sig"))
            is_newer = index["format"] > FORMAT
            is_ours = index["kind"] == "study" and (is_newer or index["fingerprint"].isalnum())
        except (ValueError, KeyError, TypeError, AttributeError):
            is_ours = False
        if not is_ours:
            raise ValueError(f"{file} is not a marlpe study's, or is damaged")
        if is_newer:
            raise ValueError(
                f"{file} has format {index['format']}, and this marlpe reads formats up to "
                f"{FORMAT}: upgrade marlpe"
            )
        return index

    def write_index(self, index: dict[str, Any]) -> None:
        with self.replacing(_INDEX) as file:
            json.dump({"kind": "study", "format": FORMAT} | index, file, indent=1)

    def read_trial(self, name: str, fingerprint: str) -> dict[str, Floats] | None:
        """A finished trial's curves, each (runs, points), or `None`."""
        if not (file := self.path / _TRIALS / f"{name}.npz").exists():
            return None
        with storage.read(file, "trial") as tree:
            return tree["curves"] if tree["fingerprint"] == fingerprint else None

    def write_trial(self, name: str, fingerprint: str, curves: dict[str, Floats]) -> None:
        (self.path / _TRIALS).mkdir(exist_ok=True)
        tree = {"fingerprint": fingerprint, "curves": curves}
        storage.write(self.path / _TRIALS / f"{name}.npz", "trial", tree)

    @contextmanager
    def replacing(self, name: str) -> Iterator[TextIO]:
        """A file that takes that name once it is complete. Write bytes to its `buffer`."""
        draft = self.path / ".draft"
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / name)

    @contextmanager
    def claimed(self, index: dict[str, Any]) -> Iterator[list[str]]:
        """Take the folder for the study with this index. It gives notes on what had to move."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file: expected a folder for the results")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise ValueError(f"another study is running in {self.path}") from None
        with lock:
            yield self._make_room(index)

    def _make_room(self, index: dict[str, Any]) -> list[str]:
        present = self.read_index() if (self.path / _INDEX).exists() else {}
        ours = {_TRIALS, *present["files"]} if present else set()
        for name in {_TRIALS, *index["files"]} - ours:
            if (self.path / name).exists():
                raise ValueError(
                    f"{self.path / name} was not written by a study, and would be replaced: move "
                    "it, or choose another folder"
                )
        notes = []
        if present and present["fingerprint"] != index["fingerprint"]:
            self._move_to(aside := self._earlier(present))
            notes.append(
                "The study, a file that it uses or the software has changed, so the results that "
                f"were here have moved to {aside.path}."
            )
        if ((same := self._earlier(index)).path / _INDEX).exists():
            same._move_to(self)
        if (self.path / _INDEX).exists():
            notes += self._put_aside({*self.read_index()["files"]} - {*index["files"]}, index)
        self.write_index(index)
        return notes

    def _put_aside(self, figures: set[str], index: dict[str, Any]) -> list[str]:
        aside = self._earlier(index).path.with_suffix(".figures")
        outdated = [file for file in self.path.iterdir() if file.name in figures]
        for file in outdated:
            aside.mkdir(parents=True, exist_ok=True)
            file.replace(aside / file.name)
        return [f"Figures that the study no longer draws have moved to {aside}."] * bool(outdated)

    def _earlier(self, index: dict[str, Any]) -> "Folder":
        return Folder(self.path / "earlier" / index["fingerprint"])

    def _move_to(self, other: "Folder") -> None:
        """The index comes first and leaves last, so that an interrupted move is taken up again."""
        index = self.read_index()
        other.path.mkdir(parents=True, exist_ok=True)
        other.write_index(index)
        for file in list(self.path.iterdir()):
            if file.name in (_TRIALS, *index["files"]) and not (other.path / file.name).exists():
                file.rename(other.path / file.name)
        (self.path / _INDEX).unlink()
        if not any(self.path.iterdir()):
            self.path.rmdir()
