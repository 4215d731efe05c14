"""The capability that makes a Pydantic AI agent durable."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import JSON_CODEC, DurabilityEngineSpec
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import DynamicToolset

import outlast
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.options import Options
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations._common.tool_requests import tool_request
from outlast.integrations._common.tools import UNMARKED, Mark, error_for_model
from outlast.integrations.pydantic_ai._compat import DurabilityHooks
from outlast.integrations.pydantic_ai.approvals import ask_approvals, was_denied
from outlast.integrations.pydantic_ai.backend import Backend
from outlast.integrations.pydantic_ai.clients import with_strict_streams
from outlast.integrations.pydantic_ai.delegation import delegate_scope, in_tool_call
from outlast.integrations.pydantic_ai.models import logging_tokens
from outlast.integrations.pydantic_ai.refusals import earlier_refusal, record_refusal, refusal_text
from outlast.integrations.pydantic_ai.toolsets import labelling, marked_tools
from outlast.runtime.integration import Limited, in_run


class OutlastDurability(DurabilityHooks[AgentDepsT]):
    """Records an agent's model and tool calls in the current run. Outside a run it does nothing.

    A model call is a step, budgeted, held to `limit` and retried by `retry`. A tool marked with
    `outlast.step` or `outlast.effect` keeps that mark. Any other tool is marked with `unmarked`:
    by default it is an effect, and if it is cut off the model is told that it may have happened.
    A tool that needs approval waits for `outlast approve`.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="outlast",
        durable_unit_noun="call",
        durable_container_noun="run",
        codec=JSON_CODEC,
        # These would run outside the ledger.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    )

    def __init__(
        self,
        *,
        unmarked: Mark = UNMARKED,
        retry: outlast.Retry = MODEL_RETRY,
        limit: Limited = None,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._options = Options(unmarked, retry, limit)

    @property
    def in_durable_context(self) -> bool:
        return in_run()

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, self._options)

    def get_wrapper_model(self, model: Model) -> Model | None:
        # Only the model inside a step sends requests.
        return with_strict_streams(model) if in_run() and self.in_durable_unit else None

    def _toolset_to_record(self, toolset: DynamicToolset[Any]) -> DynamicToolset[Any]:
        return labelling(toolset)

    def _watch_stream(self, handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
        return logging_tokens(handler)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        with delegate_scope(self.name):
            return await super().wrap_run(ctx, handler=handler)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await ask_approvals(ctx, requests) if in_run() else None

    async def prepare_tools(
        self, ctx: RunContext[AgentDepsT], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        # Workspace calls take turns anyway. This makes it the order in which the model asked.
        labels = marked_tools(self.agent, tool_defs)
        ordered = {name for name, label in labels.items() if label["workspace"]}
        return [
            replace(tool, sequential=True) if tool.name in ordered else tool
            for tool in await super().prepare_tools(ctx, tool_defs)
        ]

    async def process_history(
        self, ctx: RunContext[AgentDepsT], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        # A recorded result that no model accepts would fail every resume. Only the last is new.
        return [*messages[:-1], *without_surrogates(messages[-1:])] if in_run() else messages

    async def wrap_tool_validate(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        handler: Callable[[str | dict[str, Any]], Awaitable[dict[str, Any]]],
    ) -> dict[str, Any]:
        if not in_run():
            return await handler(args)
        if (reason := await earlier_refusal(ctx)) is not None:
            raise ModelRetry(reason)
        try:
            validated = await handler(args)
        except (ValidationError, ModelRetry) as error:
            reason = refusal_text(error)
            await record_refusal(ctx, reason)
            raise ModelRetry(reason) from error
        if tool_def.kind == "function" and not ctx.tool_call_approved and was_denied(ctx):
            raise ApprovalRequired
        return validated

    async def wrap_tool_execute(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        sent, schema = call.args_as_dict(), tool_def.parameters_json_schema
        with in_tool_call(ctx), tool_request(call.tool_name, sent, schema):
            return await super().wrap_tool_execute(
                ctx, call=call, tool_def=tool_def, args=args, handler=handler
            )

    async def on_tool_execute_error(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        error: Exception,
    ) -> Any:
        if in_run() and (words := error_for_model(error)):
            raise ToolFailed(words) from error
        raise error
