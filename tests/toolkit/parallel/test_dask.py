"""Studies and evaluations on a Dask cluster whose workers cannot import the user's files."""

import json
import subprocess
import sys

import gymnasium
import joblib
import pytest
from typer.testing import CliRunner

from marlpe import Study, evaluate
from marlpe.cli import app
from marlpe.parallel.pool import Pool

distributed = pytest.importorskip("distributed")

HELPER = "def agents():\n    return 4\n"
MINE = """
import importlib.util, os, pathlib, signal

from helper import agents
from marlpe.critics import CustomTD
from marlpe.envs import SyntheticMDP

def largest(weights):
    return abs(weights).max() * agents()

def is_on_worker():
    return importlib.util.find_spec("helper") is None

def make(instance, deaths):
    if is_on_worker() and len(list(pathlib.Path(deaths).iterdir())) == 0:
        pathlib.Path(deaths, "one").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return SyntheticMDP(agents(), instance=instance)

class Halved(CustomTD):
    share: float = 0.5

    def learn(self, kept, g, step):
        return (kept[0] + self.share * step.size * g,)

def policy(observation):
    if is_on_worker():
        pathlib.Path(__file__).with_name("acted").touch()
    return int(observation[2] > 0)
"""
STUDY = """
env = "mine:make"
env_kwargs = { instance = "{seed}", deaths = 'DEATHS' }
samples = 60
every = 20
tuning.trials = 1
trials = 6
metrics = ["relative_error", "mine.py:largest"]
networks = ["links.txt", "ring"]
learners = [
    "lstd",
    { critic = "mine.py:Halved", share = [0.5, 1], tune = { step_size = [0.01, 0.1] } },
]
plots = []
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"local_directory": tmp_path_factory.mktemp("dask"), "silence_logs": 50}
    # Even with no dashboard the scheduler would take port 8787, and warn if another has it.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
    ) as running:
        yield running


@pytest.fixture
def project(tmp_path):
    (tmp_path / "deaths").mkdir()
    study = STUDY.replace("DEATHS", str(tmp_path / "deaths"))
    files = {"helper.py": HELPER, "mine.py": MINE, "s.toml": study, "links.txt": "0 1\n1 2\n1 3\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def command(line, folder):
    arguments = [sys.executable, "-m", "marlpe", *line.split()]
    return subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.PIPE, timeout=200)


def test_a_study_gives_the_local_table_though_a_worker_is_killed(cluster, project):
    Study.load(project / "s.toml").run(project / "local", workers=1)
    assert not (project / "deaths/one").exists()
    command(f"study s.toml --scheduler {cluster.scheduler_address}", project)
    assert (project / "deaths/one").exists()
    for name in ("table.csv", "summary.csv"):
        assert (project / "s-results" / name).read_text() == (project / "local" / name).read_text()


def test_an_evaluation_gives_the_local_report(cluster, project):
    line = "evaluate CartPole --policy mine:policy --steps 2000 --json"
    spread = json.loads(command(f"{line} --scheduler {cluster.scheduler_address}", project).stdout)
    assert (project / "acted").exists()
    local = evaluate("CartPole", lambda seen: int(seen[2] > 0), steps=2000).to_dict()
    for key in ("values", "monte_carlo", "warnings"):
        assert spread[key] == local[key]


def test_faults_on_workers_come_back_under_joblibs_own_backend(cluster):
    def schedule(k):
        return -1

    learner = {"critic": "local", "step_size": schedule}
    with (
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
        pytest.raises(ValueError, match="step_size\\(0\\) must be a number"),
    ):
        Study(env="marlpe/three_state", learners=learner, samples=10).run()


def test_a_job_may_start_processes_though_workers_are_daemons(cluster):
    def n_copies(name, n):
        env = gymnasium.make_vec(name, n, "async")
        observations, _ = env.reset()
        env.close()
        return len(observations)

    with distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        assert list(Pool(2).map(n_copies, "CartPole-v1", [1])) == [1]


def test_a_job_that_dask_gives_up_is_an_error_and_no_hang(cluster, monkeypatch):
    def schedule(k):
        import os

        os._exit(1)

    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    study = Study(
        env="marlpe/three_state", learners={"critic": "local", "step_size": schedule}, trials=1
    )
    with (
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
        pytest.raises(OSError, match="several Dask workers"),
    ):
        study.run()


def test_a_bad_address_is_named():
    result = CliRunner().invoke(app, ["evaluate", "CartPole", "--scheduler", "wrong://127.0.0.1:1"])
    assert result.exit_code == 1
    assert "no Dask scheduler answers at 'wrong://127.0.0.1:1'" in result.stderr
