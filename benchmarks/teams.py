"""What teams and the table add to `evaluate`: figures of docs/measurements.md.

Runs differ by more than that, so one run is timed, and within it all that serves them.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import wraps

from timing import heading, row

import marlpe
from marlpe.estimators.collection import RunEstimators
from marlpe.evaluation import evaluate, running
from marlpe.evaluation.assessment import Assessment

ENVIRONMENTS = ("mpe/simple_spread", "mpe/simple_tag", "mpe/simple_adversary", "mpe/simple_crypto")
spent = [0.0]


def time_calls(owner, name, counts=lambda *arguments: True):
    function = getattr(owner, name)

    @wraps(function)
    def timed(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        if counts(*arguments):
            spent[0] += time.perf_counter() - start
        return result

    setattr(owner, name, timed)


def is_of_a_team(assessment, *arguments):
    return not isinstance(assessment.places, slice)


def a_million_episodes():
    start = time.perf_counter()
    marlpe.evaluate("marlpe/synthetic", horizon=5, episodes=1_000_000, progress=False)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as pool:
        seconds, megabytes = pool.submit(a_million_episodes).result()
    print(f"A million episodes of 20 agents: {seconds:.1f} s, {megabytes:.0f} MB")

    for method in ("train", "finish_training", "test"):
        time_calls(Assessment, method, is_of_a_team)
    time_calls(RunEstimators, "add")
    time_calls(running, "found_teams")
    time_calls(running, "team_networks")
    time_calls(evaluate, "make_report")
    heading("With the default budget", "environment", "teams", "seconds", "added by them")
    for name in ENVIRONMENTS:
        marlpe.evaluate(name, episodes=5)
        spent[0] = 0.0
        start = time.perf_counter()
        report = marlpe.evaluate(name, progress=False)
        seconds = time.perf_counter() - start
        row(name, len(report.teams), f"{seconds:.1f}", f"{spent[0] / (seconds - spent[0]):.1%}")
