from concurrent.futures import ThreadPoolExecutor

import pytest

import outlast
from outlast.runtime.scheduling import scheduler
from tests.support.fixtures import world as world
from tests.support.worker import wait_until


@pytest.fixture
def drive(world, monkeypatch):
    """Executes a job in this process, and gives its result. It is replayed after every wait.

    `act` is called with the run's handle and its first pending call whenever it is waiting.
    """
    monkeypatch.setattr(scheduler, "STAY_MIN_CALLS", 10**6)
    monkeypatch.setattr(scheduler, "LINGER_S", 0.02)

    def go_on(handle, call):
        if call.question:
            handle.resolve(call.call, done=f"answer to {call.question}")
        else:
            handle.signal("go")

    def drive(job, act=go_on, id="run"):
        if id not in [run.id for run in world.client.list()]:
            world.client.start(job, id)
        handle = world.client.get(id)

        def step():
            state = handle.state()
            waits = [call for call in state.pending if call.name in ("question", "receive")]
            if state.status == "waiting" and waits:
                act(handle, waits[0])
            return executing.done()

        with ThreadPoolExecutor() as pool:
            options = {"id": id, "store": world.store, "workdir": world.workdir}
            executing = pool.submit(outlast.run, job, **options)
            try:
                wait_until(step, "the run to end")
            except BaseException:
                handle.cancel()
                raise
        return executing.result()

    return drive
