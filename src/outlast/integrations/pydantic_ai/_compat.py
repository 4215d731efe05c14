"""What this integration needs from the private parts of Pydantic AI.

`tests/integrations/pydantic_ai/test_compat.py` checks each of them against the installed version.
"""

import re
from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from pydantic_ai import Tool, ToolDefinition
from pydantic_ai._unsupported_settings import suppress_warnings
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettingName
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import DynamicToolset
from pydantic_ai.toolsets.function import FunctionToolsetTool

# A durable tool call ends in a dict, also when the tool raises. Its "kind" is one of these.
RETURNED = ("tool_return", "tool_content_result", "tool_return_with_raw_content")
DEFERRED = frozenset({"approval_required", "call_deferred"})
MODEL_RETRY = "model_retry"

_TIMED_OUT = re.compile(r"Timed out after \S+ seconds\.")


def returned(result: object) -> dict[str, Any]:
    """The outcome of a durable tool call that returned `result`."""
    return {"kind": "tool_return", "result": result}


def timed_out(outcome: dict[str, Any]) -> bool:
    """Whether an outcome is the `ModelRetry` that the framework makes of a tool's timeout."""
    return _TIMED_OUT.fullmatch(outcome.get("message", "")) is not None


def is_mcp_tool(tool: ToolDefinition) -> bool:
    """Whether a tool is an MCP server's, even if it came through a dynamic toolset."""
    return (tool.metadata or {}).keys() >= {"meta", "annotations"}


def mcp_annotations(tool: ToolDefinition) -> object:
    return (tool.metadata or {}).get("annotations")


def function_of(tool: object) -> object | None:
    """The user's function behind a `Tool`, or behind a toolset's tool, if there is one."""
    while (source := getattr(tool, "source_tool", None)) is not None:
        tool = source  # A combined toolset's tool only stands for another.
    if isinstance(tool, FunctionToolsetTool):
        # Not by its `toolset` and name, which a wrapper replaces with its own.
        return getattr(getattr(tool.call_func, "__self__", None), "function", None)
    return tool.function if isinstance(tool, Tool) else None


def no_warning_of(setting: ModelSettingName) -> AbstractContextManager[None]:
    """Silences the warning of a model that ignores this setting."""
    return suppress_warnings([setting])


def sends_finish_reason(model: Model) -> bool:
    """Whether a chat model's streams end in a finish reason. Snowflake's are known not to."""
    return model.system != "snowflake"


class DurabilityHooks(BaseDurabilityCapability[AgentDepsT]):
    """The framework's base for durable engines, with two hooks that it has no public form of."""

    @abstractmethod
    def _toolset_to_record(self, toolset: DynamicToolset[Any]) -> DynamicToolset[Any]:
        """The toolset to use inside a run in place of a dynamic one."""

    @abstractmethod
    def _watch_stream(self, handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
        """The handler for a streamed reply, given the user's own.

        The public `event_stream_handler` would make every request a streamed one.
        """

    def _build_dynamic_toolset(self, toolset: DynamicToolset[AgentDepsT]) -> Any:
        durable = super()._build_dynamic_toolset(self._toolset_to_record(toolset))
        durable.wrapped = toolset  # The framework knows it by this, and uses this outside a run.
        return durable

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT]:
        return self._watch_stream(super()._model_stream_event_handler())
