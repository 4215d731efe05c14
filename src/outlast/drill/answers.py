"""The answers that the drill gives in a person's place."""

import math
from typing import Any

from outlast.state.schemas import Schema

_TEXTS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def sample(schema: Schema, definitions: Schema | None = None) -> Any:
    """The schema's first example, or else a simple value of its type. Anything gets a yes."""
    definitions = schema.get("$defs", definitions) or {}
    if "$ref" in schema:
        return sample(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "const" in schema:
        return schema["const"]
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        null = {"type": "null"}  # It ends a type that contains itself.
        return None if null in choices else sample(choices[0], definitions)
    match schema.get("type"):
        case "string":
            text = "yes".ljust(schema.get("minLength", 0), "s")[: schema.get("maxLength")]
            return _TEXTS.get(schema.get("format", ""), text)
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
            most = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - 1)
            return min(max(1, least), most)
        case "array":
            items = [schema.get("items", {})] * schema.get("minItems", 0)
            return [sample(item, definitions) for item in schema.get("prefixItems", items)]
        case "object":
            names = schema.get("required", ())
            return {name: sample(schema["properties"][name], definitions) for name in names}
        case "null":
            return None
    return True
