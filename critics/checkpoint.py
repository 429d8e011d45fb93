"""Critics in files."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from scipy import sparse

from marlpe._core import storage
from marlpe._core.labels import as_labels
from marlpe.critics.base.critic import Critic, settings_of
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.graphs.mixing import checked_weights
from marlpe.critics.graphs.rounds import Conditions
from marlpe.critics.messaging.lockstep import gathered, scattered
from marlpe.critics.network import Network
from marlpe.critics.rules import schedules

_OUR_NAMES = {kind.__name__ for kind in CRITICS.values()}
_USERS_FUNCTION = {"function": None}


def load(path: storage.FilePath, *, comm: Any = None, **callables: Any) -> Critic:
    """Read a critic that `save` wrote. It goes on exactly where the saved one stood.

    Files hold no code. Pass your own functions again, as in `load(path, step_size=schedule)`, and
    import your own critic classes first. With `comm`, each MPI rank reads its own agents.
    """
    with storage.read(path, "critic") as tree:
        return from_tree(tree, callables, comm)


def to_tree(critic: Critic) -> dict[str, Any]:
    """All that makes up a critic, as plain values and arrays."""
    first, *others = ((each.data, each.indices, each.indptr) for each in critic.network._matrices)
    chance = critic.network._chance._asdict()
    settings, state = gathered(critic, settings_of(critic))
    return {
        "is_ours": _is_ours(type(critic)),
        "network": {"weights": first, "later_weights": others, "chance": chance},
        "settings": {name: _describe(value) for name, value in settings.items()},
        "state": state,
    }


def from_tree(tree: dict[str, Any], callables: dict[str, Any], comm: Any = None) -> Critic:
    """The inverse of `to_tree`."""
    name = tree["state"]["critic"]
    classes = [
        known
        for known in _descendants(Critic)
        if known.__name__ == name and _is_ours(known) == tree.get("is_ours", name in _OUR_NAMES)
    ]
    if not classes:
        raise ValueError(f"the file holds a critic of the class {name!r}: import that class first")
    settings = {key: _revive(key, value, callables) for key, value in tree["settings"].items()}
    if unused := [key for key, given in callables.items() if settings.get(key) is not given]:
        raise ValueError(f"the saved {name} has no function of yours as {unused[0]}: leave it out")

    network = _revive_network(tree["network"], tree["state"]["agents"], comm)
    critic = classes[-1](network, **settings)
    critic.load_state_dict(scattered(critic, tree["state"]))
    critic.network._sent[:] = list(critic._channel.sent)
    return critic


def _revive_network(tree: dict[str, Any], agents: list[Any], comm: Any) -> Network:
    matrices = []
    for parts in (tree["weights"], *tree.get("later_weights", ())):
        weights = sparse.csr_array(parts, shape=(len(agents), len(agents)))
        weights.check_format()
        matrices.append(checked_weights(weights))
    return Network._of(matrices, as_labels(agents), Conditions(**tree.get("chance", {})), comm)


def _is_ours(kind: type) -> bool:
    """A user's class may have the name of one of ours."""
    return kind.__module__.startswith("marlpe.")


def _describe(value: Any) -> Any:
    for name, schedule in schedules.BUILT_IN.items():
        if type(value) is schedule:
            return {"function": name, "arguments": asdict(value)}
    if callable(value):
        return _USERS_FUNCTION
    return value


def _revive(key: str, value: Any, callables: dict[str, Any]) -> Any:
    match value:
        case {"function": None}:
            if key not in callables:
                raise ValueError(f"{key} was a function of yours: pass it again, as {key}=...")
            return callables[key]
        case {"function": name, "arguments": arguments}:
            return schedules.BUILT_IN[name](**arguments)
    return value


def _descendants(base: Any) -> Iterator[type[Critic]]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)
