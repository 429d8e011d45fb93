"""What a command prints of its result, and the files that it writes."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Outputs:
    """The files that were asked for. A result has the methods for those that its command offers."""

    as_json: bool
    plot: Path | None
    csv: Path | None
    save: Path | None = None
    latex: Path | None = None

    def check(self) -> None:
        """Refuse now what would otherwise fail after a long run."""
        if self.plot is not None and self.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise ValueError(
                f"--plot takes a file that ends in .png, .pdf or .svg, got {str(self.plot)!r}"
            )
        paths = [path for path in (self.plot, self.csv, self.save, self.latex) if path is not None]
        for path in paths:
            check_writable(path)
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("two options name the same file: give each its own")

    def write(self, result: Any, as_dict: dict[str, Any] | None = None) -> None:
        """Print the result, or `as_dict` in its place, and then write the files."""
        from marlpe._core.storage import replacing
        from marlpe.spreadsheets import write_columns

        if as_dict is None and self.as_json:
            as_dict = result.to_dict()
        print(result if as_dict is None else json.dumps(as_dict, indent=2), flush=True)
        if self.save is not None:
            result.save(self.save)
        if self.csv is not None:
            with replacing(self.csv) as file:
                write_columns(result.table, file)
        if self.latex is not None:
            with replacing(self.latex) as file:
                file.write(result.to_latex().encode())
        if self.plot is not None:
            picture = io.BytesIO()  # matplotlib hides a failed write behind errors of its own
            result.plot().savefig(picture, format=self.plot.suffix[1:].lower())
            with replacing(self.plot) as file:
                file.write(picture.getvalue())


def check_writable(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"cannot write {str(path)!r}: expected a file in a folder that exists")
