"""Tasks that leave much to clean up, and ways to look at a store without outlast's help."""

import os
import random
import signal
from contextlib import closing
from itertools import count

import apsw

import outlast
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.store.packs import Packs
from outlast.store.sqlite import Transaction
from outlast.store.store import Store
from tests.support.outside import here, reach

BULK = 300_000
"""Enough to go to a pack."""


def noise(seed, size):
    return random.Random(seed).randbytes(size)


@outlast.step(workspace=True)
def write(name, seed, size):
    (outlast.workspace() / name).write_bytes(noise(seed, size))
    if here.worker:
        reach(f"wrote {seed}")
    return f"message {seed}"


@outlast.step
def think(turn):
    return turn


@outlast.effect(idempotent=True)
def pay(order):
    receipt = here.bank.pay(order, outlast.idempotency_key())
    reach("paid")
    return receipt


@outlast.task
def rewrite(seeds: list[int], size: int = BULK, thoughts: int = 0):
    for seed in seeds:
        write("data", seed, size)
    for turn in range(thoughts):
        think(turn)


@outlast.task
def write_and_pay():
    write("before", 1, BULK)
    receipt = pay("A17")
    write("after", 2, 10)
    return receipt


def data_at(handle, directory, at=None, name="data"):
    target = directory / f"out{len(os.listdir(directory))}"
    handle.files(target, at)
    return (target / name).read_bytes()


def sql(store, statement, *values):
    with closing(apsw.Connection(str(store / "store.db"))) as connection:
        connection.set_busy_timeout(10_000)
        return connection.execute(statement, values).fetchall()


def verdict(store):
    with closing(Store(store)) as opened:
        return check_store(opened, ProgressMeter())


def pack_bytes(store):
    return sum(pack.stat().st_size for pack in store.glob("packs/*"))


def stop_after_writing_a_pack():
    write_pack = Packs.write

    def watched(*arguments):
        written = write_pack(*arguments)
        reach("packed")
        return written

    Packs.write = watched


def gc_until_killed(store, workdir, keep, changes):
    """Runs `gc`, and gets SIGKILL just after that many changes, committed or not."""
    counter = count(1)

    def then_maybe_die(cls, name):
        method = getattr(cls, name)

        def watched(*arguments, **keywords):
            result = method(*arguments, **keywords)
            is_change = name != "execute" or arguments[1] in ("prune", "return_pages")
            if is_change and next(counter) == changes:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(cls, name, watched)

    for cls, name in (
        (Transaction, "execute"),
        (Transaction, "write_many"),
        (Packs, "write"),
        (Packs, "delete"),
    ):
        then_maybe_die(cls, name)
    with outlast.sync.connect(store, workdir=workdir) as client:
        client.gc(keep)
