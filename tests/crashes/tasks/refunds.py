"""A family of runs that refund orders. The bank cannot tell a repeat from a new refund."""

import outlast
from tests.support.outside import here, reach, reach_async


@outlast.effect
async def refund(order: str) -> str:
    receipt = here.bank.pay(order)
    await reach_async(f"paid {order}")
    return receipt


@outlast.step
async def prepare(order: str) -> None:
    await reach_async(f"preparing {order}")


@outlast.task
async def one_by_one(orders: list[str]) -> None:
    """Each order has a generation of its own."""
    reach(f"began {orders[0]}")
    await prepare(orders[0])
    await refund(orders[0])
    reach(f"settled {orders[0]}")
    if orders[1:]:
        await outlast.continue_with(one_by_one(orders[1:]))


@outlast.task
async def in_children(batches: list[list[str]]) -> None:
    children = [await outlast.spawn(one_by_one(batch), id=batch[0]) for batch in batches]
    reach("spawned")
    for child in children:
        await child.result()
