"""The same as app.py, for limits, schedules and handlers. Add to it, never edit it."""

from datetime import timedelta
from pathlib import Path

from app import Order, note, pay

import outlast

AGES = timedelta(days=60 * 365)
one_each = outlast.Limit("customer", concurrency=1, key=("customer",))
ration = outlast.Limit("ration", rate=1 if Path("scarce").exists() else 2, per=AGES)


@outlast.task(limit=one_each)
async def ticket(customer: str, id: str) -> str:
    await pay(Order(id=id, cents=1))
    return await pay(await outlast.ask("Refund what?", type=Order))


@outlast.step(limit=ration)
async def sip(number: int) -> int:
    note(f"sip {number}")
    return number


@outlast.task
async def thirst() -> int:
    return await sip(1) + await sip(2)


@outlast.task
async def report() -> str:
    return "reported"


outlast.schedule(report(), id="rare", every=AGES, overlap="queue", labels={"kind": "report"})
outlast.schedule(report(), id="leap", cron="0 3 29 2 *", timezone="Europe/Oslo")


@outlast.task
async def doomed() -> None:
    raise ValueError("Not today.")


@outlast.on("failed", task=doomed)
async def page(event: outlast.RunEvent) -> str:
    return f"{event.run} {event.name}"
