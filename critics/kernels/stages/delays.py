"""Late messages. What each will add to its receiver's sum waits in the inbox of a later round."""

from typing import NamedTuple

from marlpe._core.arrays import Floats
from marlpe._core.numerics.compiling import rule


class Inboxes(NamedTuple):
    """An inbox for each agent and each of the next rounds. Round r has slot r % `n_slots`."""

    sums: Floats  # (n_slots * (N + 1), width). A slot's last row is for agents elsewhere.
    n_slots: int  # the most rounds that a message is late, and 1
    n_rows: int  # N + 1
    least_wait: int  # the rounds for which agents leave even a punctual message unread


@rule
def inbox_row(inboxes: Inboxes, slot_now: int, lateness: int, receiver: int) -> int:
    """The row of `sums` that a message goes to."""
    slot = slot_now + max(lateness, inboxes.least_wait)
    slot -= inboxes.n_slots * (slot >= inboxes.n_slots)
    return slot * inboxes.n_rows + receiver
