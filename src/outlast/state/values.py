"""Stores a value so that it comes back equal, or warns of what does not.

Every value that a task is given back goes through here: results, input, signals and facts. The
stored form is the value's plain data and, only where that is not enough, its corrections.
"""

import logging
from functools import lru_cache
from typing import Any, NamedTuple

from outlast.state.class_names import module_is_loaded
from outlast.state.codec import ANYTHING, Codec
from outlast.state.comparison import Comparison
from outlast.state.corrections import Correction, Corrector, LocalClasses
from outlast.state.data import compress, freeze, is_plain, pack, thaw_with_corrections, unpack
from outlast.state.errors import BadValue

log = logging.getLogger("outlast")


class Encoded(NamedTuple):
    """A value as plain data, with the corrections that make it the same value again."""

    data: Any
    corrections: Correction | None = None

    @classmethod
    def thawed(cls, frozen: bytes | None) -> "Encoded":
        return cls(*thaw_with_corrections(frozen))

    def frozen(self) -> bytes:
        return freeze(self.data, self.corrections)


class Subject(NamedTuple):
    """Whose value this is."""

    name: str
    """How a warning begins, as in "The result of fetch"."""
    local_classes: LocalClasses | None = None
    """Given if the value's reader must find each class that is named, as a replay must."""


def round_trip(value: Any, codec: Codec, subject: Subject) -> tuple[bytes, Any]:
    """Returns the value's stored form, and the value that every reading of that form will give."""
    if codec.keeps_data and is_plain(value, (list, tuple) if codec.is_missing else (list,)):
        packed = pack(value)
        copy = codec.decode(unpack(packed))
        if not codec.typed or pack(copy) == packed:
            return compress(packed), copy
    data = codec.encode(value)
    corrections = None

    def correct(decoded: Any) -> Any:
        nonlocal corrections
        corrections = corrections_for(value, decoded, codec, subject)
        corrector = Corrector(subject.local_classes)
        corrected = corrector.correct(decoded, corrections, codec.allowed)
        for name, why in corrector.unmade:
            _warn_of_loss(subject, f"it holds a {name}, but {why}. Name it in the annotation")
        if corrector.unmade:  # A replay could not apply them either.
            corrections = None
            return codec.decode(data)
        return corrected

    copy = codec.decode_faithfully(data, value, correct)
    return freeze(data, corrections), copy


def corrections_for(value: Any, decoded: Any, codec: Codec, subject: Subject) -> Correction | None:
    """Returns what makes `decoded` equal to `value`, and warns of any difference that is left."""
    comparison = Comparison(subject.local_classes, json_shape=codec.is_missing)
    try:
        corrections = comparison.compare(value, decoded, codec.allowed)
        pack(corrections)  # They are nested more deeply than the value, and msgpack has a limit.
    except (RecursionError, ValueError):
        corrections, comparison.losses = {}, ["it is nested too deeply to be checked. Flatten it"]
    for loss in comparison.losses:
        _warn_of_loss(subject, loss)
    return corrections or None


def encode_for_any_reader(value: Any, name: str) -> Encoded:
    """Encodes a value whose annotation is not known here, since its reader gives that."""
    data = ANYTHING.encode(value)
    if is_plain(value):
        return Encoded(data)
    return Encoded(data, corrections_for(value, data, ANYTHING, Subject(name)))


def decode(encoded: Encoded, codec: Codec, subject: Subject, *, strict: bool = False) -> Any:
    """Returns the value. Without one of its classes, that part is read by its annotation alone.

    That is a warning, since the module may be one that only a sender or a step's body imports. But
    a class that is missing from a loaded module was taken away by a deploy, and code that asks for
    its successor would go the wrong way. If `strict`, that is a `BadValue`.
    """
    value = codec.decode(encoded.data)
    if not encoded.corrections:
        return value
    corrector = Corrector(subject.local_classes)
    value = corrector.correct(value, encoded.corrections, codec.allowed)
    for name, why in corrector.unmade:
        problem = f"it holds a {name}, but {why}"
        cure = (
            "Import that class at the top of the app's module. If it was renamed or moved, keep "
            "its old name in its old module, as in `Old = New`"
        )
        if strict and "<locals>" not in name and module_is_loaded(name):
            raise BadValue(f"{problem}. {cure}")
        _warn_once(f"{subject.name} is read without one of its classes: {problem}. {cure}.")
    return value


def _warn_of_loss(subject: Subject, loss: str) -> None:
    _warn_once(f"{subject.name} is not kept as it is: {loss}.")


@lru_cache(maxsize=4096)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
