"""LangGraph's threads, from outside any run."""

from langgraph.graph import START, MessagesState, StateGraph

from outlast.integrations.langgraph import Saver


def remember(store, text):
    """The texts in the thread, after adding one."""
    builder, thread = StateGraph(MessagesState), {"configurable": {"thread_id": "chat"}}
    builder.add_node("reply", lambda _: {"messages": [("ai", "Noted.")]}).add_edge(START, "reply")
    with Saver(store) as saver:
        state = builder.compile(saver).invoke({"messages": [("user", text)]}, thread)
    return [message.text for message in state["messages"]]


def texts_in(store, thread_id):
    with Saver(store) as saver:
        saved = saver.get({"configurable": {"thread_id": thread_id}})
    return [message.text for message in saved["channel_values"]["messages"]]
