"""Check the links of the given Markdown pages, and run each example alone in an empty folder.

A `python` block gets a fresh namespace, unless its first line says otherwise:

    # Continues the example above.    it is joined to the page's previous block
    # Needs ...                       it is not run, and the line tells the reader why

Of an `sh` block, the `marlpe` commands are run. Slow commands, and those that need a cluster, stand
in `console` blocks, which are not.
"""

import contextlib
import io
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LANGUAGES = {"python", "sh", "console", "text", "toml", "json"}
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def blocks(page: Path, language: str) -> Iterator[tuple[int, str]]:
    """Each block in that language, after the number of the page's lines that precede its code."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        offset = text.count("\n", 0, block.start(2))
        if block[1] not in LANGUAGES:
            sys.exit(f"{page}:{offset}: the language must be one of {sorted(LANGUAGES)}")
        if block[1] == language:
            yield offset, block[2]


def programs(page: Path) -> list[str]:
    """The page's Python examples, padded so that a traceback gives the page's line numbers."""
    found: list[str] = []
    for offset, code in blocks(page, "python"):
        if code.startswith("# Needs "):
            continue
        earlier = found.pop() if code.startswith("# Continues the example above.") else ""
        padding = "\n" * (offset - earlier.count("\n"))
        found.append(earlier + padding + code)
    return found


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def check_links(page: Path) -> None:
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            sys.exit(f"{page}: the link to {link} is broken")


@contextlib.contextmanager
def empty_folder() -> Iterator[None]:
    """Work in a new folder, which has only the clone's `examples`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("examples").symlink_to(EXAMPLES)
        yield


def run(page: Path) -> None:
    for program in programs(page):
        with empty_folder(), contextlib.redirect_stdout(io.StringIO()):
            file = Path(page.stem).with_suffix(".py").resolve()
            file.write_text(program, encoding="utf-8")
            runpy.run_path(str(file), run_name="__main__")
    for _, script in blocks(page, "sh"):
        commands = [line for line in script.splitlines() if line.startswith("marlpe ")]
        with empty_folder():
            for command in commands:
                words = shlex.split(command, comments=True)
                subprocess.run(words, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        check_links(page)
        run(page)
        print(f"{page}: ok", flush=True)
