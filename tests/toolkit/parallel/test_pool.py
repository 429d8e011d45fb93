"""What goes wrong in workers is reported as what it is."""

import os
import signal
import threading
from pathlib import Path

import gymnasium
import pytest
from toys import Payer

from marlpe import evaluate
from marlpe.parallel.pool import Pool


def test_an_environment_may_start_processes_of_its_own():
    def make():
        return gymnasium.make_vec("CartPole-v1", 2, "async")

    def first_observation(make, seed):
        env = make()
        observations, _ = env.reset(seed=seed)
        env.close()
        return observations[0].tolist()

    expected = [gymnasium.make("CartPole-v1").reset(seed=seed)[0].tolist() for seed in (0, 1)]
    assert list(Pool(2).map(first_observation, make, [0, 1])) == expected


def test_workers_that_are_used_again_follow_the_working_folder(tmp_path, monkeypatch):
    def where(shared, job):
        return Path.cwd()

    assert set(Pool(2).map(where, None, [0, 1])) == {Path.cwd()}
    monkeypatch.chdir(tmp_path)
    assert set(Pool(2).map(where, None, [0, 1])) == {tmp_path}


def test_faults_of_pickling_say_which_way_they_went():
    class OneWay:
        def __reduce__(self):
            return int, ("no number",)

    class CrashError(Exception):
        def __init__(self, car, wall):
            super().__init__(f"{car} hit {wall}")

    def crash(car, wall):
        raise CrashError(car, wall)

    with pytest.raises(ValueError, match="cannot be pickled .*lock"):
        list(Pool(2).map(max, threading.Lock(), [0]))
    with pytest.raises(ValueError, match="cannot unpickle one .*no number"):
        list(Pool(2).map(max, OneWay(), [0]))
    with pytest.raises(RuntimeError, match="CrashError: the car hit the wall"):
        list(Pool(2).map(crash, "the car", ["the wall"]))


@pytest.mark.skipif(os.name != "posix", reason="there is no such signal elsewhere")
def test_a_dead_worker_is_reported_as_that():
    caller = os.getpid()

    def make():
        if os.getpid() != caller:
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
        return Payer()

    with pytest.raises(OSError, match="a worker died.* lack of memory"):
        evaluate(make, workers=2)
