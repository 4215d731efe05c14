"""Formats text for people, for both the command line and the drill."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

# Control characters, those that reorder or break a line, and what UTF-8 or XML cannot hold.
_NOT_TEXT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Replace the characters of `_NOT_TEXT` by JSON's escapes, so that JSON keeps its meaning."""
    return _NOT_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def brief(text: str, width: int = 100) -> str:
    """Return the start of a text, on one line."""
    line = " ".join(text[: 10 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, as in "1 run" and "2,000 runs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def table(rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in aligned columns. Nothing is cut or wrapped, so an ID can be copied."""
    from rich.cells import cell_len

    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)
