"""Limits and the queue: a busy key, a call with room, a rate under pressure, and runs a second."""

import argparse
import asyncio
import bisect
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import outlast
from benchmarks.measure import report, sample, wait_for
from benchmarks.tasks import empty
from outlast.runtime.client.client import open_worker
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.encoding.allowances import needs_of_run
from outlast.runtime.requests.creation import first_entry, input_of, new_run
from outlast.runtime.settings import Settings
from outlast.state.entries import Created
from outlast.store.queue import Offer
from tests.support.servers import Postgres

OUTLAST = Path(sys.executable).with_name("outlast")
LIMITED = Path(__file__).parent / "tasks/limited.py"
WORKERS, AT_ONCE = 8, 32

NewStore = Callable[[], str]


@contextmanager
def workers(store: str, count: int = 1, concurrency: int = AT_ONCE) -> Iterator[None]:
    command = [OUTLAST, "worker", LIMITED, "--store", store, "--concurrency", str(concurrency)]
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            errors = stack.enter_context(tempfile.NamedTemporaryFile())
            process = stack.enter_context(subprocess.Popen(command, stderr=errors))
            stack.callback(process.kill)
            processes.append(Path(errors.name))
        wait_for(lambda: all("ready" in path.read_text() for path in processes), "the workers")
        yield


async def busy_key(location: str, queued: int) -> list[float]:
    """The seconds from a search for due runs until a free key's run begins, beside a busy key's.

    The benchmark plays the dispatcher, whose time between two polls would hide the claim's.
    """
    from benchmarks.tasks.limited import ticket

    async with open_worker(Settings.load(location)) as worker:
        store, client, registry = worker.store, outlast.Client(worker), TaskRegistry([ticket])
        offer = Offer("benchmark", registry.names)

        async def execute_due_runs() -> None:
            for run in store.queue.due(offer, 2 * AT_ONCE, store.now()):
                await worker.advance(run, registry)

        def queue_behind(number: int) -> Future[None]:
            created = first_entry(Created, ticket, input_of(ticket("busy")))
            run, _ = new_run(store, worker.settings, f"behind {number}", created, {})
            return store.create(run._replace(needs=needs_of_run(ticket, created)))

        await client.start(ticket("busy", waits=True))
        await execute_due_runs()
        for done in range(0, queued, 100):
            for creation in [*map(queue_behind, range(done, min(done + 100, queued)))]:
                creation.result()
        store.queue.offer(worker.id, worker.settings.lease, offer).result()
        seconds = []
        for number in range(45):
            run = await client.start(ticket(f"free {number}"))
            searched_at = time.time()
            await execute_due_runs()
            seconds.append(await run.result() - searched_at)
        return seconds[4:]


def call_with_room(store: str, count: int) -> dict[str, list[float]]:
    from benchmarks.tasks.limited import STEPS, steps

    with outlast.sync.connect(store) as client:
        return sample({kind: partial(client.run, steps(kind, count)) for kind in STEPS}, rounds=5)


def rate_under_pressure(store: str, seconds: int) -> str:
    from benchmarks.tasks.limited import RATE, greedy

    each = 4
    count = RATE * seconds // (WORKERS * each) + 1
    with workers(store, WORKERS, each), outlast.sync.connect(store) as client:
        runs = [client.start(greedy(count)) for _ in range(WORKERS * each)]
        starts = [start for run in runs for start in run.result()]
    times = sorted(time for time, _ in starts)
    fullest = max(bisect.bisect_left(times, time + 1) - i for i, time in enumerate(times))
    # Each start makes room for the one `RATE` after it, a second later at the soonest.
    share = 1 / statistics.mean(b - a for a, b in zip(times, times[RATE:], strict=False))
    return (
        f"{len({pid for _, pid in starts})} workers, {len(times)} starts: at most {fullest} in a "
        f"second, where {RATE} are allowed, and {share:.1%} of the rate"
    )


