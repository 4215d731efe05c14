"""A model call that a test can hold, with an effect after it and another in a `finally` block."""

import outlast
from tests.crashes.tasks.tools import AWAITED, BLOCKING
from tests.support.outside import here, reach_async


@outlast.step(name="think")
async def think():
    await reach_async("think plan")
    return "plan"


@outlast.task
async def awaiting():
    try:
        await think()
        return await AWAITED.parking("A17")
    finally:
        await AWAITED.parking("tip")


@outlast.task
async def blocking_the_loop():
    try:
        BLOCKING.think("plan")
        return await AWAITED.parking("A17")
    finally:
        BLOCKING.parking("tip")


@outlast.task
def in_a_thread():
    try:
        BLOCKING.think("plan")
        return BLOCKING.parking("A17")
    finally:
        BLOCKING.parking("tip")


@outlast.effect
async def pay_slowly(order):
    receipt = here.bank.pay(order)
    await reach_async(f"paid {order}")
    return receipt


@outlast.task
async def paying():
    return await pay_slowly("A17")
