"""The options that decide what happens in an episode, which `evaluate` and `record` share."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from marlpe.cli import values

POLICY_FORMS = "random, module:name or file.py:name."

Lineup = Annotated[
    list[str] | None,
    Option(metavar="[TEAM=]POLICY", help=f"{POLICY_FORMS} By default random. Repeat it by team."),
]


@dataclass(frozen=True)
class EpisodeOptions:
    """Those beside the environment and the policy."""

    env_arg: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An argument of the environment. Repeat for more."),
    ] = None
    gamma: Annotated[float, Option(help="The discount.")] = 0.99
    horizon: Annotated[
        int | None, Option(help="The most steps in an episode. By default the environment's limit.")
    ] = None
    continuing: Annotated[bool, Option("--continuing", help="Run with no time limit.")] = False
    team: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=AGENT,...", help="Repeat it for each team. By default they are found."
        ),
    ] = None
    copies: Annotated[
        int | None,
        Option(help="Environments stepped side by side. By default many, where that is safe."),
    ] = None

    def episode_settings(self) -> dict[str, Any]:
        """As keyword arguments of `marlpe.evaluate` and `marlpe.record`."""
        return {
            "env_kwargs": values.keyword_arguments("--env-arg", self.env_arg),
            "gamma": self.gamma,
            "horizon": self.horizon,
            "continuing": self.continuing,
            "teams": values.teams(self.team),
            "copies": self.copies,
        }
