"""Sets up the servers and the machines, sees the runs through, and gathers the evidence."""

import asyncio
from contextlib import suppress
from pathlib import Path

from soak.chaos import collect, script, task
from soak.chaos.evidence import Evidence
from soak.chaos.faults import LEASE_S, Faults
from soak.chaos.network import HUB, Network
from soak.chaos.operator import Operator
from soak.chaos.supervisor import Supervisor
from soak.chaos.world import World
from soak.machine import Machine, use_only
from tests.support.servers import MinIO, Postgres

MACHINES = ("ash", "birch", "cedar")
TIME_TO_FINISH_S = 120


def go_through_chaos(top: Path, seed: int, seconds: float, count: int) -> Evidence:
    network, records, started = Network(MACHINES), top / "records", script.run_ids(seed, count)
    with Postgres(HUB) as db, MinIO(HUB) as bucket, World(HUB) as world:
        store = {"OUTLAST_STORE": db.url, "OUTLAST_BLOBS": bucket.url, **bucket.environment}
        own = {"OUTLAST_WORKDIR": str(top / "operator"), "OUTLAST_LEASE": str(LEASE_S)}
        use_only({**store, **own, task.WORLD: world.address, task.TAPES: str(records)})
        supervisor = Supervisor(
            [
                Machine(name, top, records, [task.__file__], network.prefix(name))
                for name in MACHINES
            ]
        )
        faults = Faults(supervisor, network, world, db, bucket)
        operator = Operator(world, started, faults.progress)
        asyncio.run(_see_through(supervisor, operator, faults, seed, seconds))
        (records / "postgres.log").write_text(db.log)
        runs, tapes, packs = collect.runs(db), collect.tapes(records), collect.packs(db)
        collect.add_files(runs, top / "checker")
    trouble = supervisor.trouble + faults.trouble
    return Evidence(LEASE_S, started, runs, tapes, world.record, faults.record, packs, trouble)


async def _see_through(
    supervisor: Supervisor, operator: Operator, faults: Faults, seed: int, seconds: float
) -> None:
    for machine in supervisor.machines:
        machine.start()
    async with asyncio.TaskGroup() as group:
        supervising = group.create_task(_supervise(supervisor))
        operating = group.create_task(operator.work())
        try:
            await asyncio.to_thread(faults.deal, seed, seconds)
        finally:
            faults.called_off = True  # If the operator has failed, the thread must not deal on.
        with suppress(TimeoutError):  # The checker names the runs that had not finished.
            await asyncio.wait_for(operating, TIME_TO_FINISH_S)
        supervising.cancel()
    for machine in supervisor.machines:
        machine.kill()


async def _supervise(supervisor: Supervisor) -> None:
    while True:
        supervisor.look()
        await asyncio.sleep(0.2)
