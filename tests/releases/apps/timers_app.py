"""The same as app.py, for runs that wait for a time. Add to it, never edit it."""

from app import Order, note, pay

import outlast


@outlast.task
async def nap(id: str, seconds: float) -> str:
    paid = await pay(Order(id=id, cents=1))
    await outlast.sleep(seconds)
    return paid


@outlast.task
async def insist(id: str, seconds: float) -> str:
    @outlast.step(name="ring", retry=outlast.Retry(attempts=2, delay=seconds, max_delay=seconds))
    async def ring() -> None:
        note(f"ring {id}")
        raise ConnectionError("No answer.")

    paid = await pay(Order(id=id, cents=2))
    try:
        await ring()
    except ConnectionError as error:
        return f"{paid}: {error}"


@outlast.task
async def listen(id: str, seconds: float) -> str:
    paid = await pay(Order(id=id, cents=3))
    try:
        return await outlast.receive("word", timeout=seconds)
    except TimeoutError:
        return f"{paid}: silence"
