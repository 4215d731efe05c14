"""How each limit stands, and what waits for it."""

from typing import Any

from outlast.state.report import moment
from outlast.state.task_state import LimitState, Waiter
from outlast.store.store import Store


def limit_states(store: Store, most_waiters: int) -> list[LimitState]:
    declared, starts = store.declarations.of("limit"), store.places.recent_starts()
    numbers: dict[str, dict[str, Any]] = {}
    counts: dict[str, tuple[int, int]] = {}
    for name, concurrency, rate, per, holding, waiting in store.places.use():
        numbers[name] = {"concurrency": concurrency, "rate": rate, "per": per}
        counts[name] = holding, waiting
    return [
        LimitState(
            name=name,
            concurrency=data.get("concurrency"),
            rate=data.get("rate"),
            per=data["per"],
            key=data.get("key", []),
            declared=name in declared,
            holding=counts.get(name, (0, 0))[0],
            starts=starts.get(name, 0),
            waiting=counts.get(name, (0, 0))[1],
            waiters=_waiters(store, name, most_waiters) if name in counts else [],
        )
        for name, data in sorted((numbers | declared).items())
    ]


def _waiters(store: Store, name: str, most: int) -> list[Waiter]:
    return [
        Waiter(
            run=run,
            task=task,
            key=key or None,
            is_call=bool(is_call),
            priority=priority,
            since=moment(since),
        )
        for run, task, key, is_call, priority, since in store.places.waiters(name, most)
    ]
