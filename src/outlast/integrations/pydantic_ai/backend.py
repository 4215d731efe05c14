"""Turns each of Pydantic AI's durable operations into a recorded call."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CapabilityOperationId,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetGetToolsId,
    durable_unit_scope,
)

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.models import model_step_name
from outlast.integrations._common.options import Options
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations.pydantic_ai.models import ask_model
from outlast.integrations.pydantic_ai.tools import (
    Unstorable,
    call_unmarked,
    definition_behind,
    prepare_marked,
)
from outlast.integrations.pydantic_ai.toolsets import label_on
from outlast.integrations.pydantic_ai.workspace import REF
from outlast.runtime.integration import in_run, next_is_recorded, owes_approved_call

Operation = DurableOperation[Any, Any, Any]


@dataclass
class Backend(DurableOperationBackend[None]):
    """Tells the framework how to run each durable operation of one agent."""

    agent_name: str
    options: Options

    def bind(self, operation: Operation) -> "_RecordedOperation":
        return _RecordedOperation(self, operation)

    def config_for_tool(
        self, operation: Operation, *, tool: object | None, tool_name: str
    ) -> Literal[False] | None:
        definition = definition_behind(tool)
        if not definition or not isinstance(operation.operation_id, ToolsetCallToolId):
            return None
        if in_run():
            prepare_marked(tool, definition)
        return False  # The framework then calls the tool directly, and it records itself.

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _RecordedOperation:
    """A durable operation, which is recorded each time it is called."""

    backend: Backend
    operation: Operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if self._is_marked_dynamic_tool(params):
            return await self.operation.handler(params)  # It records itself.
        return self.operation.result_codec.load(await self._record(params))

    async def _perform(self, params: Any) -> Any:
        with durable_unit_scope():
            return self._dump(await self.operation.handler(params))

    def _is_marked_dynamic_tool(self, params: Any) -> bool:
        tool = getattr(params, "tool_def", None)
        return bool(
            tool and isinstance(self.operation.operation_id, ToolsetCallToolId) and label_on(tool)
        )

    def _dump(self, outcome: Any) -> Any:
        """An operation's outcome as data."""
        if not isinstance(self.operation.operation_id, ToolsetCallToolId):
            return self.operation.result_codec.dump(outcome)
        try:
            return self.operation.result_codec.dump(without_surrogates(outcome))
        except (ValueError, TypeError, RecursionError):
            # The tool did its work, so this must not look like its own failure.
            return Unstorable(getattr(outcome, "result", None))

    async def _record(self, params: Any) -> Any:
        """Performs the operation as a model step, a tool's call or a plain step, by its kind."""
        backend = self.backend

        async def body() -> Any:
            return await self._perform(params)

        match self.operation.operation_id:
            case ModelRequestId(streaming=streamed):
                name = model_step_name(backend.agent_name)
                return await ask_model(
                    name, backend.options, self._perform, params, streamed=streamed
                )
            case ToolsetCallToolId():
                tool = getattr(params, "tool", params).tool_def
                return await call_unmarked(
                    tool, backend.options.unmarked, body, params.name, params.tool_args
                )
            case CapabilityOperationId("workspace", operation="call") if params.ref == REF:
                return await body()  # The run's own workspace records itself.
            case other:
                name = JournalOperationNamer(backend.agent_name).operation_name(other)
                step = outlast.step(_run, name=name, match=("tool_call",))
                call = self._tool_call(params)
                result = await retry_if_interrupted(lambda: step(body, call))
                is_listing = isinstance(other, ToolsetGetToolsId)
                if (
                    is_listing
                    and owes_approved_call()
                    and not next_is_recorded(name, tool_call=call)
                ):
                    # The approved call is still to be made, so it needs the tools of today.
                    with suppress(Exception):
                        return await body()
                return result

    def _tool_call(self, params: Any) -> str | None:
        """The ID of the tool call that started this operation, if one did.

        It tells apart the operations that parallel tool calls start at the same moment.
        """
        identity = self.operation.cache_identity.project(params)
        return next((part.tool_call_id for part in identity if isinstance(part, RunContext)), None)


async def _run(body: Callable[[], Awaitable[Any]], tool_call: str | None) -> Any:
    return await body()
