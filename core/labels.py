"""Agents' labels, and the matching of one list of them to another."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from marlpe._core import checks

Agents = int | Iterable[Hashable]

MOST_AGENTS = 1_000_000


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

    The same labels are matched by label, and unrelated ones by position. Labels that overlap only
    in part are most likely a slip, and are refused.
    """
    if len(wanted) != len(given):
        raise ValueError(f"the network has {len(wanted)} agents, but the data has {len(given)}")
    places = {label: place for place, label in enumerate(given)}
    strangers = [label for label in wanted if label not in places]
    if not strangers:
        return [places[label] for label in wanted]
    if len(strangers) < len(wanted):
        raise ValueError(
            f"the network has an agent {strangers[0]!r}, which is not among {list(given)!r:.200}"
        )
    return list(range(len(wanted)))
