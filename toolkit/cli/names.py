"""The command `list`."""

import json

from marlpe.cli.options import Json
from marlpe.text import table


def list_names(as_json: Json = False) -> None:
    """Show the names of environments, critics and networks."""
    from marlpe._core.registry import registered
    from marlpe.critics.catalogue import CRITICS
    from marlpe.critics.network import NAMES

    ids = sorted(registered(), key=_installed_first)
    if as_json:
        names = {"environments": ids, "critics": list(CRITICS), "networks": NAMES}
        print(json.dumps(names, indent=2))
        return
    critics = [(name, (kind.__doc__ or "").partition("\n")[0]) for name, kind in CRITICS.items()]
    print("Environments (other libraries' may need packages of their own)")
    print(table([(id,) for id in ids]))
    print("\nCritics", table(critics), sep="\n")
    print("\nNetworks", table([(name,) for name in NAMES]), sep="\n")


def _installed_first(id: str) -> tuple[int, str]:
    """Ours and mpe2's, then the other families, then ids with no family."""
    if id.startswith(("marlpe/", "mpe/")):
        return 0, id
    return (1 if "/" in id else 2), id
