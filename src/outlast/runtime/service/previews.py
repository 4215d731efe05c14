"""What a person is shown before a rewind or a fork, and the check that it still holds."""

from itertools import chain

from outlast._text import brief
from outlast.runtime.client.view import RunView
from outlast.runtime.encoding.identity import digest
from outlast.runtime.requests import descendants
from outlast.runtime.requests.rewinding import Rewind, preview, rewind_request
from outlast.state.errors import UsageError
from outlast.state.questions import questions
from outlast.state.report import Report
from outlast.store.store import Store

_SEPARATOR = "+"
"""In a preview's mark, between the run's own mark and a digest of what the preview lists."""


class Preview(Rewind, defer_build=True):
    """A rewind with its undo hooks, not carried out."""

    seen: str
    """For the `If-Match` of the rewind or the fork."""
    fork_warning: str | None


def preview_of(view: RunView, checkpoint: int) -> Preview:
    now, changes, seen = _look(view, checkpoint)
    return Preview(**dict(changes), seen=seen, fork_warning=fork_warning(view.store, now))


def own_mark(seen: str) -> str:
    """The part of a mark that the holder of the run's lease can check."""
    return seen.partition(_SEPARATOR)[0]


def refuse_if_stale(view: RunView, checkpoint: int, seen: str) -> None:
    """Refuses a preview's mark, or the timeline's, once an effect that it covers has begun.

    No lock is needed. The run and its descendants go on beside a fork, so an effect that begins
    just after this check might as well have begun just after the fork.
    """
    _, _, mark = _look(view, checkpoint)
    if seen not in (mark, own_mark(mark)):
        raise UsageError("That has changed since you saw it, so nothing was done. Look again.")


def fork_warning(store: Store, now: Report) -> str | None:
    """A warning if the run or a descendant can still go on, and so do what a fork does as well."""
    family = {now.id: now.history} | {one.id: one.history for one in descendants.own(store, now.id)}
    awaiting = (
        f"Run {id!r} still awaits {'an approval' if question.is_approval else 'an answer'}: "
        f"{brief(question.text, 300)}"
        for id, history in family.items()
        for question in questions(history)
    )
    unfinished = (
        f"Run {id!r} can still go on."
        for id, history in family.items()
        if history.status not in ("done", "cancelled")
    )
    if not (cause := next(chain(awaiting, unfinished), None)):
        return None
    return (
        f"{cause} Neither {now.id!r} nor its fork knows of the other's later effects, so if both "
        "go ahead, both can pay. Let only one go on, and cancel the other."
    )


def _look(view: RunView, checkpoint: int) -> tuple[Report, Rewind, str]:
    run = view.row_now()
    request, now = rewind_request(view.store, run, checkpoint, None, True), view.report(run)
    own = now.history.mark("rewind")  # Before the preview loads earlier generations.
    changes = preview(view.store, run, now, request)
    listed = [[effect.child, effect.call, effect.key] for effect in changes.effects]
    return now, changes, f"{own}{_SEPARATOR}{digest([listed, changes.commands]).hex()[:16]}"
