"""Every speed table, with us and the peers side by side in one run. It takes about 25 minutes.

    python benchmarks/speed.py --jax ENV/bin/python --jaxmarl ENV/bin/python --vmas ENV/bin/python

Each peer lives in an environment of its own, and is left out if none is given.
"""

import argparse
import subprocess
import sys
from pathlib import Path

SCRIPTS = {
    "update": ["jax"],
    "forms": [],
    "algebra": [],
    "custom": [],
    "breadth": [],
    "interfaces": [],
    "navigation": ["jaxmarl", "vmas"],
    "study": [],
    "ranks": [],
    "scale": [],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scripts", nargs="*", help=f"some of {', '.join(SCRIPTS)}; by default all")
for peer in ("jax", "jaxmarl", "vmas"):
    parser.add_argument(f"--{peer}", metavar="PYTHON")
options = vars(parser.parse_args())
for name in options["scripts"] or SCRIPTS:
    peers = [f"--{peer}={options[peer]}" for peer in SCRIPTS[name] if options[peer]]
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *peers], check=True)
