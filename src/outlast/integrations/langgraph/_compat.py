"""What this integration needs from the private parts of LangGraph and LangChain.

`tests/integrations/langgraph/test_compat.py` checks each of them against the installed versions.
"""

import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.prebuilt import ToolNode
from langgraph.pregel._read import PregelNode

DeltaSnapshot = _DeltaSnapshot
"""The wrapper in which a checkpoint holds the whole value of a `DeltaChannel`."""

TOOLS_NODE = "tools"
"""The node in which `create_agent` runs tools."""

_CALL, _RUNTIME, _SCRATCHPAD = "__pregel_call", "__pregel_runtime", "__pregel_scratchpad"


class GraphLoop(Protocol):
    """LangGraph's object for one invocation of a graph."""

    checkpointer: object | None
    is_nested: bool
    config: RunnableConfig
    nodes: dict[str, PregelNode]
    """Assigning to this changes the nodes of this invocation alone."""


def loop_of(config: RunnableConfig) -> GraphLoop | None:
    """The invocation that a node's config belongs to. Middleware has no public way to see it."""
    call = config.get("configurable", {}).get(_CALL)
    while inspect.isfunction(call):  # A node's `timeout` puts a guard around it.
        call = inspect.getclosurevars(call).nonlocals.get("call")
    return getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)


def runtime_of(config: RunnableConfig) -> object | None:
    """The `Runtime` object that a checkpointer is given throughout one invocation."""
    return config["configurable"].get(_RUNTIME)


def send_number(config: RunnableConfig) -> int | None:
    """Which of its step's `Send`s started a node, if one did."""
    match config.get("metadata", {}).get("langgraph_path"):
        case ("__pregel_push", int(number), *_):
            return number
    return None


def with_interrupt_answers(
    config: RunnableConfig | None, answers: list[Any], next_index: Callable[[], int]
) -> RunnableConfig:
    """A copy of a node's config under which `interrupt()` returns `answers[next_index()]`."""
    config = ensure_config(config)
    if shared := config["configurable"].get(_SCRATCHPAD):
        own = replace(shared, resume=answers, interrupt_counter=next_index)
        config["configurable"] = {**config["configurable"], _SCRATCHPAD: own}
    return config


def after_model_middleware(name: str, node: PregelNode) -> object | None:
    """The middleware whose `after_model` hook this node of an agent runs, if it runs one."""
    hook = getattr(node.bound, "func", None)
    return getattr(hook, "__self__", None) if name.endswith(".after_model") else None


def with_functions(
    node: PregelNode, func: Callable[..., Any], afunc: Callable[..., Any]
) -> PregelNode:
    """A copy of a node that runs `func` under `invoke`, and `afunc` under `ainvoke`."""
    bound: Any = copy(node.bound)
    bound.func, bound.afunc = func, afunc
    return node.copy({"bound": bound})


def with_tool_wrapper(node: PregelNode, wrap: Callable[[Any, bool], Any]) -> PregelNode:
    """A copy of an agent's tools node, with a wrapper around all of its middleware.

    `wrap` gets the chain of `wrap_tool_call` hooks and whether they block, and returns a new hook.
    """
    assert isinstance(node.bound, ToolNode)
    tools = copy(node.bound)
    tools._wrap_tool_call = wrap(tools._wrap_tool_call, True)
    tools._awrap_tool_call = wrap(tools._awrap_tool_call, False)
    return with_functions(node.copy({"bound": tools}), tools._func, tools._afunc)


def function_of(tool: BaseTool, *, blocks: bool) -> Any:
    """The user's code that a tool runs under `invoke` if it `blocks`, or else under `ainvoke`."""
    plain = getattr(tool, "func", None) or tool._run
    overridden = type(tool)._arun is not BaseTool._arun and not hasattr(tool, "coroutine")
    awaitable = tool._arun if overridden else getattr(tool, "coroutine", None)
    return plain if blocks else awaitable or plain


def validate_arguments(tool: BaseTool, call: ToolCall) -> None:
    """Raises `ValidationError` if the tool would refuse the call's arguments. It does not run."""
    tool._parse_input(dict(call["args"]), call["id"])


def says_unknown_tool(message: ToolMessage, name: str) -> bool:
    """Whether an error message is the tools node's answer to a call for a tool that it lacks."""
    return f"{name} is not a valid tool" in message.text
