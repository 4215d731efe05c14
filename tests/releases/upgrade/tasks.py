"""Tasks that workers of 0.1.0 and of this release both execute."""

import asyncio
import os
import pickle
from pathlib import Path

import outlast
from tests.support.outside import here, reach_async

if "OLD_WORKER_HOLDS_AT" in os.environ:
    here.enter(Path.cwd(), 0, None, os.environ["OLD_WORKER_HOLDS_AT"])


@outlast.effect
async def pay(order: str) -> str:
    receipt = here.bank.pay(order)
    await reach_async(f"paid {order}")
    return receipt


async def look_up(order: str) -> str:
    if receipt := here.bank.find(outlast.idempotency_key()):
        return receipt
    raise outlast.NotDone


@outlast.effect(reconcile=look_up)
async def pay_traceably(order: str) -> str:
    receipt = here.bank.pay(order, key=outlast.idempotency_key())
    await reach_async(f"paid {order}")
    return receipt


@outlast.step(workspace=True)
async def sign() -> int:
    await reach_async("signing")
    with open(outlast.workspace() / "signatures", "a") as file:
        print(here.worker, file=file)
    return here.worker


@outlast.task
async def settle() -> int:
    """Gives the number of the worker that signed."""
    await pay("deposit")
    signer = await sign()
    await pay_traceably("fee")
    await pay("balance")
    return signer


@outlast.task
async def pay_until_upgraded() -> int:
    """Commits as fast as it can under 0.1.0. Gives the count of its payments."""
    payments = 0
    while await is_first_release():
        await pay_traceably(f"order {(payments := payments + 1)}")
    return payments


@outlast.step
async def is_first_release() -> bool:
    return not hasattr(outlast, "Limit")


@outlast.task
async def listen() -> str:
    return await outlast.receive("word")


@outlast.effect
async def report(text: str, state: outlast.TaskState) -> None:
    here.bank.pay("report")


@outlast.step(retry=outlast.Retry(on=ValueError, delay=3600))
async def fail_for_now() -> None:
    raise ValueError("not yet")


@outlast.effect
async def report_parts(parts) -> None:
    here.bank.pay("parts")


@outlast.step
async def read_state() -> outlast.TaskState:
    return await outlast.state()


async def busy_state(read=outlast.state) -> outlast.TaskState:
    """A state that has an effect, and a pending call with an error."""
    await pay("deposit")
    retrying = asyncio.create_task(fail_for_now())
    while not any(call.retry for call in (await outlast.state()).pending):
        await outlast.sleep(0.05)
    state = await read()
    retrying.cancel()
    await asyncio.wait([retrying])
    return state


async def pass_on(state: outlast.TaskState) -> None:
    await report(f"{state!r} {state} {state.model_dump_json()}", state)
    errors = [call.retry.error for call in state.pending if call.retry]
    await report_parts([state.effects[0], state.pending[0], errors[0], dict(state)])
    await reach_async("reported")


@outlast.task
async def report_input(state: outlast.TaskState) -> None:
    await pass_on(state)


@outlast.task
async def report_own_state() -> None:
    await pass_on(await busy_state())


@outlast.task
async def report_from_a_child() -> None:
    child = await outlast.spawn(report_input(await busy_state()))
    await child.result()


@outlast.task
async def report_after_continuing() -> None:
    await outlast.continue_with(report_input(await busy_state()))


@outlast.task
async def report_a_steps_result() -> None:
    await pass_on(await busy_state(read_state))


@outlast.task
async def report_a_pickled_state() -> None:
    await pass_on(pickle.loads(pickle.dumps(await busy_state())))
