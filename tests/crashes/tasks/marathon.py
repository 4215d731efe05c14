"""Rounds of every kind of call. They go on until told to stop, so any kill finds them at work."""

import asyncio
import itertools
import os

import outlast
from tests.crashes.tasks.tools import AWAITED, BLOCKING
from tests.support.outside import reach

TOOLS = ("think", "edit", "idempotent", "reconciled", "raising")
ROUNDS_PER_COMMAND = 3
"""A command is so much slower than the other calls that it would otherwise draw most kills."""


@outlast.step
def told_to_stop(round):
    return os.path.exists("stop")


@outlast.task
async def async_marathon():
    async def use(tool, label):
        try:
            outcome = await getattr(AWAITED, tool)(label)
        except outlast.InDoubt:
            outcome = "in doubt"
        reach("returned", [label, outcome])

    for round in itertools.count():
        if told_to_stop(round):
            break
        calls = [use(tool, f"{tool}-{round}") for tool in TOOLS]
        if round % ROUNDS_PER_COMMAND == 0:
            calls.append(outlast.shell(f"echo {round} >> shell.txt"))
        await asyncio.gather(*calls)
    return round


@outlast.task
def def_marathon():
    def use(tool, label):
        try:
            outcome = getattr(BLOCKING, tool)(label)
        except outlast.InDoubt:
            outcome = "in doubt"
        reach("returned", [label, outcome])

    for round in itertools.count():
        if told_to_stop(round):
            break
        for tool in TOOLS:
            use(tool, f"{tool}-{round}")
        if round % ROUNDS_PER_COMMAND == 0:
            outlast.sync.shell(f"echo {round} >> shell.txt")
    return round
