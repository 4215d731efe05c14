"""The desk's tasks, and those that ask a person for every kind of thing."""

import asyncio
from enum import Enum
from typing import Literal, TypedDict

from pydantic import BaseModel, Field, field_validator

import outlast
from tests.server.console.desk import audit, look_up, settle, ship  # noqa: F401


class Speed(Enum):
    POST = "post"
    COURIER = "courier"


class Address(BaseModel):
    street: str
    floor: int | None = None


class Parcel(BaseModel):
    to: Address
    speed: Speed
    fragile: bool
    kilos: list[float] = Field(description="One for each box.")
    stock: dict[str, int]
    copies: int = 1
    note: str | None = "Ring twice"
    inner: "Parcel | None" = None


class Even(BaseModel):
    number: int = Field(alias="Number")

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "it is odd"
        return number


TYPES = {
    "int": int,
    "parcel": Parcel,
    "even": Even,
    "mixed": tuple[int | str, Literal[1, "1"]],
}


@outlast.task
async def asks(kinds: list[str]) -> list:
    answers = await asyncio.gather(*(outlast.ask(f"Which {kind}?", TYPES[kind]) for kind in kinds))
    return [one.model_dump(mode="json") if isinstance(one, BaseModel) else one for one in answers]


@outlast.task
async def listens() -> str:
    return (await outlast.receive("moved", Address)).street


class Limit(TypedDict):
    answer: object


@outlast.task
async def interrupted() -> str:
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    from outlast.integrations.langgraph import ainvoke

    graph = StateGraph(Limit).add_node("ask", lambda _: {"answer": interrupt("Which limit?")})
    compiled = graph.add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    state = await ainvoke(compiled, {"answer": None}, {"configurable": {"thread_id": "1"}})
    return repr(state["answer"])


@outlast.effect(timeout=0.2)
async def wire(order: str) -> int:
    """The first reply never comes."""
    with open("bank", "a+") as bank:
        print(order, outlast.idempotency_key(), file=bank)
        bank.seek(0)
        times = bank.read().split().count(order)
    if times == 1:
        await asyncio.Event().wait()
    return times


@outlast.task
async def wires(order: str) -> int:
    return await wire(order)


@outlast.effect(timeout=0.2, in_doubt="raise")
async def telex() -> None:
    await asyncio.Event().wait()


@outlast.task
async def telexes() -> None:
    await telex()


@outlast.effect
async def fax(order: str) -> None:
    with open("bank", "a") as bank:
        print(order, outlast.idempotency_key(), file=bank)
    raise ConnectionResetError("<b>The line went dead.")


@outlast.task
async def faxes(order: str) -> None:
    await fax(order)


@outlast.task
async def delegates(order: str, stays: bool = False) -> None:
    """Spawns a child, and does not wait for it."""
    await look_up(order)
    await outlast.spawn(settle(order), id="child")
    if stays:
        await outlast.receive("leave")
