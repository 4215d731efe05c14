"""Arguments and flags that several verbs share, and how their text is read."""

import functools
import inspect
import json
import math
import os
import re
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)([smhd])")


def text_flag(name: str, metavar: str, help: str) -> Any:
    """An option that takes a value. Its help states the default, if there is one."""
    return Option(name, metavar=metavar, help=help, show_default=False)


RunId = Annotated[str, Argument(metavar="RUN", help="The run's ID.")]
App = Annotated[
    str | None, Argument(metavar="APP", help="app.py or package.module, which defines the tasks.")
]
Target = Annotated[str, Argument(metavar="TASK", help="app.py:task or package.module:task.")]
Input = Annotated[
    str | None, text_flag("--input", "JSON", "An object of keyword arguments, or @file.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
At = Annotated[int | None, text_flag("--at", "N", "As it was at this checkpoint.")]
Budget = Annotated[
    list[str] | None, text_flag("--budget", "UNIT=N", "A total, such as usd=5. May be repeated.")
]
Deadline = Annotated[
    str | None, text_flag("--deadline", "WHEN", "An ISO time, or a duration: 90s, 30m, 1h, 2d.")
]
Labels = Annotated[
    list[str] | None, text_flag("--label", "K=V", "Such as customer=acme. May be repeated.")
]
StartAt = Annotated[
    str | None, text_flag("--start-at", "WHEN", "Not before this ISO time, or this long from now.")
]
Sandbox = Annotated[
    str | None,
    text_flag("--sandbox", "KIND", "bubblewrap, gvisor or none. [OUTLAST_SANDBOX; bubblewrap]"),
]


def _settings(
    *,
    store: Annotated[
        str | None,
        text_flag(
            "--store", "PLACE", "A directory or a postgresql:// URL. [OUTLAST_STORE; .outlast]"
        ),
    ] = None,
    blobs: Annotated[
        str | None,
        text_flag("--blobs", "PLACE", "An s3:// URL or a directory. [OUTLAST_BLOBS; the store]"),
    ] = None,
    workdir: Annotated[
        str | None, text_flag("--workdir", "DIR", "Working copies. [OUTLAST_WORKDIR]")
    ] = None,
    sandbox: Sandbox = None,
    lease: Annotated[
        float | None,
        text_flag("--lease", "SECONDS", "How long a worker may be silent. [OUTLAST_LEASE; 5]"),
    ] = None,
    grace: Annotated[
        float | None,
        text_flag("--grace", "SECONDS", "What SIGTERM gives calls in flight. [OUTLAST_GRACE; 25]"),
    ] = None,
) -> Settings:
    return Settings.load(store, workdir, sandbox, lease, grace, blobs)


def with_settings(verb: Callable[..., None]) -> Callable[..., None]:
    """Gives a verb that has a `settings` parameter the flags that `Settings` is made from."""
    own, shared = dict(inspect.signature(verb).parameters), inspect.signature(_settings).parameters
    if not own.pop("settings", None):
        return verb

    @functools.wraps(verb)
    def command(**given: Any) -> None:
        settings = _settings(**{name: given.pop(name) for name in shared})
        verb(settings=settings, **given)

    parameters = {**own, **shared}
    vars(command)["__signature__"] = inspect.Signature([*parameters.values()])
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return command


def parse_json(flag: str, text: str) -> Any:
    """Parses JSON as it was typed, or from the file that `@file` names."""
    text = text.removeprefix("\ufeff")  # As in "$(cat file)", of a file saved on Windows.
    path = text[1:] if text.startswith("@") else None
    try:
        return json.loads(text if path is None else Path(path).expanduser().read_bytes())
    except OSError as error:
        problem = f"cannot be read: {error.strerror}. Correct the path"
    except UnicodeDecodeError as error:
        problem = f"is not Unicode text (at byte {error.start}). Save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"is not JSON: {error}. Correct it (names and text need double quotes)"
        if path is None and os.path.isfile(text):
            problem = f"is not JSON. To read that file, give {shlex.quote(f'@{text}')}"
        elif path is None and '"' not in text:  # If any were typed, the shell took them.
            problem += """ and put it all in single quotes, as in '"yes"' or '{"a": 1}'"""
    raise UsageError(
        f"{flag if path is None else f'{flag} {text}'} {problem}, then repeat the command."
    )


def keyword_arguments(text: str) -> dict[str, Any]:
    """Parses `--input`."""
    value = parse_json("--input", text)
    if not isinstance(value, dict):
        raise UsageError(
            "--input must be a JSON object of the task's keyword arguments, as in: "
            """--input '{"order": "A17"}'"""
        )
    return value


def parse_budget(limits: Sequence[str] | None) -> dict[str, float]:
    return dict(map(_parse_limit, limits or ()))


def _parse_limit(text: str) -> tuple[str, float]:
    unit, _, number = text.partition("=")
    try:
        amount = float(number)
    except ValueError:
        amount = math.nan
    if not unit.strip() or not 0 <= amount < math.inf:
        raise UsageError(
            f"--budget takes a unit and an amount, such as usd=5 or tokens=200000, not {text!r}."
        )
    return unit.strip(), int(amount) if amount.is_integer() else amount


def parse_duration(flag: str, text: str) -> float:
    """Parses a length of time as seconds."""
    if duration := _DURATION.fullmatch(text):
        return float(duration[1]) * _SECONDS_IN[duration[2]]
    raise UsageError(f"{flag} takes a duration such as 90s, 30m, 12h or 30d, not {text!r}.")


def parse_deadline(text: str | None, flag: str = "--deadline") -> datetime | float | None:
    """Parses a flag as a time, or as seconds from now. A time with no offset is local."""
    if text is None:
        return None
    if _DURATION.fullmatch(text):
        return parse_duration(flag, text)
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{flag} takes an ISO time such as 2030-01-31T18:00Z, or a duration such as "
            f"90s, 30m, 1h or 2d, not {text!r}."
        ) from None
