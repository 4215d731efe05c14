"""Whether a worker should be restarted, and whether it is taking runs. Neither asks the store."""

import time

from outlast.runtime.worker.worker import Worker


def why_not_alive(worker: Worker | None) -> str | None:
    """Reports only what a restart would cure.

    The worker's threads may wait long on a store that is away, and a restart then would lose the
    results that it holds. So the test is that they live, not that they have made progress lately.
    """
    if worker is None or not (failure := worker.store.background.failure).done():
        return None
    return str(failure.result())


def why_not_ready(worker: Worker | None) -> str | None:
    if worker is None:
        return "The worker is starting."
    if worker.draining:
        return "The worker is draining."
    if not is_heard(worker):
        return f"No heartbeat has reached the store in the last {worker.settings.lease:g} s."
    return why_not_alive(worker)


def is_heard(worker: Worker) -> bool:
    silence: float = time.monotonic() - worker.heartbeat.answered_at
    return silence <= worker.settings.lease
