"""`worker`."""

import logging
from typing import TYPE_CHECKING, Annotated

from typer import Option

from outlast.cli import output
from outlast.cli.options import App
from outlast.cli.reloading import Reloader
from outlast.runtime.settings import Settings

if TYPE_CHECKING:
    from outlast.runtime.client import Client
    from outlast.runtime.roster import Roster

Concurrency = Annotated[
    int | None,
    Option("--concurrency", metavar="N", min=1, help="How many runs at a time. [32]"),
]


def worker(settings: Settings, app: App = None, concurrency: Concurrency = None) -> None:
    """Execute queued runs. SIGTERM drains; SIGHUP reloads the code."""
    reloader = Reloader(app)  # First, since the imports below take a while.

    import asyncio

    from outlast.cli.loading import load_roster
    from outlast.runtime.dispatcher import CONCURRENCY
    from outlast.runtime.process import Stopper, as_main

    roster, stopper = load_roster(app), Stopper()

    async def work(client: "Client") -> None:
        reloader.watch(stopper.hand_over)
        # It starts once `_work` has made its offer.
        announcing = asyncio.create_task(_announce(client, roster))
        try:
            await client._work(roster, concurrency or CONCURRENCY)
        finally:
            announcing.cancel()

    try:
        with output.telling(logging.INFO):
            as_main(settings, work, stopper)
    except SystemExit:
        if stopper.is_handing_over:
            reloader.start_again()
        raise


async def _announce(client: "Client", roster: "Roster") -> None:
    from outlast.runtime.waiting import result_of

    worker = client._worker
    # Writes are in order, so after this one every other process can see the offer.
    await result_of(client._store.heartbeat(worker.id, worker.settings.lease))
    tasks = ", ".join(sorted(roster.names))
    output.tell(f"The worker is ready, on the store at {worker.settings.store}. Tasks: {tasks}")
