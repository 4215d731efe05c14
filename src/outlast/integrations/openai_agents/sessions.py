"""A `Session`'s reads and writes as recorded calls, so that a replay adds nothing twice."""

from typing import Any

from agents import Session, SQLiteSession, TResponseInputItem

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.state.errors import UsageError


class RecordedSession:
    """Wraps a session. Its calls are known by their order, since an edited prompt changes items."""

    def __init__(self, session: Session) -> None:
        if isinstance(session, SQLiteSession) and str(session.db_path) == ":memory:":
            raise UsageError(
                "A session in memory would be empty after a restart. Give it a file, or pass "
                "result.to_input_list() to the next Runner.run instead."
            )
        self._session = session
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)

    async def get_items(self, limit: int | None = None) -> Any:
        async def get_items() -> Any:
            return await self._session.get_items(limit)

        return await self._record(outlast.step, get_items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        async def add_items() -> None:
            await self._session.add_items(items)

        async def were_added() -> None:
            if await self._session.get_items(len(items)) != items:
                raise outlast.NotDone

        if items:
            await self._record(outlast.effect, add_items, reconcile=were_added)

    async def pop_item(self) -> Any:
        async def pop_item() -> Any:
            return await self._session.pop_item()

        return await self._record(outlast.effect, pop_item)

    async def clear_session(self) -> None:
        async def clear_session() -> None:
            await self._session.clear_session()

        await self._record(outlast.effect, clear_session, idempotent=True)

    async def _record(self, mark: Any, body: Any, **options: Any) -> Any:
        with outlast.scope(self.session_id):
            return await retry_if_interrupted(
                mark(body, name=f"session.{body.__name__}", **options)
            )
