import asyncio
import os

import outlast
from tests.crashes.tasks import tools
from tests.support.outside import here, reach


def pay_over_a_bad_line(order):
    receipt = tools.pay_with_key(order)
    if len(here.bank.requests) == 1:
        raise ConnectionResetError("The reply was lost.")
    return receipt


PAY = {
    "idempotent": outlast.effect(pay_over_a_bad_line, idempotent=True),
    "reconciled": outlast.effect(pay_over_a_bad_line, reconcile=tools.find_payment),
    "parking": outlast.effect(pay_over_a_bad_line),
    "raising": outlast.effect(pay_over_a_bad_line, in_doubt="raise"),
}


@outlast.task
def insist(kind):
    """A model that asks for the payment again when its tool fails."""
    for turn in range(3):
        tools.BLOCKING.think(turn)
        try:
            return PAY[kind]("A17")
        except (ConnectionError, outlast.InDoubt):
            reach("tool failed")
    return "gave up"


@outlast.effect
async def restart_service(signal):
    reach("restart")
    os.kill(os.getpid(), signal)
    await asyncio.Event().wait()  # Like a service manager's client, it waits for the exit.


@outlast.task
async def deploy(signal):
    await restart_service(signal)
    return "deployed"
