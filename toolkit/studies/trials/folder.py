"""A study's folder. Only the caller writes to it, and a kill at any moment leaves it usable.

study.json     the index: the settings, versions, runs and fingerprint, with a format number
trials/        a file for each finished trial
*.csv, ...     tables and figures, made from those two
earlier/       a folder like this one for each other study, or stale run of this one, that was here,
               and one for the figures that a study no longer draws
"""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from marlpe._core import storage
from marlpe._core.arrays import Floats
from marlpe.studies.trials.plan import TrialInputs

FORMAT = 1
_INDEX = "study.json"
_TRIALS = "trials"
_EARLIER = "earlier"

WhyStale = Callable[["Folder"], str | None]


def trial_name(task: int, number: int, is_tuning: bool = False) -> str:
    kind = "tuning" if is_tuning else "trial"
    return f"{kind}-{task}-{number}"


class Folder:
    def __init__(self, path: storage.FilePath) -> None:
        self.path = Path(path)

    def read_index(self) -> dict[str, Any]:
        if index := self._whole_index():
            return index
        if self._fingerprint_of_trials():
            raise ValueError(
                f"{self.path / _INDEX} is missing or damaged: run the study in that folder again, "
                "which mends it and keeps the finished trials"
            )
        if (self.path / _INDEX).exists():
            raise ValueError(
                f"{self.path / _INDEX} is not a marlpe study's, or is damaged: move it, or choose "
                "another folder"
            )
        raise ValueError(f"{self.path} holds no study: it has no {_INDEX}")

    def mended_index(self, files: list[str]) -> dict[str, Any] | None:
        """The index. If it is lost, the trials give the fingerprint, and `files` are theirs."""
        if self._whole_index() is None and (fingerprint := self._fingerprint_of_trials()):
            self.write_index({"fingerprint": fingerprint, "files": files})
        return self._whole_index()

    def write_index(self, index: dict[str, Any]) -> None:
        text = json.dumps({"kind": "study", "format": FORMAT} | index, indent=1)
        with self.replacing(_INDEX) as file:
            file.write(text.encode())

    def read_trial(self, name: str, fingerprint: str) -> dict[str, Floats] | None:
        """A finished trial's curves, each (runs, points). `None` if it is missing or damaged."""
        tree = self._trial(name)
        return tree.get("curves") if tree.get("fingerprint") == fingerprint else None

    def write_trial(
        self, name: str, fingerprint: str, curves: dict[str, Floats], inputs: TrialInputs
    ) -> None:
        (self.path / _TRIALS).mkdir(exist_ok=True)
        tree = {"fingerprint": fingerprint, "name": name, "curves": curves, "inputs": tuple(inputs)}
        storage.write(self.path / _TRIALS / f"{name}.npz", "trial", tree)

    def inputs_of_trials(self, fingerprint: str) -> list[TrialInputs]:
        """What each finished trial with this fingerprint took in."""
        trees = (tree for tree in self._trials() if tree.get("fingerprint") == fingerprint)
        return [TrialInputs(*tree["inputs"]) for tree in trees]

    def replacing(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A file that takes that name once it is complete."""
        return storage.replacing(self.path / name, draft_name=".draft")

    @contextmanager
    def claimed(self, index: dict[str, Any], why_stale: WhyStale) -> Iterator[list[str]]:
        """Lock the folder, and make it that of the study with this index. Notes say what moved.

        Args:
            why_stale: for a folder with the study's fingerprint, why its trials no longer hold.
        """
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file: expected a folder for the results")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise ValueError(f"another study is running in {self.path}") from None
        with lock:
            yield self._make_room(index, why_stale)

    def _whole_index(self) -> dict[str, Any] | None:
        """The index, or `None` if it is missing or damaged."""
        file = self.path / _INDEX
        try:
            index: dict[str, Any] = json.loads(file.read_text(encoding="utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
            return None
        match index:
            case {"kind": "study", "format": int(found)} if found > FORMAT:
                raise ValueError(
                    f"{file} has format {found}, and this marlpe reads formats up to {FORMAT}: "
                    "upgrade marlpe"
                )
            case {"kind": "study", "fingerprint": str(fingerprint), "files": list(files)}:
                if fingerprint.isalnum() and all(isinstance(name, str) for name in files):
                    return index
        return None

    def _trial(self, name: str) -> dict[str, Any]:
        """What a trial's file holds: nothing if it is missing, damaged, or another trial's."""
        file = self.path / _TRIALS / f"{name}.npz"
        with suppress(FileNotFoundError, ValueError), storage.read(file, "trial") as tree:
            if tree.get("name", name) == name and tree["fingerprint"].isalnum():
                return tree
        return {}

    def _trials(self) -> Iterator[dict[str, Any]]:
        files = sorted(self.path.glob(f"{_TRIALS}/*.npz"))
        return filter(None, (self._trial(file.stem) for file in files))

    def _fingerprint_of_trials(self) -> str | None:
        return next((tree["fingerprint"] for tree in self._trials()), None)

    def _make_room(self, index: dict[str, Any], why_stale: WhyStale) -> list[str]:
        """Move other or stale results out, and this study's back in if they were here before."""
        fingerprint = index["fingerprint"]
        present = self.mended_index(index["files"])
        self._require_free({_INDEX, _TRIALS, *index["files"]}, present)
        earlier = sorted(self.path.glob(f"{_EARLIER}/{fingerprint}*"))
        notes = []
        if not present:
            change = None
        elif present["fingerprint"] == fingerprint:
            change = why_stale(self)
        else:
            change = "The study, a file that it uses or the software has changed"
        if present and change:
            aside = self._place_for(present["fingerprint"])
            _move_study(self, aside)
            notes.append(f"{change}, so the results that were here have moved to {aside.path}.")
        if not (self.path / _TRIALS).exists():
            for folder in map(Folder, earlier):
                if folder.mended_index(index["files"]) and not why_stale(folder):
                    _move_study(folder, self)
                    break
        if present := self._whole_index():
            dropped = set(present["files"]) - set(index["files"])
            figures = self.path / _EARLIER / f"{fingerprint}.figures"
            notes += self._put_figures_aside(dropped, figures)
        self.write_index(index)
        return notes

    def _require_free(self, names: set[str], present: dict[str, Any] | None) -> None:
        """Refuse to replace files that are not those of the study with the index `present`."""
        ours = {_INDEX, _TRIALS, *present["files"]} if present else set()
        for name in sorted(names - ours):
            if (self.path / name).exists():
                raise ValueError(
                    f"{self.path / name} was not written by a study, or is damaged, and would be "
                    "replaced: move it, or choose another folder"
                )

    def _place_for(self, fingerprint: str) -> "Folder":
        """Where the results that are here can move to, without meeting other trials."""
        place = self.path / _EARLIER / fingerprint
        numbers = count(2)
        # If only the place has trials, they are those of a move that was interrupted.
        while (self.path / _TRIALS).exists() and (place / _TRIALS).exists():
            place = place.with_name(f"{fingerprint}-{next(numbers)}")
        return Folder(place)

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
