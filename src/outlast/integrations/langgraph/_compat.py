"""What this integration needs from the private parts of LangGraph and LangChain.

`tests/integrations/langgraph/test_compat.py` checks each of them against the installed versions.
"""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph._internal._runnable import RunnableCallable
from langgraph.cache.base import BaseCache
from langgraph.channels import BaseChannel, UntrackedValue
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _loop, _messages, _retry, _runner
from langgraph.pregel._read import PregelNode
from langgraph.types import Command, PregelExecutableTask, interrupt

NodeTask = PregelExecutableTask
"""One turn of a node, a `Send` or a `@task`. Its `writes` hold its update and where to go next."""

Write = tuple[str, Any]
"""A channel, and a value for it."""

DeltaSnapshot = _DeltaSnapshot
"""The wrapper in which a checkpoint holds the whole value of a `DeltaChannel`."""

TOOLS_NODE = "tools"
"""The node in which `create_agent` runs tools."""

_CALL, _RUNTIME, _SCRATCHPAD = "__pregel_call", "__pregel_runtime", "__pregel_scratchpad"
_SENDS, _RETURN, _RESUME = "__pregel_tasks", "__return__", "__resume__"
_EDGES = "branch:to:", "join:"

_next_message_id: ContextVar[Callable[[], str] | None] = ContextVar("message_id", default=None)

ANTHROPIC_CLIENTS = "_client", "_async_client"
"""The attributes in which `ChatAnthropic` keeps the clients that it sends with."""


class GraphLoop(Protocol):
    """LangGraph's object for one invocation of a graph."""

    checkpointer: object | None
    is_nested: bool
    config: RunnableConfig
    nodes: dict[str, PregelNode]
    """Assigning to this changes the nodes of this invocation alone."""
    specs: Mapping[str, object]
    """The graph's channels."""
    channels: Mapping[str, BaseChannel[Any, Any, Any]]
    """This invocation's copies of them, which hold its state."""
    tasks: dict[str, NodeTask]
    """Those of the present step."""
    input: Any
    step: int
    status: str
    stream: Any
    cache: BaseCache[Any] | None


def loop_of(config: RunnableConfig) -> GraphLoop | None:
    """The invocation that a node's config belongs to. Middleware has no public way to see it."""
    call = config.get("configurable", {}).get(_CALL)
    while inspect.isfunction(call):  # A node's `timeout` puts a guard around it.
        call = inspect.getclosurevars(call).nonlocals.get("call")
    return getattr(getattr(call, "keywords", {}).get("schedule_task"), "__self__", None)


