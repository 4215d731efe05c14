"""A failure here means that Pydantic AI has changed what `_compat.py` relies on."""

import asyncio
from dataclasses import asdict
from typing import get_args

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    CombinedToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    Tool,
)
from pydantic_ai.durable_exec._toolset import CallToolResult, wrap_tool_call_result
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import DynamicToolset

import outlast
from outlast.integrations.pydantic_ai import OutlastDurability, _compat

CONTEXT = RunContext(deps=None, model=TestModel(), usage=RunUsage())


async def wait_for_ever() -> None:
    await asyncio.Event().wait()


def outcome_of(work):
    return asdict(asyncio.run(wrap_tool_call_result(work)))


async def raising(error):
    raise error


def test_every_kind_of_tool_outcome_is_known():
    kinds = {outcome.kind for outcome in get_args(get_args(CallToolResult)[0])}
    failures = {"validation_error", "tool_failed", "run_cancelled"}

    assert kinds == {*_compat.RETURNED, *_compat.DEFERRED, _compat.MODEL_RETRY, *failures}


def test_a_tools_result_and_its_exceptions_become_the_outcomes_named():
    deferred = {outcome_of(raising(error))["kind"] for error in (ApprovalRequired, CallDeferred)}

    assert _compat.returned(7).items() <= outcome_of(asyncio.sleep(0, 7)).items()
    assert outcome_of(raising(ModelRetry("Again.")))["kind"] == _compat.MODEL_RETRY
    assert deferred == _compat.DEFERRED


def test_a_tools_timeout_is_told_from_its_own_retry():
    toolset = FunctionToolset([wait_for_ever], timeout=0.001)
    [(name, tool)] = asyncio.run(toolset.get_tools(CONTEXT)).items()

    assert _compat.timed_out(outcome_of(toolset.call_tool(name, {}, CONTEXT, tool)))
    assert not _compat.timed_out(outcome_of(raising(ModelRetry("Again."))))


def test_the_users_function_is_found_behind_wrapped_and_combined_toolsets():
    toolset = CombinedToolset([FunctionToolset([wait_for_ever]).prefixed("my")])
    [tool] = asyncio.run(toolset.get_tools(CONTEXT)).values()

    assert _compat.function_of(tool) is _compat.function_of(Tool(wait_for_ever)) is wait_for_ever


def test_an_mcp_tool_is_recognised_and_has_its_servers_hints():
    server = MCPServer("server")
    server.tool(annotations=ToolAnnotations(read_only_hint=True))(wait_for_ever)

    async def listed():
        async with MCPToolset(server) as toolset:
            return await toolset.get_tools(CONTEXT)

    [tool] = asyncio.run(listed()).values()

    assert _compat.is_mcp_tool(tool.tool_def)
    assert _compat.mcp_annotations(tool.tool_def)["readOnlyHint"] is True
    assert not _compat.is_mcp_tool(Tool(wait_for_ever).tool_def)


def test_the_framework_calls_the_hooks_for_dynamic_toolsets_and_streams(tmp_path):
    called = set()

    class Durability(OutlastDurability):
        def _toolset_to_record(self, toolset):
            called.add("toolset")
            return toolset

        def _watch_stream(self, handler):
            called.add("stream")
            return super()._watch_stream(handler)

    toolset = DynamicToolset(lambda ctx: None, id="dynamic")
    agent = Agent(TestModel(), name="agent", toolsets=[toolset], capabilities=[Durability()])

    @outlast.task
    async def stream() -> str:
        async with agent.run_stream("Hello.") as reply:
            return await reply.get_output()

    outlast.run(stream(), store=tmp_path)

    assert called == {"toolset", "stream"}
