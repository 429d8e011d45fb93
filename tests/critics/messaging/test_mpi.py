"""Critics under four real MPI processes."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import networkx as nx
import pytest
from numpy.testing import assert_allclose

from marlpe import FeatureStream
from marlpe.critics import LocalTD, Network, load

# This launcher, and shared memory as the only transport, open no port.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
LAUNCHER = shutil.which("mpiexec.gforker", path=PATH)
SCRIPT = Path(__file__).parents[2] / "support" / "mpi_agents.py"


def launch(n_ranks, *arguments, script=SCRIPT):
    if not (LAUNCHER and find_spec("mpi4py")):
        pytest.skip("needs mpi4py and MPICH")
    return subprocess.run(
        [LAUNCHER, "-n", str(n_ranks), sys.executable, script, *arguments],
        env=os.environ | {"UCX_TLS": "self,sm", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )


def test_four_ranks_match_one_process_and_stop_together(tmp_path):
    result = launch(4, tmp_path)
    assert (result.stdout.count("all checks passed"), result.returncode) == (4, 0), result.stderr


@pytest.mark.parametrize(
    ("how", "message"), [("by an error", "user's own mistake"), ("early", "rank 1 has ended")]
)
def test_no_rank_waits_for_one_that_has_left(how, message, tmp_path):
    result = launch(2, tmp_path, how)
    assert message in result.stderr
    assert result.returncode != 0


@pytest.mark.parametrize("how", ["early", "after finalizing"])
def test_nor_with_several_communicators(how, tmp_path):
    result = launch(2, tmp_path, how, "several")
    assert (result.stdout, result.returncode) == ("all checks passed\n", 0), result.stderr


def test_the_script_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "clusters.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Path("agents.py").write_text(re.search(r"(# Needs MPI.*?)```", page, re.DOTALL)[1])
    assert launch(2, script="agents.py").returncode == 0
    whole = LocalTD(Network.ring(20), 11, gamma=0.95)
    whole.update(FeatureStream("marlpe/synthetic", gamma=0.95).take(10_000))
    whole.agree()
    assert_allclose(load("critic.npz").weights, whole.weights, atol=1e-10)


def test_without_mpi_all_agents_are_local():
    assert Network.ring(["a", "b"]).local_agents == ("a", "b")
    with pytest.raises(ValueError, match="such as MPI.COMM_WORLD"):
        Network(nx.path_graph(2), comm=4)
