"""Whether the seed alone decides a task's episodes, whatever was run before them.

Workers and copies rely on that. A curriculum breaks it, and so does a falling rate of exploration.
"""

import hashlib
from contextlib import ExitStack, suppress

from marlpe._core.quantity import layers
from marlpe._core.steps import Steps
from marlpe.experience.counters import numbers_in
from marlpe.wrappers.rollout.roles import Role, role
from marlpe.wrappers.rollout.task import Task


def digest(steps: Steps) -> bytes:
    """Equal for equal steps."""
    hasher = hashlib.sha256()
    for array in (steps.states, steps.rewards, steps.ends):
        hasher.update(array.tobytes())
    return hasher.digest()


def replay(task: Task, episode: int, n_steps: int) -> bytes:
    """The digest of the steps from the start of an episode on."""
    task.seek(episode)
    return digest(task.take(n_steps))


def always_repeats(task: Task, expected: bytes, n_steps: int, n_replays: int) -> bool:
    """Whether the first steps have this digest now, and `keeps_repeating`."""
    return replay(task, 0, n_steps) == expected and keeps_repeating(
        task, expected, n_steps, n_replays
    )


def keeps_repeating(task: Task, expected: bytes, n_steps: int, n_replays: int) -> bool:
    """Whether the first steps, once taken, would still have this digest after `n_replays` replays.

    Those are not run. Whatever number one replay changes is a counter, and is moved on instead.
    """
    numbers = list(numbers_in(task))
    if replay(task, 0, n_steps) != expected:  # a fresh process gets the first time right by chance
        return False
    counters = [number for number in numbers if number.change()]
    with suppress(Exception), ExitStack() as stack:  # an error shows that the counters matter
        for counter in counters:
            stack.enter_context(counter.moved_on(n_replays))
        return not counters or replay(task, 0, n_steps) == expected
    return False


def counts_resets(task: Task) -> bool:
    """Whether a number in the environment differs between two resets with the same seed."""
    task.starts(range(1))
    # Their clocks do, but nothing depends on those.
    recorders = [vars(layer) for layer in layers(task.env) if role(layer) is Role.RECORDER]
    numbers = list(numbers_in(task.env))
    task.starts(range(1))
    changed = (number for number in numbers if number.change())
    return any(all(number.holder is not each for each in recorders) for number in changed)
