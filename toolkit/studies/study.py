"""`Study`: an experiment, described by a few settings."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from marlpe._core.storage import FilePath
from marlpe.parallel.pool import Pool
from marlpe.studies.output.results import Results
from marlpe.studies.running import run_study
from marlpe.studies.spec.error_location import errors_at, fault_of
from marlpe.studies.spec.line_numbers import line_of
from marlpe.studies.spec.references import fresh_imports
from marlpe.studies.spec.settings import StudySettings
from marlpe.studies.spec.toml_files import check_nesting, read_settings
from marlpe.studies.trials.folder import Folder


class Study(StudySettings):
    """A grid of environments, networks and learners, run for several trials.

        Study(env="marlpe/synthetic", learners=[{"critic": "local", "local_steps": [10, 50]}])

    The keywords are the keys of a study file, and take objects where the file takes `module:name`.
    A list among the settings of the environment, a network or a learner gives a run for each entry.
    All runs of one trial in one environment see the same samples.
    """

    _file: Path | None = PrivateAttr(None)
    _text: str = PrivateAttr("")  # of the file
    _changed: Collection[str] = PrivateAttr(())  # the keys whose values are not the file's

    def __init__(self, /, **settings: Any) -> None:
        with errors_at():
            check_nesting(settings)
            super().__init__(**settings)

    @classmethod
    def load(cls, path: FilePath, **changes: Any) -> Self:
        """The study in a TOML file, with any keys changed. Paths in it start from its folder."""
        file = Path(path)
        with errors_at(str(file)):
            settings, text = read_settings(file)
            with _errors_with_lines(text, changes):
                study = cls(**settings | changes)
        study._file = file.absolute()
        study._text = text
        study._changed = tuple(changes)
        return study

    def run(
        self,
        out: FilePath | None = None,
        *,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Results:
        """Run the trials that are not yet in the folder `out`, and write tables and figures there.

        Args:
            out: without a folder nothing is written, and nothing can be resumed.
            workers: by default every core, or all of joblib's active backend. It changes no result.
            progress: whether to show a bar; by default only on a terminal.
        """
        pool = Pool(workers, fresh_code=True)
        folder = None if out is None else Folder(out)
        home = self._file.parent if self._file else Path.cwd()
        with (
            errors_at(self._file.name if self._file else ""),
            _errors_with_lines(self._text, self._changed),
            fresh_imports(home),
        ):
            return run_study(self, home, pool, folder, progress)


@contextmanager
def _errors_with_lines(text: str, changed: Collection[str]) -> Iterator[None]:
    """Put its line in the file's `text` before an error in any setting that is not `changed`."""
    try:
        yield
    except ValueError as error:
        fault = fault_of(error)
        is_in_file = fault and not (fault.place and fault.place[0] in changed)
        line = line_of(fault, text) if fault and is_in_file else None
        with errors_at(f"line {line}" if line else ""):
            raise
