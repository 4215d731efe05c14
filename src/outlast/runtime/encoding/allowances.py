"""Works out which allowance of each `Limit` a call's or a run's arguments select."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from blake3 import blake3

from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.limit import Limit
from outlast.runtime.declaring.task import Task
from outlast.runtime.encoding.identity import NOT_DATA
from outlast.state.allowances import Need
from outlast.state.data import as_json, by_inference, plain
from outlast.state.entries import FirstEntry
from outlast.state.errors import BadValue
from outlast.state.values import Encoded

MAX_KEY_LENGTH = 200
"""A longer key is stored as its start and a digest, since an index cannot hold any length."""


def needs_of_run(task: Task[..., Any], first: FirstEntry) -> list[Need]:
    """The allowances that a run with this first entry must have a place in."""
    given = Encoded.thawed(first.value).data if task._limits else {}
    return needs_of(task._limits, task._function, given)


def needs_of(limits: Sequence[Limit], function: Function, named: Mapping[str, Any]) -> list[Need]:
    """The allowances that these arguments select. Raises `BadValue` for a key that is not data."""
    arguments = {**function.defaults, **named}
    return [
        Need(one.name, _key_text(one, arguments), one.concurrency, one.rate, one.per)
        for one in limits
    ]


def _key_text(limit: Limit, arguments: Mapping[str, Any]) -> str:
    if not limit.key:
        return ""
    try:
        values = as_json(plain([arguments.get(name) for name in limit.key], by_inference))
        text = json.dumps(values, sort_keys=True)
    except NOT_DATA as error:
        raise BadValue(
            f"The key of the limit {limit.name!r} is not data: {error}. "
            "Name a parameter that is text or a number."
        ) from None
    if len(text) <= MAX_KEY_LENGTH:
        return text
    return f"{text[: MAX_KEY_LENGTH // 2]}... {blake3(text.encode()).hexdigest(16)}"
