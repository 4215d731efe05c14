"""Tool calls in the ledger.

The record is made around the tool itself, in a copy that goes down the chain of middleware. So an
approval that other middleware asks for comes before the effect's intent.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from pydantic import ValidationError

import outlast
from outlast.integrations._common import approvals, tools
from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.integrations._common.tool_requests import tool_request
from outlast.integrations.langgraph._compat import (
    function_of,
    says_unknown_tool,
)
from outlast.integrations.langgraph.arguments import (
    complaint_about,
    complaint_about_sent,
    injected_in_match,
    schema_of,
)
from outlast.integrations.langgraph.pauses import ApprovedPauses, Paused
from outlast.integrations.langgraph.results import error_message, from_data, to_data
from outlast.runtime.integration import Definition, block, definition_of
from outlast.state.errors import UsageError


class _Failed(Exception):
    """Carries a tool's error message through the ledger, which must not take it for a success.

    It is not `NotDone`: LangChain's own MCP tools report a timeout in this way. The name and the
    module of this class and its subclass are stored.
    """


class _Refused(_Failed, outlast.NotDone):
    """The tool's body never began."""


def definition_behind(tool: BaseTool, *, blocks: bool) -> Definition | None:
    """The step or effect behind a tool, if it is one."""
    return definition_of(function_of(tool, blocks=blocks))


async def ask_approval(
    call: ToolCall, obstacle: str | None = None, *, blocks: bool
) -> ToolMessage | None:
    """Waits for a person. Returns None if they grant the call, or else the model's answer."""
    asking = approvals.ask_approval(call["name"], call["args"], obstacle)
    refusal = block(asking) if blocks else await asking
    return error_message(refusal, call) if refusal else None


@dataclass
class ToolUse:
    """A tool call that a model asked for. With no `mark`, the tool records itself."""

    request: ToolCallRequest
    handler: Callable[[ToolCallRequest], Any]
    mark: tools.Mark | None
    blocks: bool
    approved: ApprovedPauses = field(default_factory=ApprovedPauses)

    async def outcome(self) -> Any:
        """Makes the call, and makes it again after each pause that a person approves."""
        call = self.request.tool_call
        while True:
            try:
                with self.approved.for_middleware():
                    return await self._errors_as_messages(self._handle())
            except Paused as pause:
                self.approved.add(pause)
            except GraphInterrupt as error:
                raise UsageError(
                    f"A graph inside the tool {call['name']} paused. Give that agent Durability(), "
                    "and use outlast.approval in place of interrupt() in a node of your own."
                ) from error
            obstacle = complaint_about_sent(tool, call) if (tool := self.request.tool) else None
            if refused := await ask_approval(call, obstacle, blocks=self.blocks):
                return refused

    async def _handle(self) -> Any:
        """Sends a copy of the tool that records its call down the chain of middleware."""
        request = self.request
        if request.tool is None:
            return await self._record(self._handle_unknown)
        copy = request.tool.model_copy()
        invoke = blocking_if(
            partial(self.approved.once, self._invoke, request.tool), blocks=self.blocks
        )
        vars(copy)["invoke" if self.blocks else "ainvoke"] = invoke
        return await maybe_await(self.handler(request.override(tool=copy)))

    async def _handle_unknown(self) -> Any:
        """Handles a call for a tool that the agent lacks, which other middleware may supply.

        The call is recorded even if none does, so that a later worker's tool does not run it.
        """
        outcome = await maybe_await(self.handler(self.request))
        call = self.request.tool_call
        unknown = _is_error(outcome) and says_unknown_tool(outcome, call["name"])
        return _data_or_raise(outcome, call, refused=unknown)

    async def _invoke(self, tool: BaseTool, given: Any, config: RunnableConfig | None) -> Any:
        invoke = tool.invoke if self.blocks else tool.ainvoke

        async def run() -> Any:
            definition = None if self.mark else definition_behind(tool, blocks=self.blocks)
            sent, injected = self.request.tool_call["args"], injected_in_match(tool, definition)
            schema = schema_of(tool) if definition else {}
            with tool_request(tool.name, sent, schema, definition, injected):
                return await maybe_await(invoke(given, self.approved.for_tool(config)))

        async def body() -> Any:
            try:
                outcome = await run()
            except ValidationError:
                if complaint := complaint_about(tool, given):
                    raise _Refused(to_data(error_message(complaint, given), given)) from None
                raise
            refused = _is_error(outcome) and complaint_about(tool, given) is not None
            return _data_or_raise(outcome, given, refused=refused)

        # Here, since `ToolNode` may turn whatever a tool raises into words of its own.
        return await self._errors_as_messages(self._record(body) if self.mark else run())

    async def _record(self, body: Callable[[], Any]) -> Any:
        assert self.mark
        # By the model's own arguments: those that the tool gets also hold the graph's state.
        call, body = self.request.tool_call, blocking_if(body, blocks=self.blocks)
        data = await maybe_await(
            tools.record_tool_call(call["name"], self.mark, body, call["args"])
        )
        return from_data(data, call)

    async def _errors_as_messages(self, work: Awaitable[Any]) -> Any:
        """Awaits `work`, and turns a recorded failure or outlast's own error into a message."""
        try:
            return await work
        except Paused:
            raise
        except _Failed as failed:
            return from_data(failed.args[0], self.request.tool_call)
        except Exception as error:
            if (words := tools.error_for_model(error)) is None:
                raise
            return error_message(words, self.request.tool_call)


def _is_error(outcome: Any) -> bool:
    return isinstance(outcome, ToolMessage) and outcome.status == "error"


def _data_or_raise(outcome: Any, call: ToolCall, *, refused: bool) -> Any:
    """The outcome as data. An error message is raised, so that it is recorded as a failure."""
    if _is_error(outcome):
        raise (_Refused if refused else _Failed)(to_data(outcome, call))
    return to_data(outcome, call)
