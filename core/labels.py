"""Agents' labels, and the matching of one list of them to another."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import product

from marlpe._core import checks

Agents = int | Iterable[Hashable]

MOST_AGENTS = 1_000_000

_MOST_COMPARED = 100  # names on each side, in the search for a pair that is alike


def as_labels(agents: Agents) -> tuple[Hashable, ...]:
    """Distinct labels, from the labels or from their number."""
    if isinstance(agents, str) or not isinstance(agents, Iterable):
        return tuple(range(checks.integer("agents", agents, 1, MOST_AGENTS)))
    if type(agents) in (set, frozenset):
        raise ValueError("agents is a set, which has no order: pass a list")
    labels = tuple(agents)
    if not labels:
        raise ValueError("a network needs at least one agent, got none")
    if not all(isinstance(label, Hashable) for label in labels):
        raise ValueError(f"agents must be labels such as numbers or text, got {labels!r:.80}")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise ValueError(f"agents must be distinct, but {label!r} appears {count} times")
    return labels


def columns(wanted: Sequence[Hashable], given: Sequence[Hashable]) -> list[int]:
    """For each of a network's agents, its place among the agents of the data.

    The same labels are matched by label, whatever their case and punctuation. Labels that overlap
    in part, or are merely alike, are most likely a slip, and are refused. Unrelated ones are
    matched in the order of their numbers if they count the agents, and otherwise by position.
    """
    if len(wanted) != len(given):
        raise ValueError(f"the network has {len(wanted)} agents, but the data has {len(given)}")
    return list(_columns(tuple(wanted), tuple(given)))


def ranks(labels: Sequence[Hashable]) -> list[int] | None:
    """Each label's number less the lowest, if they count from 0 or 1, as robot_2, robot_1 do."""
    parts = [re.fullmatch(r"(\D*)([0-9]{1,18})", str(label)) for label in labels]
    numbers = [int(part[2]) for part in parts if part]
    if len(numbers) < len(labels) or len({part[1] for part in parts if part}) > 1:
        return None
    first = min(numbers)
    are_consecutive = sorted(numbers) == list(range(first, first + len(numbers)))
    return [number - first for number in numbers] if first <= 1 and are_consecutive else None


def role_of(label: Hashable) -> str:
    """A label without its number: "red" for "red_0", "red0" and ("red", 0), and "agent" for 0."""
    name = label[0] if isinstance(label, tuple) and label else label
    return re.sub(r"[\s_.:-]*[0-9]+$", "", str(name)[:200]) or "agent"


def require_one_spelling(labels: Iterable[Hashable]) -> None:
    """Refuse labels that differ only in case or punctuation. `a` and `A` may be two agents."""
    spellings: dict[str, Hashable] = {}
    for label in labels:
        first = spellings.setdefault(_plain(label), label)
        is_letter = isinstance(label, str) and len(label) == 1 and label.isalpha()
        if first != label and not is_letter:
            raise ValueError(
                f"{first!r:.40} and {label!r:.40} look like one agent: spell it one way"
            )


@lru_cache(maxsize=8)  # a critic asks again for every batch
def _columns(wanted: tuple[Hashable, ...], given: tuple[Hashable, ...]) -> Sequence[int]:
    plain_wanted = list(map(_plain, wanted))
    plain_given = list(map(_plain, given))
    for ours, theirs in ((wanted, given), (plain_wanted, plain_given)):
        places = {label: place for place, label in enumerate(theirs)}
        if len(places) == len(theirs) and places.keys() == set(ours):
            return [places[label] for label in ours]

    positions = range(len(wanted))
    is_unlabelled = wanted == tuple(positions)
    if is_unlabelled and set(wanted).isdisjoint(given):
        return positions
    our_ranks = ranks(wanted)
    their_ranks = ranks(given)
    both_count = our_ranks is not None and their_ranks is not None
    overlap = not set(plain_wanted).isdisjoint(plain_given)
    if overlap or (not both_count and _are_alike(plain_wanted, plain_given)):
        raise ValueError(_mismatch(wanted, given))
    if our_ranks is None:
        return positions
    by_rank = sorted(positions, key=(their_ranks or positions).__getitem__)
    return [by_rank[rank] for rank in our_ranks]


def _plain(label: Hashable) -> str:
    """The same text for "Agent 01" and "agent_1", and for 1 and "1"."""
    text = unicodedata.normalize("NFKC", str(label)).casefold().strip()
    text = "".join(filter(str.isprintable, text))
    text = re.sub(r"(?<![0-9])0+(?=[0-9])", "", text)
    # Marks between digits stay, as does a minus sign: 1_11 is not 11_1.
    return re.sub(r"(^-|(?<=[0-9])[\s_.-](?=[0-9]))|[\s_.-]", r"\1", text)


def _are_alike(ours: list[str], theirs: list[str]) -> bool:
    """Whether some name, without its numbers, is nearly one of the others or a part of one."""
    words = [
        {re.sub(r"[\W\d_]", "", name[:80]) for name in names[:_MOST_COMPARED]}
        for names in (ours, theirs)
    ]
    for pair in product(*words):
        shorter, longer = sorted(pair, key=len)
        if len(shorter) < 3:
            continue
        if shorter in longer or difflib.SequenceMatcher(a=shorter, b=longer).ratio() >= 0.8:
            return True
    return False


def _mismatch(wanted: Sequence[Hashable], given: Sequence[Hashable]) -> str:
    known = set(map(_plain, given))
    exactly_known = set(given)
    strangers = [label for label in wanted if label not in exactly_known]
    stranger = min(strangers or wanted, key=lambda label: _plain(label) in known)
    return (
        f"the network has an agent {stranger!r:.80}, which is not among {list(given)!r:.200}: "
        f"give its agents, {list(wanted)!r:.200}, those names"
    )
