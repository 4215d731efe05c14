"""JSON Schemas for what a person may give a call, so that a process without the app can check it.

A schema cannot hold a type's own validators. The worker applies those when it reads the value.
"""

import json
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from typing import Any
from uuid import UUID

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from outlast._text import brief
from outlast.state.codec import Codec

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
YES_OR_NO: Schema = {"type": "boolean"}

_CONVERTS = "x-converts"
"""Marks a part whose type may read data of other shapes than its schema shows."""

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", None: "null"}
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "array": "a list",
    "object": "an object",
}


class _Lenient(GenerateJsonSchema):
    """Lets anything stand for a part that JSON Schema cannot describe."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        return generated | {_CONVERTS: True} if _converts(schema) else generated


def _converts(core: Any) -> bool:
    """Whether a part of pydantic's own schema has a validator in front, or fields with aliases."""
    match core.get("type"):
        case "model-fields" | "typed-dict":
            return any(field.get("validation_alias") for field in core["fields"].values())
        case "dataclass-args":
            return any(field.get("validation_alias") for field in core["fields"])
        case kind:
            return kind in ("function-before", "function-wrap")


@lru_cache(maxsize=1024)
def schema_of(codec: Codec) -> Schema:
    """The schema of the data that a codec reads. It is empty if anything will do."""
    if not codec.typed:
        return {}
    for scalar, name in _SCALARS.items():  # These spare the process its first, slow, adapter.
        if codec.annotation is scalar:
            return {"type": name}
    try:
        generate = partial(TypeAdapter(codec.annotation).json_schema, schema_generator=_Lenient)
        schema = generate(by_alias=False)
        if schema != generate():  # A codec reads fields by their aliases too.
            aliased = generate(ref_template="#/$defs/{model}.aliased")
            parts = {f"{name}.aliased": part for name, part in aliased.pop("$defs", {}).items()}
            schema = {"$defs": schema.pop("$defs", {}) | parts, "anyOf": [schema, aliased]}
        return dict(json.loads(json.dumps(schema, allow_nan=False)))
    except (PydanticUserError, ValueError, TypeError, LookupError):
        return {}


def misfit(schema: Schema, data: Any, *, exact: bool = True) -> str | None:
    """A sentence on why JSON data does not fit a schema, or None if it does.

    Unless it is `exact`, it lets through what a worker may be able to convert, such as "40".
    """
    if not schema or schema == {"type": _SCALARS.get(type(data))}:
        return None
    # Imported here, since that is slow and most processes check nothing.
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
    from jsonschema.exceptions import best_match  # type: ignore[import-untyped]
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, a `$ref` in a stored schema is never fetched.
    cls = Draft202012Validator if exact else _shape_validator()
    validator = cls(schema, registry=Registry(), format_checker=_format_checker())
    try:
        error = best_match(validator.iter_errors(data))
    except (Unresolvable, re.error):  # pydantic's patterns are not all Python's.
        return None
    if error is None:
        return None
    where = ".".join(map(str, error.absolute_path))
    if error.validator in ("type", "anyOf") and (wanted := in_words(error.schema)):
        given = brief(json.dumps(error.instance, ensure_ascii=False))
        return f"{brief(where) or 'This'} needs {wanted}, not {given}."
    return f"{f'At {brief(where)}, ' if where else ''}{brief(error.message, 300)}."


def in_words(schema: Any) -> str:
    """What a schema takes, such as "a whole number". Empty if that is not quickly said."""
    if "enum" in schema:
        return "one of " + brief(", ".join(map(json.dumps, schema["enum"])), 300)
    kinds = [_WORDS.get(str(part.get("type"))) for part in schema.get("anyOf", [schema])]
    return " or ".join(dict.fromkeys(filter(None, kinds))) if all(kinds) else ""


@cache
def _format_checker() -> Any:
    """Checks formats as the worker will, with pydantic."""
    from jsonschema import FormatChecker

    def reads(cls: type, data: Any) -> bool:
        return not isinstance(data, str) or TypeAdapter(cls).validate_python(data) is not None

    checker = FormatChecker(formats=())
    for name, cls in _FORMATS.items():
        checker.checks(name, raises=ValidationError)(partial(reads, cls))
    return checker


@cache
def _shape_validator() -> Any:
    """Checks only types and required fields. Bounds and choices apply after a conversion."""
    from jsonschema import Draft202012Validator, validators

    exact = Draft202012Validator.VALIDATORS

    def check(keyword: str, validator: Any, rule: Any, data: Any, part: Schema) -> Iterator[Any]:
        if not (part.get(_CONVERTS) or (keyword == "type" and _is_convertible(data, part))):
            yield from exact[keyword](validator, rule, data, part)

    kept = ("$ref", "anyOf", "type", "properties", "required", "items", "prefixItems")
    checks = {keyword: partial(check, keyword) for keyword in kept}
    return validators.create({}, checks, type_checker=Draft202012Validator.TYPE_CHECKER)


def _is_convertible(data: Any, schema: Schema) -> bool:
    """Whether pydantic reads the data as this schema's type, though JSON's type is another."""
    if schema["type"] == "array":
        return "prefixItems" in schema and isinstance(data, dict)  # A named tuple.
    scalar = next((cls for cls, name in _SCALARS.items() if name == schema["type"]), None)
    if scalar is None:
        return False
    try:
        TypeAdapter(_FORMATS.get(schema.get("format", ""), scalar)).validate_python(data)
    except ValidationError:
        return False
    return True
