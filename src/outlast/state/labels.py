"""Labels: names with text values, by which runs are found."""

import re
from collections.abc import Iterable, Mapping

from outlast.state.errors import UsageError

MOST_LABELS = 32
LONGEST_VALUE = 256

_NAME = re.compile(r"\w[\w./-]{0,63}")
_EXAMPLE = 'A good one: labels={"customer": "acme"}, or --label customer=acme'


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """Returns the labels in the order of their names, or raises `UsageError`."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise UsageError(f"Labels are a mapping of names to text, not {labels!r}. {_EXAMPLE}")
    if len(labels) > MOST_LABELS:
        raise UsageError(f"A run has at most {MOST_LABELS} labels, not {len(labels)}.")
    for name, value in labels.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UsageError(
                f"A label's name is 1 to 64 letters, digits or any of _./-, not {name!r}. "
                + _EXAMPLE
            )
        if not (isinstance(value, str) and len(value) <= LONGEST_VALUE and value.isprintable()):
            raise UsageError(
                f"The label {name!r} takes printable text of up to {LONGEST_VALUE} characters, "
                f"not {value!r:.80}. {_EXAMPLE}"
            )
    # A subclass of `str`, such as an enum, is stored as its text.
    return {str.__str__(name): str.__str__(labels[name]) for name in sorted(labels)}


def parse_labels(pairs: Iterable[str] | None) -> dict[str, str]:
    """Reads labels that are written as NAME=VALUE."""
    labels: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"A label is NAME=VALUE, such as customer=acme, not {pair!r}.")
        if labels.setdefault(name, value) != value:
            raise UsageError(f"The label {name!r} is given twice. A run has one value for it.")
    return checked_labels(labels)


def as_pairs(labels: Mapping[str, str]) -> list[str]:
    """Writes labels as NAME=VALUE."""
    return [f"{name}={value}" for name, value in labels.items()]