def intercept_tasks(
    blocking: Callable[[GraphLoop, NodeTask, Callable[[NodeTask], Any]], Any],
    awaited: Callable[[GraphLoop, NodeTask, Callable[[NodeTask], Any]], Awaitable[Any]],
) -> None:
    """Sends the tasks of every graph in this process through one of these two functions.

    Each gets the invocation, the task, and the function that runs a task with its retries.
    """

    def through(hook: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
        def intercepted(task: NodeTask, *args: Any, **options: Any) -> Any:
            loop = loop_of({"configurable": options["configurable"]})
            return hook(loop, task, lambda task: run(task, *args, **options))

        return intercepted

    start = through(awaited, _retry.arun_with_retry)

    async def arun(*args: Any, **options: Any) -> Any:
        return await start(*args, **options)

    vars(_runner).update(
        run_with_retry=through(blocking, _retry.run_with_retry), arun_with_retry=arun
    )


def intercept_input(context_for: Callable[[GraphLoop], AbstractContextManager[None]]) -> None:
    """Has every graph in this process read its input in a context, and obey `message_ids_from`."""
    read_input, new_id = _loop.PregelLoop._first, _messages._new_id

    def first(loop: Any, **options: Any) -> Any:
        with context_for(loop):
            return read_input(loop, **options)

    def chosen_id(from_run_id: Any = None, index: int = 0) -> str:
        next_id = _next_message_id.get()
        return next_id() if next_id and not from_run_id else new_id(from_run_id, index)

    _loop.PregelLoop._first = first  # type: ignore[assignment]
    vars(_messages).update(_new_id=chosen_id)


def make_commands_storable() -> None:
    """Lets a step return a `Command`. pydantic would refuse the class, as it may hold a `Send`."""
    Command.__pydantic_config__ = {"arbitrary_types_allowed": True}  # type: ignore[attr-defined]


@contextmanager
def message_ids_from(next_id: Callable[[], str]) -> Iterator[None]:
    """Has LangGraph call `next_id` where it would draw a random ID for a message."""
    token = _next_message_id.set(next_id)
    try:
        yield
    finally:
        _next_message_id.reset(token)


def give_message_ids(loop: GraphLoop, task: NodeTask) -> None:
    """Gives the messages that a finished task wrote the IDs that LangGraph is about to."""
    writes = [*task.writes]
    _messages.ensure_message_ids(loop.specs, writes)
    set_output(task, writes)


def position_of(loop: GraphLoop) -> list[Any]:
    """The step that an invocation is at, after the steps and paths of the nodes around it."""
    if (outer := loop_of(loop.config)) is None:
        return [loop.step]
    return [*position_of(outer), loop.config.get("metadata", {}).get("langgraph_path"), loop.step]


def caller_of(task: NodeTask) -> tuple[Any, ...] | None:
    """For a `@task`, the `path` of the task that called it."""
    match task.path:
        case ("__pregel_push", tuple(path), int(), True):
            return path
    return None


def label_of(task: NodeTask) -> str:
    """A task's name, with its place among the `Send`s of its step or its caller's `@task`s."""
    numbers = [part for part in task.path if type(part) is int]
    return task.name + "".join(f"[{number}]" for number in numbers)


def output_of(loop: GraphLoop, task: NodeTask) -> list[Write]:
    """What a finished task wrote, with IDs for its messages."""
    give_message_ids(loop, task)
    return [write for write in task.writes if write[0] != _RESUME]


def tracked_state(loop: GraphLoop) -> dict[str, Any]:
    """The objects that an invocation's nodes are given, apart from those that are never saved."""
    return {
        name: channel.get()
        for name, channel in loop.channels.items()
        if channel.is_available() and not (is_route(name) or isinstance(channel, UntrackedValue))
    }


def is_route(channel: str) -> bool:
    """Whether a write to this channel starts a node."""
    return channel == _SENDS or channel.startswith(_EDGES)


def leads_nowhere(loop: GraphLoop, channel: str, value: Any) -> bool:
    """Whether a write would start a node, or follow an edge, that the graph does not have."""
    if channel == _SENDS:
        return value.node not in loop.nodes
    return is_route(channel) and channel not in loop.specs


def set_output(task: NodeTask, writes: list[Write]) -> Any:
    """Makes these the writes of a task. Returns what they give the caller of a `@task`."""
    task.writes.clear()
    task.writes.extend(writes)
    return dict(writes).get(_RETURN)


def with_body(task: NodeTask, body: Callable[[], Any]) -> NodeTask:
    """A copy of a task that calls `body` in place of its node and edges, with its callbacks."""

    async def awaited(_: object) -> Any:
        return body()

    proc = RunnableCallable(lambda _: body(), awaited, name=task.name, recurse=False)
    return replace(task, proc=proc, timeout=None)


def watch_interrupts(task: NodeTask, seen: Callable[[int, Any], None]) -> None:
    """Calls `seen` with the index and the value of each `interrupt()` that the task calls."""
    options = task.config["configurable"]
    count = options[_SCRATCHPAD].interrupt_counter

    def counted() -> int:
        index: int = count()
        # An `interrupt()` that has its answer shows its value to nobody.
        caller = sys._getframe(1)
        if caller.f_code is interrupt.__code__:
            seen(index, caller.f_locals["value"])
        return index

    options[_SCRATCHPAD] = replace(options[_SCRATCHPAD], interrupt_counter=counted)


def answers_given(task: NodeTask) -> int:
    """How many of a task's interrupts have been answered."""
    return len(task.config["configurable"][_SCRATCHPAD].resume)


def watch_custom_stream(task: NodeTask, seen: Callable[[Any], None]) -> None:
    """Calls `seen` with each chunk that the task gives its stream writer."""
    options = task.config["configurable"]
    write = options[_RUNTIME].stream_writer

    def written(chunk: Any) -> None:
        seen(chunk)
        write(chunk)

    options[_RUNTIME] = options[_RUNTIME].override(stream_writer=written)


def stop_reading_cache(loop: GraphLoop) -> None:
    """Has an invocation run every task, so that `cached_output` can be asked from inside it."""

    async def none() -> tuple[()]:
        return ()

    vars(loop).update(match_cached_writes=tuple, amatch_cached_writes=none)


def cached_output(loop: GraphLoop, task: NodeTask, *, blocks: bool) -> Any:
    """Looks a task up in the graph's cache. Gives, or awaits, a dict with its writes if found."""
    if loop.cache is None or task.cache_key is None:
        return {}
    return (loop.cache.get if blocks else loop.cache.aget)([task.cache_key[:2]])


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
