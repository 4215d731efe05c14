"""Lists runs, through the index that suits the filter."""

from outlast.state.labels import as_pairs
from outlast.store.database import Database
from outlast.store.rows import Filter, RunRow

EVERY_RUN = 2**62


def page_of_runs(
    database: Database, wanted: Filter, before: int, limit: int, now: float
) -> list[RunRow]:
    """Lists matching runs, newest first, from the key `before`."""
    labels = as_pairs(wanted.labels or {})
    if len(labels) > 1:
        labels.sort(key=lambda label: database.read("how_common_is_label", label=label)[0][0])
    params = wanted._asdict() | {"before": before, "limit": limit, "now": now}
    params |= {"label": labels[0] if labels else None, "labels": labels[1:] or [""]}
    rows = database.read(_query_for(wanted), **params, other_labels=len(labels[1:]))
    return [RunRow(*row) for row in rows]


def _query_for(wanted: Filter) -> str:
    if wanted.labels:
        return "page_by_label"
    if wanted.parent is not None:
        return "page_by_parent"
    if wanted.needs_attention or wanted.needs_person:
        return "page_by_attention"
    if wanted.status == "failed":
        return "page_of_failed"
    return "page_of_runs" if wanted.task is None else "page_by_task"
