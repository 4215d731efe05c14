"""These tests stop a run in this process. Those that kill real workers are in tests/crashes."""

import asyncio
import threading
import time
from contextlib import ExitStack, suppress

import pytest

import outlast
from outlast.runtime.declaring import task as task_module
from outlast.runtime.declaring.task import defined_tasks
from outlast.runtime.scheduling import scheduler
from outlast.store.store import Store


class Here:
    """Runs one run, again and again, in this process."""

    def __init__(self, store):
        self.store = store
        self._crashed = set()

    def run(self, job, id="r", **options):
        return outlast.run(job, id=id, store=self.store, **options)

    def run_on(self, run_loop, job):
        """Run in the application's own event loop: `run_loop` is `asyncio.run` or the like."""

        async def main():
            async with outlast.connect(self.store) as client:
                return await client.run(job, id="r")

        return run_loop(main())

    def crash_once(self, label="crash"):
        """Running out of memory is a crash: nothing more is recorded."""
        if label not in self._crashed:
            self._crashed.add(label)
            raise MemoryError

    def run_to_crash(self, job, id="r", **options):
        with pytest.raises(MemoryError):
            self.run(job, id, **options)

    def run_to_park(self, job, id="r", **options):
        with pytest.raises(outlast.RunParked):
            self.run(job, id, **options)
        return self.state(id)

    def do(self, verb, *args, id="r", **kwargs):
        with outlast.sync.connect(self.store) as client:
            result = getattr(client.get(id), verb)(*args, **kwargs)
            return list(result) if verb == "log" else result

    def state(self, id="r"):
        return self.do("state", id=id)

    def events(self, name, id="r"):
        return [line.value for line in self.do("log", id=id) if line.name == name]


@pytest.fixture
def here(store_location):
    return Here(store_location)


@pytest.fixture
def impatient(monkeypatch):
    """Replay gives up on records that are not asked for sooner than it does for users."""
    monkeypatch.setattr(scheduler, "PATIENCE_S", 0.15)
    monkeypatch.setattr(scheduler, "STANDSTILL_S", 0.3)


class Fleet(ExitStack):
    """Workers on threads of this process, and a store whose clock the test moves."""

    def __init__(self, store):
        super().__init__()
        self.store, self.ahead = store, 0
        self.client = self.enter_context(outlast.sync.connect(store))

    def now(self):
        return time.time() + self.ahead

    def advance(self, seconds):
        self.ahead += seconds

    def queue(self, job, id="r", **options):
        return self.client.start(job, id=id, **options)

    def start(self, job, id="r", **options):
        self.work()
        return self.queue(job, id, **options)

    def work(self, *tasks, lease=10**9, **options):
        stop = threading.Event()

        async def main():
            async with outlast.connect(self.store, lease=lease, grace=0) as client:
                working = asyncio.create_task(client.work(*tasks, **options))
                while not (stop.is_set() or working.done()):
                    await asyncio.sleep(0.01)
                working.cancel()
                with suppress(asyncio.CancelledError):
                    await working

        thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
        thread.start()
        self.callback(thread.join, 10)
        self.callback(stop.set)

    def until(self, run, wanted):
        give_up_at = time.monotonic() + 60
        while True:
            state = run.state()
            if wanted(state) if callable(wanted) else state.status == wanted:
                return state
            assert time.monotonic() < give_up_at, state
            time.sleep(0.01)

    def working_copies(self):
        return list(self.store.glob("work/*/*/workspace"))


@pytest.fixture
def fleet(store_location, monkeypatch, request):
    # `work()` takes every defined task, and would refuse the names that test modules share.
    own = [task for task in defined_tasks() if task.__module__ == request.module.__name__]
    monkeypatch.setattr(task_module, "_defined", {task.name: [task] for task in own})
    with Fleet(store_location) as fleet:
        monkeypatch.setattr(Store, "now", lambda _: fleet.now())
        yield fleet
