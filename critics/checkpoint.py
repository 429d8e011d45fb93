"""Reading critics from files."""

from collections.abc import Iterator
from typing import Any

from marlpe._core import storage
from marlpe.critics.base.critic import Critic
from marlpe.critics.base.saving import is_ours, resume, setting_from_tree
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.network import network_from_tree

_OUR_NAMES = {kind.__name__ for kind in CRITICS.values()}


def load(path: storage.FilePath, *, comm: Any = None, **callables: Any) -> Critic:
    """Read a critic that `save` wrote. It goes on exactly where the saved one stood.

    Files hold no code. Pass your own functions again, as in `load(path, step_size=schedule)` or
    `load(path, attack=lie)`, and import your own critic classes first. With `comm`, each process
    reads its own agents.
    """
    with storage.read(path, "critic") as tree:
        return from_tree(tree, callables, comm)


def from_tree(tree: dict[str, Any], callables: dict[str, Any], comm: Any = None) -> Critic:
    """The inverse of `saving.to_tree`."""
    name = tree["state"]["critic"]
    kind = _find_class(name, tree.get("is_ours", name in _OUR_NAMES))
    settings = {
        key: setting_from_tree(key, value, callables) for key, value in tree["settings"].items()
    }
    conditions = tree["network"].get("chance", {})
    attack = {"attack": setting_from_tree("attack", conditions.get("attack"), callables)}
    for key, given in callables.items():
        if (settings | attack).get(key) is not given:
            raise ValueError(f"the saved {name} has no function of yours as {key}: leave it out")
    network_tree = tree["network"] | {"chance": conditions | attack}
    critic = kind(network_from_tree(network_tree, tree["state"]["agents"], comm), **settings)
    resume(critic, tree["state"])
    return critic


def _find_class(name: str, was_ours: bool) -> type[Critic]:
    """The last class of that name to have been defined."""
    named = [kind for kind in _descendants(Critic) if kind.__name__ == name]
    for kind in reversed(named):
        if is_ours(kind) == was_ours:
            return kind
    raise ValueError(f"the file holds a critic of the class {name!r}: import that class first")


def _descendants(base: Any) -> Iterator[type[Critic]]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)
