"""An MCP server's tools as steps and effects, by the hints that the server gives.

Other integrations use `mark_for` where the SDK is not installed, so it is imported only on use.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.tools import UNMARKED, Mark, error_for_model, record_tool_call
from outlast.runtime.integration import diverge, in_run, unused_approval

if TYPE_CHECKING:
    from mcp import Client, ClientSession
    from mcp.types import CallToolResult, ListToolsResult

__all__ = ["DurableSession", "mark_for"]

_IDEMPOTENT: Mark = outlast.effect(idempotent=True)


def mark_for(annotations: object, unmarked: Mark = UNMARKED) -> Mark:
    """Chooses a tool's mark by its hints: a step, an idempotent effect, or else `unmarked`.

    `annotations` is the SDK's `ToolAnnotations`, a mapping in either spelling, or None.
    """
    if _has_hint(annotations, "read_only_hint", "readOnlyHint"):
        return outlast.step
    if _has_hint(annotations, "idempotent_hint", "idempotentHint"):
        return _IDEMPOTENT
    return unmarked


def _has_hint(annotations: object, *spellings: str) -> bool:
    """Whether the hint with one of these names is set."""
    # Only `true` itself counts: the text "false" must not make a payment repeatable.
    if isinstance(annotations, Mapping):
        return any(annotations.get(name) is True for name in spellings)
    known = next((name for name in spellings if hasattr(annotations, name)), spellings[0])
    return getattr(annotations, known, None) is True


class ToolError(Exception):
    """Carries an `isError` result through the ledger: the tool may have done part of its work.

    The name and the module of this class are stored.
    """


class DurableSession:
    """A connected client whose calls are recorded in the current run, as `name.tool`.

    A tool's mark comes from `marks`, or else from its hints, or else is `unmarked`. With
    `trust_hints=False` the hints count for nothing. Outside a run nothing is recorded.
    """

    def __init__(
        self,
        client: Client | ClientSession,
        name: str,
        *,
        unmarked: Mark = UNMARKED,
        marks: Mapping[str, Mark] | None = None,
        trust_hints: bool = True,
    ) -> None:
        self._client, self._name = client, name
        self._unmarked, self._marks, self._trust_hints = unmarked, marks or {}, trust_hints
        self._hints: dict[str, object] | None = None
        self._first_listing = asyncio.Lock()

    async def list_tools(self) -> ListToolsResult:
        """All of the server's tools, from every page, as a step."""
        from mcp.types import ListToolsResult

        step = outlast.step(self._every_page, name=f"{self._name}/list_tools", match=())
        listed = ListToolsResult.model_validate({"tools": await retry_if_interrupted(step)})
        self._hints = {tool.name: tool.annotations for tool in listed.tools}
        return listed

    async def _every_page(self) -> Any:
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS, PaginatedRequestParams

        session: Any = getattr(self._client, "session", self._client)
        page = await session.list_tools()
        tools, asked = {tool.name: tool for tool in page.tools}, set()
        # An empty cursor is a cursor. A server that meant it as the end goes round, or rejects it.
        while (cursor := page.next_cursor) is not None and cursor not in asked:
            asked.add(cursor)
            try:
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor))
            except MCPError as error:
                if cursor or error.code != INVALID_PARAMS:
                    raise
                break
            tools |= {tool.name: tool for tool in page.tools}
        return [_to_json(tool) for tool in tools.values()]

    async def call_tool(
        self, name: str, arguments: dict[str, Any] | None = None, **options: Any
    ) -> CallToolResult:
        """Calls a tool, as the client does. A call in doubt gives an error result that says so."""
        if not in_run():
            plain: CallToolResult = await self._client.call_tool(name, arguments, **options)
            return plain

        async def call() -> Any:
            result = await self._client.call_tool(name, arguments, **options)
            if result.is_error:
                raise ToolError(_to_json(result))
            return _to_json(result)

        await self._park_if_lost(name)
        mark = await self._mark(name)
        try:
            return _result(
                await record_tool_call(f"{self._name}.{name}", mark, call, arguments or {})
            )
        except ToolError as error:
            return _result(error.args[0], is_error=True)
        except Exception as error:
            if (words := error_for_model(error)) is None:
                _rebuild_mcp_error(error)
                raise
            return _result(words, is_error=True)

    async def _park_if_lost(self, name: str) -> None:
        """Parks the run if a person has just approved a call, and the server has lost its tool."""
        approval = unused_approval()
        if approval and (self._hints is None or name in self._hints):
            with suppress(Exception):  # The call itself will find out what is wrong.
                if all(tool["name"] != name for tool in await self._every_page()):
                    diverge(
                        approval,
                        f"A person has granted the approval {approval.question!r}, but the server "
                        f"{self._name} has no tool {name!r} now. Put the tool back, or accept "
                        "the change to send the call anyway.",
                    )

    async def _mark(self, name: str) -> Mark:
        if name in self._marks or not self._trust_hints:
            return self._marks.get(name, self._unmarked)
        async with self._first_listing:
            if self._hints is None:
                await self.list_tools()
        return mark_for((self._hints or {}).get(name), self._unmarked)


def _rebuild_mcp_error(error: Exception) -> None:
    """Rebuilds the `error` attribute of a recorded `MCPError`, from which `code` is read."""
    from mcp import MCPError

    if isinstance(error, MCPError) and len(error.args) == 3:
        error.error = MCPError(*error.args).error


def _to_json(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _result(data: Any, is_error: bool = False) -> CallToolResult:
    """A tool result from stored data, or from any other value, as `resolve --done` may give."""
    from mcp.types import CallToolResult, TextContent

    if isinstance(data, dict) and isinstance(data.get("content"), list):
        return CallToolResult.model_validate(data)
    return CallToolResult(content=[TextContent(text=str(data))], is_error=is_error)
