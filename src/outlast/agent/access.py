"""What the agent's commands and services are given: the network, and variables."""

import os
import shlex
from collections.abc import Sequence

from pydantic import SecretStr

from outlast.state.errors import UsageError

Network = bool | list[str]
Variables = dict[str, str | SecretStr]

_SHORTEST_SECRET = 6  # Masking the value of CI=1 would garble every number in the output.


def variables(names: Sequence[str]) -> Variables:
    """This process's variables of these names, with the values that are to be masked as secrets."""
    if unset := [name for name in names if name not in os.environ]:
        raise UsageError(f"The variable {unset[0]} is not set. Export it, or leave out its --env.")
    return {name: _secret_unless_short(os.environ[name]) for name in names}


def _secret_unless_short(value: str) -> str | SecretStr:
    return SecretStr(value) if len(value.strip()) >= _SHORTEST_SECRET else value


def network_flags(network: Network) -> list[str]:
    """The flags of `outlast agent` that give this network."""
    if isinstance(network, list):
        return [word for host in network for word in ("--allow-net", host)]
    return ["--network"] if network else []


def check_network(recorded: Network | None, given: Network) -> None:
    """Refuses a change of `--network` or `--allow-net`.

    A command with another network is another call, so replay would diverge.
    """
    if recorded in (None, given):
        return
    if recorded:
        began = f"with {shlex.join(network_flags(recorded))}"
        change = "Give that instead" if given else "Add it"
    else:
        began, change = f"without {network_flags(given)[0]}", "Leave it out"
    raise UsageError(
        f"This run began {began}, which cannot change. {change}, and run the "
        "command again: it goes on from where it stopped."
    )
