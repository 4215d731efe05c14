"""Tasks that wait, spawn, remember, and bring their workers down."""

import asyncio

import outlast
from tests.support.clock import HOUR
from tests.support.outside import here, reach_async


@outlast.step
async def visit(point: str, value: int | str | None = None) -> None:
    await reach_async(point, value)


@outlast.task
async def one_step(point: str) -> str:
    await visit(point)
    return "finished"


@outlast.task(name="release")
async def release() -> bool:
    await visit("draft", "first wording")
    return await outlast.approval("Publish?")


@outlast.task(name="release")
async def release_with_a_new_step() -> bool:
    await visit("draft", "first wording")
    granted = await outlast.approval("Publish?")
    await visit("announce")
    return granted


@outlast.task(name="release")
async def release_with_another_draft() -> bool:
    await visit("draft", "second wording")
    return await outlast.approval("Publish?")


@outlast.step
async def guarded_tool(name: str) -> bool:
    granted = await outlast.approval("May I?")
    await reach_async("answered", [name, granted])
    return granted


@outlast.task
async def two_tools() -> list[bool]:
    return list(await asyncio.gather(guarded_tool("first"), guarded_tool("second")))


@outlast.task
async def wait_twice() -> list[str]:
    outcomes = []
    for _ in range(2):
        try:
            outcomes.append(repr(await outlast.receive("event", timeout=HOUR)))
        except TimeoutError:
            outcomes.append("timed out")
        await reach_async(f"wait {len(outcomes)} ended")
    return outcomes


@outlast.step(retry=outlast.Retry(attempts=2, delay=2 * HOUR, max_delay=2 * HOUR))
async def fail_once() -> None:
    await reach_async("attempt")
    if here.trace.count("attempt") == 1:
        raise ConnectionError("The service is down.")


@outlast.task
async def wait_in_every_way() -> None:
    async def then(wait, point):
        await wait
        await visit(point)

    await asyncio.gather(
        then(outlast.sleep(HOUR), "slept"),
        then(fail_once(), "retried"),
        then(outlast.approval("Go on?", timeout=3 * HOUR), "expired"),
        visit("busy"),
    )


@outlast.task
async def collect(count: int) -> list[int]:
    numbers = []
    for _ in range(count):
        numbers.append(await outlast.receive("number", int))
        await reach_async("received", numbers[-1])
    return numbers


@outlast.task
async def wait_on_its_worker() -> str:
    """A timer of its own keeps it from being suspended."""
    timer = asyncio.get_running_loop().call_later(50, lambda: None)
    try:
        return await outlast.receive("word", str)
    finally:
        timer.cancel()


_poison_is_here = False


@outlast.step
async def poison() -> None:
    global _poison_is_here
    _poison_is_here = True
    await asyncio.sleep(0.05)
    while here.worker == 1 and here.trace.count("long step") < 2:
        await asyncio.sleep(0.01)
    await reach_async("poison")


@outlast.task
async def poisonous() -> None:
    await poison()


@outlast.step
async def long_step() -> None:
    """It never ends on a worker that it shares with the poison."""
    await reach_async("long step")
    await asyncio.sleep(0.3)
    while _poison_is_here or here.worker == 1:
        await asyncio.sleep(0.01)


@outlast.task
async def healthy() -> None:
    await long_step()


@outlast.step
async def ask_model(who: str, tokens: int) -> None:
    outlast.spend(tokens=tokens)
    await reach_async(f"{who} asked")


@outlast.task
async def spendthrift() -> None:
    await ask_model("child", 110)
    await reach_async("child has its answer")


@outlast.task
async def thrifty_parent() -> None:
    child = await outlast.spawn(spendthrift(), id="child")
    await reach_async("spawned")
    await child.result()
    await reach_async("parent has the result")
    await ask_model("parent", 1)


@outlast.task
async def square(number: int) -> int:
    await visit(f"square {number}")
    return number * number


@outlast.task
async def sum_of_squares(count: int) -> int:
    children = await asyncio.gather(*(outlast.spawn(square(n), id=str(n)) for n in range(count)))
    return sum(await asyncio.gather(*(child.result() for child in children)))


@outlast.effect(idempotent=True)
async def refund() -> None:
    here.bank.pay("refund", outlast.idempotency_key())
    await reach_async("refunded")


@outlast.task
async def tidy() -> None:
    try:
        await visit("working")
        await visit("more work")
    finally:
        await visit("unlock")
        await refund()
        await visit("say goodbye")


@outlast.step(workspace=True)
async def note(colour: str) -> None:
    (outlast.workspace() / "colour").write_text(colour)
    await outlast.memory("facts").put("colour", colour)
    await reach_async("noted")


@outlast.task
async def remember(colour: str, in_a_step: bool = False) -> None:
    await (note(colour) if in_a_step else outlast.memory("facts").put("colour", colour))
    await reach_async("remembered")


@outlast.task
async def recall() -> str | None:
    return await outlast.memory("facts").get("colour")


@outlast.task
async def parent_beside_its_child():
    await asyncio.sleep(0.3)  # A replay that takes a while to come to the spawn.
    child = await outlast.spawn(one_step("slow"), id="child")
    await outlast.step(reach_async)("slow")
    return await child.result()
