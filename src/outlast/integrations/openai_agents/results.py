"""An unmarked tool's result as data, in a form that reads the same to the model."""

from typing import Any

from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from pydantic_core import to_jsonable_python

_PARTS = ToolOutputText, ToolOutputImage, ToolOutputFileContent


def storable(value: Any, has_schema: bool = False) -> Any:
    if has_schema:
        return to_jsonable_python(value, by_alias=True)
    if isinstance(value, _PARTS):
        return value.model_dump(exclude_none=True)
    if isinstance(value, list | tuple) and any(isinstance(item, _PARTS) for item in value):
        return [storable(item) for item in value]
    return value if _is_json(value) else str(value)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
