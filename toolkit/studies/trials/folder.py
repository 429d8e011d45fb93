"""A study's folder. Only the caller writes to it, and a kill at any moment leaves it usable.

study.json     the index: the settings, versions, runs and fingerprint, with a format number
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
_INDEX = "study.json"
_TRIALS = "trials"


def trial_name(task: int, number: int, is_tuning: bool = False) -> str:
    kind = "tuning" if is_tuning else "trial"
    return f"{kind}-{task}-{number}"


class Folder:
    def __init__(self, path: storage.FilePath) -> None:
        self.path = Path(path)

    def has_index(self) -> bool:
        return (self.path / _INDEX).exists()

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
        """A finished trial's curves, each (runs, points), or `None` if this study has none."""
        file = self.path / _TRIALS / f"{name}.npz"
        if not file.exists():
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
        """Lock the folder, and make it that of the study with this index. Notes say what moved."""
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
        """Move another study's results out, and this one's back in if they were here before."""
        present = self.read_index() if self.has_index() else {}
        ours = {_TRIALS, *present["files"]} if present else set()
        for name in {_TRIALS, *index["files"]} - ours:
            if (self.path / name).exists():
                raise ValueError(
                    f"{self.path / name} was not written by a study, and would be replaced: move "
                    "it, or choose another folder"
                )
        notes = []
        if present and present["fingerprint"] != index["fingerprint"]:
            aside = Folder(self.path / "earlier" / present["fingerprint"])
            _move_study(self, aside)
            notes.append(
                "The study, a file that it uses or the software has changed, so the results that "
                f"were here have moved to {aside.path}."
            )
        earlier = Folder(self.path / "earlier" / index["fingerprint"])
        if earlier.has_index():
            _move_study(earlier, self)
        if self.has_index():
            dropped = set(self.read_index()["files"]) - set(index["files"])
            notes += self._put_figures_aside(dropped, earlier.path.with_suffix(".figures"))
        self.write_index(index)
        return notes

    def _put_figures_aside(self, names: set[str], aside: Path) -> list[str]:
        files = [file for file in self.path.iterdir() if file.name in names]
        for file in files:
            aside.mkdir(parents=True, exist_ok=True)
            file.replace(aside / file.name)
        return [f"Figures that the study no longer draws have moved to {aside}."] if files else []


def _move_study(source: Folder, target: Folder) -> None:
    """The index comes first and leaves last, so that an interrupted move is taken up again."""
    index = source.read_index()
    target.path.mkdir(parents=True, exist_ok=True)
    target.write_index(index)
    for file in list(source.path.iterdir()):
        if file.name in (_TRIALS, *index["files"]) and not (target.path / file.name).exists():
            file.rename(target.path / file.name)
    (source.path / _INDEX).unlink()
    if not any(source.path.iterdir()):
        source.path.rmdir()
