"""Tasks that can be held just before they need the database or the bucket."""

import asyncio

import pytest

import outlast
from outlast.state.errors import StoreAway
from outlast.store.pack_storage.bucket import Bucket
from tests.crashes.tasks.tools import AWAITED
from tests.runtime.upkeep.tasks import BULK, write
from tests.support.outside import reach, reach_async

RECEIPT = "receipt for A17"

either_route = pytest.mark.parametrize("world", ["direct", "pooled"], indirect=True)


@outlast.step
async def think(topic):
    await reach_async("thinking", topic)
    reach("thought", topic)
    return topic


@outlast.task
async def order(id: str = "A17"):
    await think(id)
    reach("planned")
    return await AWAITED.parking(id)


@outlast.task
async def helper():
    return "helped"


@outlast.task
async def reader(what: str):
    facts = outlast.memory("notes")
    await facts.put("colour", "blue")
    child = await outlast.spawn(helper(), id="first")
    await reach_async("about to read")
    reach("reading")
    match what:
        case "get":
            return await facts.get("colour")
        case "search":
            return (await facts.search("blue"))[0].key
        case "state":
            return (await outlast.state()).id
        case "spawn":
            return (await outlast.spawn(helper(), id="second")).id
        case "child":
            return await child.result()
        case "budget":
            return await think("within budget")


@outlast.task
def bulk_then_small():
    write("bulk", 1, BULK)
    reach("between")
    write("small", 2, 10)
    reach("edited")


async def find_payment(order):
    reach("reconciling")
    return RECEIPT


@outlast.effect(timeout=3, reconcile=find_payment)
async def pay_slowly(order):
    await reach_async("paying")


@outlast.task
async def slow_payment():
    await pay_slowly("A17")


def report_bucket_failures():
    for name in "get", "put":

        def watched(*arguments, method=getattr(Bucket, name)):  # noqa: B008
            try:
                return method(*arguments)
            except StoreAway:
                reach("bucket away")
                raise

        setattr(Bucket, name, watched)


@outlast.step(timeout=2)
async def hurry():
    await reach_async("about to read")
    await asyncio.sleep(0.3)  # So that the other run is reading by then.
    reach("hurried")


@outlast.task
async def punctual():
    await hurry()
