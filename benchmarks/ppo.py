"""The PPO examples with each critic: their scores, times and rounds, and the curves for the docs.

Runs that the folder already holds are not repeated. "spread" is scored on the real mpe2.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marlpe
from marlpe.drawing.palette import colour

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))
from evaluate_saved_policy import load_policy  # noqa: E402

CRITICS = {"opposite": ("marlpe", "private"), "spread": ("marlpe", "central")}
ROLLOUTS = {"opposite": 200, "spread": 1200}
COLOURS = {"marlpe": colour(0), "central": colour(1), "private": colour(3)}


def run(folder, task, critic, seed):
    out = folder / f"{task}-{critic}-{seed}"
    path = out / "result.json"
    if not path.exists():
        options = {
            "task": task,
            "critic": critic,
            "seed": seed,
            "rollouts": ROLLOUTS[task],
            "out": out,
        }
        command = [sys.executable, EXAMPLES / "ppo_navigation.py"]
        command += [f"--{name}={value}" for name, value in options.items()]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    result = json.loads(path.read_text())
    if task == "spread" and "mpe2" not in result:
        report = marlpe.evaluate("mpe/simple_spread", load_policy(out / "policy.pt"), episodes=1000)
        result["mpe2"] = report.episode_return.mean
        path.write_text(json.dumps(result))
    return result


def run_torchrl(folder, critic, seed):
    path = folder / f"torchrl-{critic}-{seed}.json"
    if not path.exists():
        command = [
            sys.executable,
            EXAMPLES / "torchrl_ppo.py",
            f"--critic={critic}",
            f"--seed={seed}",
        ]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(path.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=CRITICS, default=list(CRITICS))
    parser.add_argument("--seeds", type=int, default=3, help="but opposite takes one")
    options = parser.parse_args()

    figure = Figure(figsize=(8, 2.8), layout="constrained")
    print("| task | critic | seed | return | least explained | rounds | seconds | CPU seconds |")
    print("|---" * 8 + "|")
    for place, task in enumerate(options.tasks, start=1):
        axes = figure.add_subplot(1, len(options.tasks), place, title=task, xlabel="rollouts")
        for seed in range(options.seeds if task == "spread" else 1):
            for critic in CRITICS[task]:
                result = run(options.folder, task, critic, seed)
                score = result.get("mpe2", result["last_return"])
                print(
                    f"| {task} | {critic} | {seed} | {score:.2f} "
                    f"| {min(result['explained_variances']):.2f} "
                    f"| {result.get('traffic', {}).get('rounds', 0):,} "
                    f"| {result['seconds']:.0f} | {result['cpu_seconds']:.0f} |",
                    flush=True,
                )
                means = np.reshape(result["curve"], (100, -1)).mean(1)
                rollouts = np.linspace(0, ROLLOUTS[task], len(means))
                axes.plot(rollouts, means, COLOURS[critic], lw=1, label=None if seed else critic)
        axes.set_ylabel("team return")
        axes.legend()
    figure.savefig(options.folder / "ppo.png", dpi=90)

    print("\n| TorchRL's loss with the critic | seed | return | CPU seconds |")
    print("|---" * 4 + "|")
    for seed in range(options.seeds):
        for critic in ("marlpe", "central"):
            result = run_torchrl(options.folder, critic, seed)
            row = f"| {critic} | {seed} | {result['return']:.3f} | {result['cpu_seconds']:.0f} |"
            print(row, flush=True)
