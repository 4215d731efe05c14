"""Tracebacks as text of a bounded size, with none of outlast's or Python's own frames.

They quote source lines and messages, and never a variable's value.
"""

import os
import sysconfig
import textwrap
from collections.abc import Iterator
from traceback import StackSummary, format_exception_only, walk_tb
from typing import NamedTuple

MAX_PART = 8000
"""The most characters in each of a traceback's three parts."""
MAX_MEMBERS = 10
"""How many of a group's exceptions are shown."""
MAX_EXCEPTIONS = 30
"""How many causes and members are shown in all."""

_CARRIED = "__outlast_traceback__"
_OUTLAST = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_CAUSE = "\n\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\n\nDuring handling of the above exception, another exception occurred:\n\n"


class Traceback(NamedTuple):
    """A traceback's text, in parts, so that whoever raises the error again can add frames."""

    causes: str
    frames: str
    ending: str
    """The exception's type, message and notes, and then the members of a group."""
    location: str | None
    """Where it was raised, as `FILE:LINE in FUNCTION`: in the app itself, if it came through it."""

    @property
    def text(self) -> str:
        heading = "Traceback (most recent call last):\n" if self.frames else ""
        return f"{self.causes}{heading}{self.frames}{self.ending}"

    def bounded(self) -> "Traceback":
        causes, frames, ending = (_shortened(part, MAX_PART) for part in self[:3])
        return Traceback(causes, frames, ending, self.location)


def traceback_of(error: BaseException) -> Traceback:
    """An exception's whole traceback. Mask its secrets before `bounded` may cut one in two."""
    return _traceback(error, set())


def carry(error: BaseException, original: Traceback) -> None:
    """Has a rebuilt exception's traceback go on into the frames of the one that was recorded."""
    vars(error)[_CARRIED] = original


def _traceback(error: BaseException, seen: set[int]) -> Traceback:
    seen.add(id(error))
    steps = (step for step in walk_tb(error.__traceback__) if _is_users(step[0].f_code.co_filename))
    stack = StackSummary.extract(steps)
    frames, location = "".join(stack.format()), _location(stack)
    original: Traceback | None = vars(error).get(_CARRIED)
    if original:
        location = original.location or location
        return original._replace(frames=frames + original.frames, location=location)
    cause, link = error.__cause__, _CAUSE
    if cause is None and not error.__suppress_context__:
        cause, link = error.__context__, _CONTEXT
    earlier = _traceback(cause, seen) if cause is not None and _has_room(cause, seen) else None
    members = [*_members(error, seen)]
    inner = [*members, earlier] if earlier and not location else members
    return Traceback(
        causes=earlier.text + link if earlier else "",
        frames=frames,
        ending=_ending(error, members),
        location=next((other.location for other in inner if other.location), location),
    )


def _has_room(error: BaseException, seen: set[int]) -> bool:
    return id(error) not in seen and len(seen) < MAX_EXCEPTIONS


def _members(error: BaseException, seen: set[int]) -> Iterator[Traceback]:
    for member in error.exceptions[:MAX_MEMBERS] if isinstance(error, BaseExceptionGroup) else ():
        if len(seen) < MAX_EXCEPTIONS:
            yield _traceback(member, seen)


def _ending(error: BaseException, members: list[Traceback]) -> str:
    lines = [_headline(error)]
    for number, member in enumerate(members, 1):
        lines += [f"+---- {number} ----", textwrap.indent(member.text, "| ", lambda _: True)]
    if isinstance(error, BaseExceptionGroup) and (more := len(error.exceptions) - len(members)):
        lines.append(f"+---- and {more:,} more ----")
    return "\n".join(lines)


def _headline(error: BaseException) -> str:
    try:
        return "".join(format_exception_only(error)).rstrip()
    except Exception:  # An odd class must not stop its failure from being stored.
        return type(error).__name__


def _location(stack: StackSummary) -> str | None:
    frames = [frame for frame in stack if "-packages" not in frame.filename] or stack
    return f"{frames[-1].filename}:{frames[-1].lineno} in {frames[-1].name}" if frames else None


def _is_users(path: str) -> bool:
    standard = path.startswith(_STANDARD) and "-packages" not in path
    return not (standard or path.startswith((_OUTLAST, "<frozen ")))


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit // 2 - 30
    return f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters left out]\n{text[-kept:]}"
