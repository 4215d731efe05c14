"""Whether a worker should be restarted, and whether it is taking runs. Neither asks the store."""

import time

from outlast.runtime.worker.worker import Worker


def why_not_alive(worker: Worker | None) -> str | None:
    """Only what a restart would cure.

    The worker's thread may wait long on a store that is away, and a restart then would lose the
    results that it holds. So the test is that the thread lives, not that it has turned lately.
    """
    if worker is None or worker.thread.ident is None:  # It is starting.
        return None
    if (worker.thread.is_alive() and worker.pulse.thread.is_alive()) or worker.draining:
        return None
    return "The worker's thread has died, so it renews no lease. Restart the worker."


def why_not_ready(worker: Worker | None) -> str | None:
    if worker is None:
        return "The worker is starting."
    if worker.draining:
        return "The worker is draining."
    if not is_heard(worker):
        return f"No heartbeat has reached the store in the last {worker.settings.lease:g} s."
    return why_not_alive(worker)


def is_heard(worker: Worker) -> bool:
    silence: float = time.monotonic() - worker.pulse.answered_at
    return silence <= worker.settings.lease
