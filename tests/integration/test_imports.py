"""What importing a part of marlpe loads."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        (
            "marlpe.critics",
            ["pettingzoo", "gymnasium", "matplotlib", "torch", "marlpe.envs", "marlpe.wrappers"],
        ),
        ("marlpe.envs", ["marlpe.critics", "marlpe.wrappers"]),
        ("marlpe.wrappers", ["marlpe.critics", "marlpe.envs"]),
        ("marlpe.cli", ["numpy"]),
    ],
)
def test_imports_stay_light(module, unwanted):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not set(unwanted) & set(loaded)
