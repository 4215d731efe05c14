"""The same as app.py, for the built-in agent and LangGraph. Add to it, never edit it."""

from app import Order, look_up, note, pay
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import outlast
from outlast.agent import coding_agent
from outlast.integrations.langgraph import Saver, ainvoke

SCRIPT = [
    ToolCallPart("write_file", {"path": "plan.txt", "content": "Pay."}),
    ToolCallPart("pay", {"order": {"id": "agent", "cents": 5}}),
    ToolCallPart("ask_user", {"question": "Anything else?"}),
    TextPart("That is all."),
]


async def scripted(messages, _):
    turn = sum(isinstance(message, ModelResponse) for message in messages)
    note(f"model {turn}")
    return ModelResponse([SCRIPT[turn]])


agent = coding_agent(FunctionModel(scripted), tools=[pay])


async def confirm(_):
    paid = await pay(Order(id="graph", cents=7))
    return {"messages": [("ai", f"{paid}: {interrupt('Ship?')}")]}


@outlast.task
async def graph() -> str:
    builder = StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm")
    thread = {"configurable": {"thread_id": "order"}}
    result = await ainvoke(builder.compile(Saver()), {"messages": [("user", "Go.")]}, thread)
    return result["messages"][-1].text


@outlast.task
async def talk() -> list[str]:
    builder, thread = StateGraph(MessagesState), {"configurable": {"thread_id": "talk"}}
    builder.add_node("reply", lambda _: {"messages": [("ai", "Noted.")]}).add_edge(START, "reply")
    for text in "One.", "Two.":
        await look_up(text)
        state = await builder.compile(Saver()).ainvoke({"messages": [("user", text)]}, thread)
        await look_up(text)
    return [message.text for message in state["messages"]]
