"""The scopes that a graph's nodes get."""

import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from outlast.integrations.langgraph.scopes import subgraph_scope
from outlast.runtime.integration import current_scope


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_node_is_in_the_scope_of_each_outer_send_with_or_without_a_timeout(timeout):
    scopes = []

    async def ask(state):
        with subgraph_scope():
            scopes.extend(current_scope())

    def twice(node):
        graph = StateGraph(MessagesState).add_node("node", node, timeout=timeout)
        return graph.add_conditional_edges(START, lambda s: [Send("node", s)] * 2).compile()

    asyncio.run(twice(twice(twice(ask))).ainvoke({"messages": []}))

    assert len(set(scopes)) == 8
