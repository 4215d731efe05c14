"""Answers the requests in a run's inbox, for whoever holds its lease."""

from collections.abc import Iterable

from outlast.runtime.journal import Journal
from outlast.runtime.requests import controls
from outlast.runtime.requests.consequences import consequences
from outlast.runtime.requests.reports import load_older_entries
from outlast.runtime.requests.rewinding import copies_from_shared_children
from outlast.state.entries import Entry, Refused, Rewound, snapshot_of
from outlast.state.errors import UsageError
from outlast.state.report import Report
from outlast.state.request import Request


def answer_inbox(journal: Journal) -> None:
    answer_requests(journal, journal.store.inbox.requests(journal.lease.run))


def answer_requests(journal: Journal, requests: Iterable[Request], executing: bool = False) -> bool:
    """Answers in order. Returns False at a request that the execution must first stop for."""
    for request in _answerable(journal, requests):
        if request.key in journal.answered:
            continue
        if request.verb in controls.STOPPING and executing:
            return False
        journal.append(*_answer(journal, request), answers=request.key)
    if entries := consequences(journal.history):
        journal.append(*entries)
    return True


def _answerable(journal: Journal, requests: Iterable[Request]) -> list[Request]:
    """Leaves the requests of a newer release in the inbox, for a worker that knows them.

    Later requests with the same verb wait too, so that signals keep their order. The others go
    ahead, so that the run can still be woken, paused and cancelled.
    """
    answerable: list[Request] = []
    deferred: dict[int, str] = {}
    for request in requests:
        if request.verb in deferred.values() or not controls.is_known(request):
            deferred[request.key] = request.verb
        else:
            answerable.append(request)
    journal.store.inbox.defer(journal.lease.run, deferred.keys())
    return answerable


def _answer(journal: Journal, request: Request) -> list[Entry]:
    """Gives the entries that answer a request, or that refuse it if the run has moved on."""
    run, store, history = journal.lease.run, journal.store, journal.history
    report = Report(run.id, history, flags=request.arguments.pop("flags", ""), now=store.now())
    if request.verb == "resume" and not request.arguments.get("accept"):
        # Its sender checked the mark and then resumed the children, which may have moved the run.
        request.arguments.pop("seen", None)
    if request.verb == "rewind":
        load_older_entries(store, run, history, request.arguments["seq"])
    try:
        entries = controls.answer(report, request)
        for entry in entries:
            if (snapshot := snapshot_of(entry)) and not store.has_snapshot(run, snapshot.digest):
                raise UsageError("The files of that checkpoint have just been pruned.")
        if entries and isinstance(rewound := entries[-1], Rewound):
            entries = [*copies_from_shared_children(store, report, rewound), rewound]
    except UsageError as error:
        return [Refused(request=request.key, message=str(error))]
    return entries
