"""Names a scope for where in a graph the code is, in terms that are the same on every replay."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from langchain_core.runnables import RunnableConfig, ensure_config

import outlast
from outlast.integrations.langgraph._compat import TOOLS_NODE, loop_of, send_number


def subgraph_scope() -> AbstractContextManager[None]:
    """A scope named for the nodes that the present graph is inside, and for their `Send`s."""
    config = ensure_config()
    # Each part is `node`, `node:task`, or a count. A task's ID is different in every replay.
    *outer, _ = config["configurable"].get("checkpoint_ns", "").split("|")
    names = [part.partition(":")[0] for part in outer if not part.isdigit()]
    names += _sends(config)
    return outlast.scope("|".join(names)) if names else nullcontext()


def _sends(config: RunnableConfig) -> Iterator[str]:
    """Names the `Send`s that started this node and the nodes around it.

    Tool calls are `Send`s too, but are left out: they are known by their arguments, and equal ones
    may swap.
    """
    number = send_number(config)
    if number is not None and config["metadata"].get("langgraph_node") != TOOLS_NODE:
        yield f"send {number}"
    if loop := loop_of(config):
        yield from _sends(loop.config)
