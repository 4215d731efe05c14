"""Finds marked tools behind toolsets that rename them, or that are made while the agent runs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypedDict

from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    RunContext,
    ToolDefinition,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.toolsets import DynamicToolset

from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations.pydantic_ai.tools import definition_behind, prepare_marked
from outlast.runtime.integration import Definition
from outlast.state.errors import UsageError

_KEY = "outlast_mark"


class Label(TypedDict):
    """A mark as data, since a dynamic toolset's list of tools is recorded."""

    name: str
    workspace: bool


def label_on(tool: ToolDefinition) -> Label | None:
    """The label that a dynamic toolset put on a marked tool, if there is one."""
    label: Label | None = (tool.metadata or {}).get(_KEY)
    return label


def marked_tools(
    agent: AbstractAgent[Any, Any] | None, offered: Iterable[ToolDefinition]
) -> dict[str, Label]:
    """An agent's steps and effects, by the names that the model calls them."""
    dynamic = {tool.name: label for tool in offered if (label := label_on(tool))}
    return _labels_in_all(agent.toolsets if agent else ()) | dynamic


def _label(definition: Definition) -> Label:
    return {"name": definition.name, "workspace": definition.workspace}


def _labels_in_all(toolsets: Iterable[AbstractToolset[Any]]) -> dict[str, Label]:
    return {name: label for toolset in toolsets for name, label in _labels_in(toolset).items()}


def _labels_in(toolset: AbstractToolset[Any]) -> dict[str, Label]:
    if isinstance(toolset, FunctionToolset):
        return {
            name: _label(d)
            for name, tool in toolset.tools.items()
            if (d := definition_behind(tool))
        }
    if isinstance(toolset, CombinedToolset):
        return _labels_in_all(toolset.toolsets)
    inner = _labels_in(toolset.wrapped) if isinstance(toolset, WrapperToolset) else {}
    if isinstance(toolset, PrefixedToolset):
        return {f"{toolset.prefix}_{name}": label for name, label in inner.items()}
    if isinstance(toolset, RenamedToolset):
        renamed = {old: new for new, old in toolset.name_map.items()}
        return {renamed.get(name, name): label for name, label in inner.items()}
    return inner


def labelling(toolset: DynamicToolset[Any]) -> DynamicToolset[Any]:
    """Wraps a dynamic toolset so that the definitions of its marked tools carry labels."""

    async def make(ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        made: AbstractToolset[Any] | None = await maybe_await(toolset.toolset_func(ctx))
        return _Labelled(made) if made is not None else None

    return DynamicToolset(make, per_run_step=toolset.per_run_step, id=toolset.id)


class _Labelled(WrapperToolset[Any]):
    """A toolset whose marked tools have labels, and record themselves when they are called."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {name: _labelled(tool) for name, tool in (await super().get_tools(ctx)).items()}

    async def get_tool_for_tool_def(
        self, tool_def: ToolDefinition, ctx: RunContext[Any]
    ) -> ToolsetTool[Any]:
        # An MCP toolset answers this without asking its server.
        return await self.wrapped.get_tool_for_tool_def(tool_def, ctx)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if label_on(tool.tool_def):
            if (definition := definition_behind(tool)) is None:
                raise UsageError(
                    f"The tool {name} was a step or an effect when this run listed it, and would "
                    "now run with no record. Put its mark back."
                )
            prepare_marked(tool, definition)
        return await super().call_tool(name, tool_args, ctx, tool)


def _labelled(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    if (definition := definition_behind(tool)) is None:
        return tool
    metadata = {**(tool.tool_def.metadata or {}), _KEY: _label(definition)}
    return replace(tool, tool_def=replace(tool.tool_def, metadata=metadata))
