"""Workers that a command starts. Their end with a killed caller is in studies/test_folder.py."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forks only on Linux")

MINE = """
import gc, multiprocessing, os, sys
from marlpe.envs import TabularMDP

if not multiprocessing.parent_process():
    multiprocessing.set_start_method("spawn")
    os.environ["PAY"] = "3"
    del os.environ["BONUS"]

def make():
    assert "BONUS" not in os.environ and "PYTHONSAFEPATH" not in os.environ
    print("made", "marlpe.blank_worker" in sys.modules, os.environ["PAY"], gc.isenabled())
    return TabularMDP([[1]], [[1]], max_cycles=5)

def act(seen):
    return 0
"""

POWERS = """
from marlpe import startup; startup.prepare_workers(2)
from marlpe.parallel.pool import Pool; print(*Pool(2).map(pow, 2, [3, 4, 5]))
"""


def python(*arguments, **options):
    line = [sys.executable, *arguments]
    return subprocess.run(line, text=True, check=True, capture_output=True, timeout=200, **options)


def test_forked_workers_see_the_variables_that_the_users_code_has_set(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    line = "-m marlpe evaluate mine:make --policy mine:act --episodes 300 --workers 2 --json"
    variables = os.environ | {"PYTHONUNBUFFERED": "", "BONUS": "1"}
    result = python(*line.split(), cwd=tmp_path, env=variables)
    assert json.loads(result.stdout)["episodes"] == 300
    made = {line for line in result.stderr.splitlines() if line.startswith("made")}
    assert made == {"made False 3 True", "made True 3 True"}


def test_files_in_the_working_folder_do_not_stand_in_for_libraries(tmp_path):
    for name in ("secrets", "timeit", "networkx"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close()")
    (script := tmp_path / "bin" / "command.py").parent.mkdir()
    script.write_text(f"if __name__ == '__main__': exec({POWERS!r})")
    assert python(script, cwd=tmp_path).stdout == "8 16 32\n"
    assert not (tmp_path / "ran").exists()


def test_workers_start_where_the_temporary_folder_is_too_long_for_a_socket(tmp_path):
    (folder := tmp_path / ("long" * 30)).mkdir()
    assert python("-c", POWERS, env=os.environ | {"TMPDIR": str(folder)}).stdout == "8 16 32\n"