def outlast_queue(url: str, count: int) -> float:
    """Seconds for one process to queue so many empty runs, execute them, and read each result."""

    async def main() -> float:
        async with outlast.connect(url) as client:
            working = asyncio.create_task(client.work(empty.empty, concurrency=AT_ONCE))
            await (await client.start(empty.empty(-1))).result()
            slots, began = asyncio.Semaphore(AT_ONCE), time.perf_counter()

            async def start(number: int) -> outlast.Handle[int]:
                async with slots:
                    return await client.start(empty.empty(number))

            runs = await asyncio.gather(*map(start, range(count)))
            assert [await run.result() for run in runs] == [*range(count)]
            seconds = time.perf_counter() - began
            working.cancel()
            await asyncio.wait([working])
            return seconds

    return asyncio.run(main())


def dbos_queue(url: str, count: int) -> float:
    """The same for DBOS, with its queue polled every 10 ms and not once a second."""
    from dbos import DBOS

    settings = {"enable_otlp": False, "log_level": "WARNING", "sys_db_pool_size": 20}
    settings |= {"db_engine_kwargs": {"pool_pre_ping": False}}
    DBOS(config={"name": "queue", "system_database_url": url, **settings})

    @DBOS.workflow()
    def nothing(number: int) -> int:
        return number

    DBOS.launch()
    queue = DBOS.register_queue("runs", worker_concurrency=AT_ONCE, polling_interval_sec=0.01)
    queue.enqueue(nothing, -1).get_result(polling_interval_sec=0.01)
    began = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        runs = [*pool.map(partial(queue.enqueue, nothing), range(count))]
    assert [run.get_result(polling_interval_sec=0.01) for run in runs] == [*range(count)]
    seconds = time.perf_counter() - began
    DBOS.destroy()
    return seconds


def runs_a_second(postgres: Postgres, count: int, rounds: int) -> None:
    def in_new_process(trial: Callable[[str, int], float]) -> float:
        postgres.sql("DROP SCHEMA IF EXISTS dbos CASCADE")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(trial, postgres.empty(), count).result()

    trials = {"outlast": outlast_queue, "DBOS": dbos_queue}
    seconds = sample({name: partial(in_new_process, fn) for name, fn in trials.items()}, rounds)
    report(f"{count:,} empty runs, queued and finished on PostgreSQL", seconds)
    for name, times in seconds.items():
        print(f"{name}: {count / statistics.median(times):,.0f} runs a second")


def limits(name: str, new_store: NewStore, options: argparse.Namespace) -> None:
    if "key" in options.only:
        sizes = 100, options.queued
        seconds = {f"{n:,} behind it": asyncio.run(busy_key(new_store(), n)) for n in sizes}
        report(f"Claiming a run beside a busy key, on {name}", seconds)
    if "call" in options.only:
        seconds = call_with_room(new_store(), options.steps)
        report(f"One step, by the kind of its limit, on {name}", seconds)
        plain = statistics.median(seconds.pop("plain"))
        for kind, times in seconds.items():
            print(f"{kind}: {statistics.median(times) / plain:.2f} times a plain step\n")
    if "rate" in options.only:
        print(f"On {name}, {rate_under_pressure(new_store(), options.seconds)}\n")


def main() -> None:
    parts = ["key", "call", "rate", "queue"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--queued", type=int, default=100_000, help="runs behind the busy key")
    parser.add_argument("--steps", type=int, default=500, help="calls in each timed run")
    parser.add_argument("--seconds", type=int, default=30, help="how long the rate is pressed")
    parser.add_argument("--runs", type=int, default=2000, help="runs through each queue")
    parser.add_argument("--rounds", type=int, default=3, help="trials of each queue")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Postgres() as postgres:
        os.environ["OUTLAST_WORKDIR"] = directory
        limits("SQLite", partial(tempfile.mkdtemp, dir=directory), options)
        limits("PostgreSQL", postgres.empty, options)
        if "queue" in options.only:
            runs_a_second(postgres, options.runs, options.rounds)


if __name__ == "__main__":
    main()
