"""An app with a schedule and a limit. Only a server imports it."""

import outlast

one_each = outlast.Limit("customers", concurrency=1, key=("customer",))


@outlast.task(limit=one_each)
async def ticket(customer: str) -> None:
    await outlast.receive("close")


@outlast.task
async def report() -> None:
    pass


@outlast.task
async def consults() -> None:
    await outlast.approval("Go on?")


outlast.schedule(report(), id="leap day", cron="0 3 29 2 *", timezone="Europe/Oslo")
