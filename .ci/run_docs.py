"""Run the Python blocks and `marlpe` commands of Markdown pages, each page in a scratch folder."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

for page in map(Path, sys.argv[1:]):
    text = page.read_text(encoding="utf-8")
    program = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    shell = "\n".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    commands = [shlex.split(line) for line in shell.splitlines() if line.startswith("marlpe ")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(Path("examples").resolve())
        for command in ([sys.executable, "-c", program], *commands):
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    print(f"{page}: ok")
