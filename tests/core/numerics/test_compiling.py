import os
import subprocess
import sys

RULE = "from marlpe._core.numerics.compiling import rule\n@rule\ndef bump(x):\n    return x + {}\n"
KERNEL = """
from marlpe._core.numerics.compiling import kernel
from rules import bump
@kernel
def run(x):
    return bump(x)
"""
SCRIPT = "from kernels import run; print(run(1), sum(run.stats.cache_hits.values()))"


def run(folder, script=SCRIPT):
    command = [sys.executable, "-B", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_cache_is_used_and_notices_an_edited_rule_in_another_file(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL)
    (tmp_path / "rules.py").write_text(RULE.format(1))
    assert [run(tmp_path), run(tmp_path)] == ["2 0\n", "2 1\n"]
    (tmp_path / "rules.py").write_text(RULE.format(5))
    assert run(tmp_path) == "6 0\n"
    (tmp_path / "rules.py").write_text("from sizes import SIZE\n" + RULE.format("SIZE"))
    for size in (7, 8):
        (tmp_path / "sizes.py").write_text(f"SIZE = {size}")
        assert run(tmp_path) == f"{size + 1} 0\n"


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL)
    (tmp_path / "rules.py").write_text(RULE.format(1))
    # Files stand where the cache folders would go, which stops root too.
    (tmp_path / "__pycache__").touch()
    home = "import os; os.environ.pop('NUMBA_CACHE_DIR', 0); "
    home += "os.environ['HOME'] = os.environ['XDG_CACHE_HOME'] = os.path.abspath('rules.py'); "
    assert run(tmp_path, home + SCRIPT) == "2 0\n"


def test_only_a_run_that_compiles_says_so(tmp_path):
    script = "from marlpe.critics import LocalTD, Network; critic = LocalTD(Network.path(2), 1); "
    script += "critic.update([1], [1, 2], [1]); critic.agree()"
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True, "check": True}
    command = [sys.executable, "-c", script]
    first, second = (subprocess.run(command, stderr=subprocess.PIPE, **options) for _ in range(2))
    assert first.stderr.count("marlpe is compiling") == 1
    assert second.stderr == ""


def test_a_run_that_can_keep_nothing_promises_nothing(tmp_path):
    # Numba's own search for a folder is made to fail, since root may write anywhere.
    script = "from numba.core.caching import _CacheLocator as Locator\n"
    script += "def refuse(self): raise PermissionError\n"
    script += "Locator.ensure_cache_path = refuse\n"
    script += "import numpy as np; from marlpe.estimators.episodes import returns_to_go\n"
    script += "returns_to_go(np.ones(1), np.ones(1, int), np.zeros(1, bool), 1.0)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert said.startswith("marlpe is compiling; every run will")
    assert "NUMBA_CACHE_DIR" in said


def test_turning_off_numba_is_refused_by_name():
    command = [sys.executable, "-c", "import marlpe.critics"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    said = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert "ImportError: NUMBA_DISABLE_JIT is set" in said


EVERY_KERNEL = """
import importlib, pathlib, marlpe
from marlpe._core.numerics import compiling

named, cached = {}, compiling._cached
def noting(compiler, function, variant):
    named[function] = compiling._reached(function, set())
    return cached(compiler, function, variant)
compiling._cached = noting
root = pathlib.Path(marlpe.__file__).parent
for file in root.rglob("*.py"):
    if "@kernel" in file.read_text(encoding="utf-8"):
        importlib.import_module(".".join(["marlpe", *file.relative_to(root).with_suffix("").parts]))
assert len(named) > 10
print([each.__name__ for each in named if compiling._reached(each, set()) != named[each]])
"""


def test_every_kernel_comes_after_the_rules_that_its_cache_must_watch(tmp_path):
    assert run(tmp_path, EVERY_KERNEL) == "[]\n"


BOXED = """
from marlpe.critics.boxes import boxed
from marlpe._core.numerics.compiling import kernel
from shapes import Outer, example
@kernel
def width(box):
    return box.content.width
"""
SHAPES = """
from typing import NamedTuple
from {module} import Inner
class Outer(NamedTuple):
    {first}: int
    {second}: int
    inner: Inner
example = Outer(width=1, height=2, inner=Inner(3))
"""
INNER = "from typing import NamedTuple\nclass Inner(NamedTuple):\n    depth: int\n"


def test_the_cache_survives_an_upgrade_that_moves_or_reorders_a_named_tuple(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernels.py").write_text(BOXED)
    script = "from kernels import *; print(width(boxed(example)))"
    versions = [("old", "width", "height"), ("new", "width", "height"), ("new", "height", "width")]
    for module, first, second in versions:
        (tmp_path / "old.py").unlink(missing_ok=True)
        (tmp_path / f"{module}.py").write_text(INNER)
        shapes = SHAPES.format(module=module, first=first, second=second)
        (tmp_path / "shapes.py").write_text(shapes)
        assert run(tmp_path, script) == "1\n"
