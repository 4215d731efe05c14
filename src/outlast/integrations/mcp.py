"""An MCP server's tools as steps and effects, by the hints that the server gives."""

from collections.abc import Mapping

import outlast
from outlast.integrations.tools import UNMARKED, Mark

_IDEMPOTENT: Mark = outlast.effect(idempotent=True)


def mark_for(annotations: object, unmarked: Mark = UNMARKED) -> Mark:
    """A step if the tool is read-only, an idempotent effect if it is that, and else `unmarked`.

    `annotations` is the SDK's `ToolAnnotations`, a mapping in either spelling, or None.
    """
    if _says(annotations, "read_only_hint", "readOnlyHint"):
        return outlast.step
    if _says(annotations, "idempotent_hint", "idempotentHint"):
        return _IDEMPOTENT
    return unmarked


def _says(annotations: object, *spellings: str) -> bool:
    # Only `true` itself counts: the text "false" must not make a payment repeatable.
    if isinstance(annotations, Mapping):
        return any(annotations.get(name) is True for name in spellings)
    return any(getattr(annotations, name, None) is True for name in spellings)
