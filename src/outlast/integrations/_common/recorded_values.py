"""Records a value that an integration has worked out, so that every replay gets the same one."""

from typing import Any, TypeVar

from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.runtime.integration import query

T = TypeVar("T")


async def record_value(name: str, value: T, *, blocks: bool = False) -> T:
    """Records `value` as the call `outlast.NAME`, and returns what was first recorded there.

    The value must be plain data. With `blocks`, this never waits on the event loop.
    """

    async def get() -> Any:
        return value

    get.__name__ = name
    first: T = await maybe_await(query(blocking_if(get, blocks=blocks))())
    return first
