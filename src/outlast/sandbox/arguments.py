"""Turns a script into the arguments of a shell."""

import os

from outlast.state.errors import UsageError

MAX_COMMAND = 1 << 20
MAX_ARGUMENT = 120 << 10
"""Linux refuses a single argument or variable of 128 KiB."""
SHELLS = "/bin/bash:/bin/sh"
"""The shells to try. The supervisor runs the first one that exists in its sandbox."""


def shell_argv(command: str) -> list[str]:
    """Returns the arguments that run a script. A script too long for one argument is split."""
    script = encoded(command, "A shell command", MAX_COMMAND)
    if len(script) <= MAX_ARGUMENT:
        return [SHELLS, "-c", "--", command]
    parts = [script[at : at + MAX_ARGUMENT] for at in range(0, len(script), MAX_ARGUMENT)]
    joined = "".join(f"${{{number + 1}}}" for number in range(len(parts)))
    return [SHELLS, "-c", f'eval "set --; {joined}"', "sh", *map(os.fsdecode, parts)]


def encoded(text: str, what: str, limit: int) -> bytes:
    """Encodes text for `exec`, or refuses it. `what` is the subject of the error's sentence."""
    try:
        data = os.fsencode(text)
    except UnicodeEncodeError as error:
        raise UsageError(f"{what} cannot hold {text[error.start]!r}. Remove it.") from None
    if b"\0" in data:
        raise UsageError(f"{what} cannot hold a NUL character. Remove it.")
    if len(data) > limit:
        raise UsageError(f"{what} is limited to {limit >> 10} KiB. Put the text in a file.")
    return data
