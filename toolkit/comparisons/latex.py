"""A table of estimates in LaTeX, for the package `booktabs`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from marlpe.estimators.intervals import Estimate
from marlpe.text import printable

_AS_TEXT = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[*"}  # after a row's end they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Cell(NamedTuple):
    estimate: Estimate
    is_bold: bool


def latex_table(
    policies: Sequence[str], tasks: Mapping[str, Sequence[Cell]], iqm: Sequence[Cell]
) -> str:
    """A column for each policy, a row for each task, and a last row of interquartile means."""
    lines = [
        "% Mean episode return [95% interval over training seeds].",
        "% Bold: not clearly below the best. Needs \\usepackage{booktabs}.",
        f"\\begin{{tabular}}{{l{'c' * len(policies)}}}",
        r"\toprule",
        _line(["Task", *map(_as_text, policies)]),
        r"\midrule",
        *(_line([_as_text(task), *_formatted(cells)]) for task, cells in tasks.items()),
        r"\midrule",
        _line(["IQM, normalised", *_formatted(iqm)]),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _as_text(label: str) -> str:
    return printable(label).translate(_AS_TEXT)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _formatted(cells: Sequence[Cell]) -> list[str]:
    """All with as many decimals as give the narrowest interval two digits."""
    widths = [cell.estimate.high - cell.estimate.low for cell in cells]
    narrowest = min((width for width in widths if 0 < width < math.inf), default=0.1)
    decimals = max(0, 1 - math.floor(math.log10(narrowest)))
    texts = []
    for estimate, is_bold in cells:
        mean, low, high = (f"{each:z.{decimals}f}" for each in estimate)
        text = f"$\\mathbf{{{mean}}}$" if is_bold else f"${mean}$"
        if math.isfinite(estimate.low):
            text += f" {{\\scriptsize $[{low}, {high}]$}}"
        texts.append(text)
    return texts
