"""`HumanInTheLoopMiddleware` as approvals, in either mode and at any place in the list.

By default it pauses in a node of its own, which no other middleware wraps. So one invocation gets
copies of that node, which then does nothing, and of the tools node, which asks about each call.
The agent itself is not changed, and outside a run it pauses as it always does.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallRequest
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

import outlast
from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.integrations.langgraph import _compat
from outlast.integrations.langgraph.arguments import obstacle_to
from outlast.integrations.langgraph.pauses import ApprovedPauses, Paused
from outlast.integrations.langgraph.places import current_pass
from outlast.integrations.langgraph.scopes import subgraph_scope
from outlast.integrations.langgraph.tools import ask_approval

Reviewer = HumanInTheLoopMiddleware[Any, Any, Any]

_EXTRA_TOOLS = "outlast_extra_tools"


def review_calls_to(offered: Sequence[BaseTool | dict[str, Any]]) -> None:
    """From an agent's model node: has its calls to the tools on offer reviewed one by one."""
    if (loop := _compat.loop_of(ensure_config())) is None:
        return
    node = getattr(loop.nodes.get(_compat.TOOLS_NODE), "bound", None)
    names = (t.get("function", t).get("name") if isinstance(t, dict) else t.name for t in offered)
    extra = [name for name in names if name and name not in getattr(node, "tools_by_name", ())]
    review_each_call(loop, extra)
    if found := current_pass():
        found.node.graph.extra_tools = extra


def review_each_call(loop: _compat.GraphLoop, extra_tools: list[str]) -> None:
    """Replaces the two nodes in this invocation. Call it before either of them is due.

    `extra_tools` names the tools that middleware has offered the model.
    """
    vars(loop)[_EXTRA_TOOLS] = extra_tools
    nodes = dict(loop.nodes)
    owners = {name: _compat.after_model_middleware(name, node) for name, node in nodes.items()}
    found = {n: owner for n, owner in owners.items() if isinstance(owner, HumanInTheLoopMiddleware)}
    tools = getattr(nodes.get(_compat.TOOLS_NODE), "bound", None)
    if not found or not isinstance(tools, ToolNode) or hasattr(tools, "reviewed"):
        return
    batched = {name: copy(each) for name, each in found.items() if each.interrupt_mode == "batched"}
    for name, each in batched.items():
        each.interrupt_mode = "per_call"
        nodes[name] = _compat.with_functions(nodes[name], each.after_model, each.aafter_model)

    def reviewing(chain: Any, blocks: bool) -> Any:
        return blocking_if(_Review([*batched.values()], chain, blocks).outcome, blocks=blocks)

    nodes[_compat.TOOLS_NODE] = reviewed = _compat.with_tool_wrapper(
        nodes[_compat.TOOLS_NODE], reviewing
    )
    vars(reviewed.bound)["reviewed"] = True
    loop.nodes = nodes


@dataclass
class _Review:
    """Asks the reviewers about a tool call, and then calls `chain`, all of the middleware."""

    reviewers: list[Reviewer]
    chain: Any
    blocks: bool

    async def outcome(self, request: ToolCallRequest, execute: Any) -> Any:
        approved = ApprovedPauses()

        def chain(request: ToolCallRequest) -> Any:
            return self.chain(
                request, blocking_if(partial(approved.once, execute), blocks=self.blocks)
            )

        # The class's own hook: one that a subclass adds is in the chain already.
        base = HumanInTheLoopMiddleware
        hook: Any = base.wrap_tool_call if self.blocks else base.awrap_tool_call
        handler: Any = chain
        for reviewer in self.reviewers:
            handler = partial(hook, reviewer, handler=handler)
        while True:
            try:
                with approved.for_middleware():
                    return await maybe_await(handler(request))
            except Paused as pause:
                approved.add(pause)
            loop = _compat.loop_of(ensure_config())
            obstacle = obstacle_to(request, getattr(loop, _EXTRA_TOOLS, ()))
            with subgraph_scope(), outlast.scope(f"call {_compat.send_number(ensure_config())}"):
                if refused := await ask_approval(request.tool_call, obstacle, blocks=self.blocks):
                    return refused
