"""Workers on this machine. A study that is killed half way is among the tests of studies."""

import json
import os
import signal
import subprocess
import sys

import pytest

MINE = """
import gc, multiprocessing, os
from marlpe.envs import TabularMDP

is_worker = multiprocessing.parent_process() is not None
if not is_worker:
    multiprocessing.set_start_method("spawn")
    os.environ["PAY"] = "3"
    del os.environ["BONUS"]

def make():
    assert "BONUS" not in os.environ and "PYTHONSAFEPATH" not in os.environ
    threads = [os.environ.get(f"{library}_NUM_THREADS") for library in ("OMP", "MKL")]
    print("made", is_worker, os.environ["PAY"], gc.isenabled(), *threads)
    return TabularMDP([[1]], [[1]], max_cycles=5)

def act(seen):
    return 0
"""
POWERS = "from marlpe.parallel.pool import Pool; print(*Pool(2).map(pow, 2, [3, 4, 5]))"
COMMAND = "from marlpe.cli import main; main()"
STUDY = """
env = "CartPole"
policy = "mine:act"
learners = "lstd"
samples = 20
trials = 2
plots = []
"""


def python(*arguments, **options):
    line = [sys.executable, *arguments]
    return subprocess.run(line, text=True, check=True, capture_output=True, timeout=200, **options)


def test_workers_see_the_users_variables_and_otherwise_use_one_thread(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    line = "-m marlpe evaluate mine:make --policy mine:act --episodes 300 --workers 2 --json"
    variables = os.environ | {"PYTHONUNBUFFERED": "", "BONUS": "1", "OMP_NUM_THREADS": "3"}
    variables.pop("MKL_NUM_THREADS", None)
    # joblib alone would give each of two workers half of the cores.
    many_cores = "import os; os.cpu_count = lambda: 8; os.sched_getaffinity = lambda _: range(8)"
    (tmp_path / "sitecustomize.py").write_text(many_cores)
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    result = python(*line.split(), cwd=tmp_path, env=variables)
    assert json.loads(result.stdout)["episodes"] == 300
    made = {line for line in result.stderr.splitlines() if line.startswith("made")}
    assert made == {"made False 3 True 3 None", "made True 3 True 3 1"}


@pytest.mark.parametrize(
    ("program", "arguments", "output"),
    [
        (POWERS, "", "8 16 32\n"),
        (COMMAND, "evaluate CartPole --policy mine:act --episodes 300 --workers 2", "300 episodes"),
        (COMMAND, "study s.toml --workers 2", "Tables and figures are in"),
    ],
    ids=["pool", "evaluate", "study"],
)
def test_files_in_the_working_folder_do_not_stand_in_for_libraries(
    program, arguments, output, tmp_path
):
    for name in ("random", "secrets", "timeit", "unittest", "networkx", "cmath", "cffi"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close()")
    (tmp_path / "mine.py").write_text("def act(seen):\n    return 0")
    (tmp_path / "s.toml").write_text(STUDY)
    script = tmp_path / "bin" / "command.py"
    script.parent.mkdir()
    script.write_text(f"if __name__ == '__main__': exec({program!r})")
    assert output in python(script, *arguments.split(), cwd=tmp_path).stdout
    assert not (tmp_path / "ran").exists()


def test_workers_start_where_the_temporary_folder_is_too_long_for_a_socket(tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    assert python("-c", POWERS, env=os.environ | {"TMPDIR": str(folder)}).stdout == "8 16 32\n"


@pytest.mark.skipif(os.name != "posix", reason="only there do workers watch their caller")
@pytest.mark.parametrize(
    "killing",
    [
        "list(Pool(2).map(pow, 2, [3, 4])); die()",
        "joblib.Parallel._retrieve = die; list(Pool(2).map(pow, 2, [3, 4]))",
    ],
    ids=["when they are idle", "while they start"],
)
def test_workers_end_with_a_caller_that_is_killed(killing):
    program = (
        "import joblib, os, signal; from marlpe.parallel.pool import Pool\n"
        f"def die(*_): os.kill(os.getpid(), signal.SIGKILL)\n{killing}"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as caller:
        assert caller.wait(timeout=60) == -signal.SIGKILL
        caller.communicate(timeout=30)  # its workers hold the pipe until they too have ended


@pytest.mark.skipif(os.name != "posix", reason="only there is Ctrl-C a signal to a group")
def test_ctrl_c_while_workers_start_prints_no_traceback(tmp_path):
    # Each worker presses it as its interpreter starts, before any code of joblib's or ours runs.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\nif '--process-name' in sys.orig_argv: os.killpg(0, signal.SIGINT)"
    )
    program = (
        "import signal, time; from marlpe.parallel.pool import Pool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try: list(Pool(2).map(lambda *_: time.sleep(60), None, [3, 4]))\n"
        "except KeyboardInterrupt: print('stopped'); signal.signal(signal.SIGINT, signal.SIG_IGN)"
    )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = python("-c", program, env=variables, start_new_session=True)
    assert (result.stdout, result.stderr) == ("stopped\n", "")
