"""A tool of each kind, as `def` and as `async def`, with a point at each boundary inside it."""

import functools
import secrets

import outlast
from tests.support.outside import here, reach


def think(topic):
    """Stands for a model: it never says the same thing twice."""
    reach(f"think {topic}")
    reply = secrets.token_hex(4)
    reach(f"thought {topic}", reply)
    return reply


def edit(line):
    """Appends, so an edit that is lost or doubled shows."""
    reach(f"edit {line}")
    _append("notes.txt", line)
    reach(f"half edited {line}")
    _append("copy.txt", line)
    reach(f"edited {line}")
    return line


def read():
    return {path.name: path.read_text() for path in outlast.workspace().iterdir()}


def pay(order):
    return _pay(order, key=None)


def pay_with_key(order):
    return _pay(order, outlast.idempotency_key())


def find_payment(order):
    reach(f"reconcile {order}")
    if receipt := here.bank.find(outlast.idempotency_key()):
        return receipt
    raise outlast.NotDone


def _pay(order, key):
    reach(f"pay {order}", key)
    receipt = here.bank.pay(order, key)
    reach(f"paid {order}")
    return receipt


def _append(name, line):
    with open(outlast.workspace() / name, "a") as file:
        file.write(f"{line}\n")


def _as_async(fn):
    @functools.wraps(fn)
    async def twin(*args):
        return fn(*args)

    return twin


class Tools:
    def __init__(self, kind):
        self.think = outlast.step(kind(think))
        self.edit = outlast.step(kind(edit), workspace=True)
        self.read = outlast.step(kind(read), workspace=True)
        self.idempotent = outlast.effect(kind(pay_with_key), name="idempotent", idempotent=True)
        self.reconciled = outlast.effect(
            kind(pay_with_key), name="reconciled", reconcile=kind(find_payment)
        )
        self.parking = outlast.effect(kind(pay), name="parking")
        self.raising = outlast.effect(kind(pay), name="raising", in_doubt="raise")


BLOCKING = Tools(lambda fn: fn)
AWAITED = Tools(_as_async)
