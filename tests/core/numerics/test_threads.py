"""Where pools would meet, a BLAS has one thread for short work, and then gets its threads back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from marlpe._core.numerics import inverses
from marlpe._core.numerics.linear import least_norm_solve
from marlpe._core.numerics.threads import numpy_threads, scipy_threads
from marlpe.critics import ConsensusLSTD, Network, NeuralTD
from marlpe.estimators import ridges


def threads():
    """Those of NumPy's BLAS and of SciPy's, in the folders that their Linux wheels use."""
    by_folder = {each["filepath"].split("/")[-2]: each["num_threads"] for each in threadpool_info()}
    return by_folder.get("numpy.libs"), by_folder.get("scipy.libs")


@pytest.fixture(autouse=True)
def two_threads():
    """They are set in another thread, since threadpoolctl heeds only the one that holds a limit."""
    if None in threads():
        pytest.skip("needs the two BLAS of the wheels")
    with ExitStack() as stack:
        limit = _in_another_thread(lambda: threadpool_limits(2, user_api="blas"))
        stack.callback(_in_another_thread, limit.restore_original_limits)
        assert threads() == (2, 2)
        yield


def _in_another_thread(work):
    with ThreadPoolExecutor(1) as other:
        return other.submit(work).result()


def test_only_short_work_is_limited_and_only_in_one_library():
    with scipy_threads(300):
        assert threads() == (2, 1)
    with scipy_threads(4000), numpy_threads(10**11):
        assert threads() == (2, 2)


def test_the_limit_ends_with_its_block_whatever_happens():
    with suppress(KeyboardInterrupt), scipy_threads(3):
        with scipy_threads(5):
            pass
        assert threads() == (2, 1)
        raise KeyboardInterrupt
    assert threads() == (2, 2)


def test_a_block_in_another_thread_may_overlap_with_one_in_the_main_thread():
    block = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with scipy_threads(3):
            other.submit(lambda: block.enter_context(scipy_threads(3))).result()
        other.submit(block.close).result()
    assert threads() == (2, 2)


def test_a_users_limit_that_ends_within_the_block_is_not_put_back():
    users = ExitStack()
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: users.enter_context(threadpool_limits(1, user_api="blas"))).result()
        with numpy_threads(3):
            other.submit(users.close).result()
    assert threads() == (2, 2)


def test_a_user_can_still_set_limits_in_another_thread():
    def limited():
        with threadpool_limits(1, user_api="blas"):
            return threads()

    with scipy_threads(3), numpy_threads(3):
        pass
    assert _in_another_thread(limited) == (1, 1)


def _regress():
    features = np.eye(3, dtype=np.float32)
    ridges.Ridges([ridges.Sums(features, np.ones((3, 1)))]).solve(np.ones((3, 1)))


@pytest.mark.parametrize(
    ("module", "name", "work"),
    [
        (inverses.lapack, "dgetrf", lambda: least_norm_solve(np.eye(3), np.ones((3, 1)))),
        (ridges, "cho_factor", _regress),
        (ridges, "cho_solve", _regress),
    ],
)
def test_the_solvers_keep_to_it(monkeypatch, module, name, work):
    seen, function = set(), getattr(module, name)

    def watched(*arguments, **options):
        seen.add(threads())
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, watched)
    work()
    assert seen == {(2, 1)}
    assert threads() == (2, 2)


@pytest.mark.parametrize(("library", "expected"), [("numpy", 2), ("torch", 1)])
def test_numpy_gives_way_in_a_critic_that_gets_tensors(monkeypatch, library, expected):
    seen = {}

    def watch(name):
        method = getattr(ConsensusLSTD, name)

        def watched(*arguments):
            seen.setdefault(name, set()).add(threads()[0])
            return method(*arguments)

        monkeypatch.setattr(ConsensusLSTD, name, watched)

    names = "_learn", "_agree", "_value", "_score"
    for name in names:
        watch(name)
    x = pytest.importorskip(library).ones((4, 3))
    critic = ConsensusLSTD(Network.ring(3), 3, gamma=0.5)
    critic.update(x, x, x)
    assert critic.td_error == pytest.approx(1)
    critic.advantages(x, x, x, share=True)
    assert critic.value(x) == pytest.approx(2)
    assert seen == {name: {expected} for name in names}
    assert threads() == (2, 2)


def test_it_does_so_in_a_neural_critic_whatever_that_gets(monkeypatch):
    pytest.importorskip("torch")
    seen = []
    monkeypatch.setattr(NeuralTD, "_agree", lambda *_: seen.append(threads()))
    NeuralTD(Network.ring(3), 3).agree()
    assert seen == [(1, 2)]
