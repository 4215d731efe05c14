"""LangGraph on outlast. Importing this changes nothing for a graph outside a run."""

from outlast._extras import needing_extra

with needing_extra("langgraph"):
    from outlast.integrations.langgraph import _compat, message_ids, nodes
    from outlast.integrations.langgraph.interrupts import ainvoke, astream, invoke, stream
    from outlast.integrations.langgraph.middleware import Durability
    from outlast.integrations.langgraph.saver import Saver

__all__ = ["Durability", "Saver", "ainvoke", "astream", "invoke", "stream"]

_compat.intercept_tasks(nodes.run_task, nodes.arun_task)
_compat.intercept_input(message_ids.for_input)
_compat.make_commands_storable()
