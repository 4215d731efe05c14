"""Adds a run to a store: its row, its first entries, and the rows by which it is found."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from outlast.state.allowances import Need
from outlast.state.entries import Created, Entry, FirstEntry, Inherited
from outlast.state.labels import as_pairs
from outlast.store.database import Transaction
from outlast.store.entry_rows import to_row
from outlast.store.families import account
from outlast.store.images import StoredImage


class NewRun(NamedTuple):
    id: str
    created: Created
    inherited: Sequence[Inherited] = ()
    """For the child of a fork, the effects of the same child of the run that was forked."""
    image: StoredImage | None = None
    needs: Sequence[Need] = ()
    """Its task's allowances. The run joins the first one's line, so no worker claims it early."""

    def commit(self, transaction: Transaction, now: float) -> None:
        """Adds the run at checkpoint 0, unless its ID is taken."""
        created, isolation = self.created, self.created.sandbox.isolation
        about = {"task": created.name, "parent": created.parent, "isolation": isolation}
        added = transaction.execute(
            "add_run", id=self.id, now=now, priority=created.priority, **about
        )
        if self.image:
            self.image.commit(transaction)
        for (key,) in added:
            created.seq, created.time, created.checkpoint = 1, now, 0
            transaction.write_many("append", [to_row(key, created)])
            account(transaction, [(key, created)])
            index_new_run(transaction, key, created)
            if self.inherited:
                extend_new_journal(transaction, key, created.seq, self.inherited, 0, now)
            for need in self.needs[:1]:
                rank = {"priority": created.priority, "is_child": created.parent is not None}
                transaction.write("lock_places")
                transaction.write("queue_new_run", run=key, now=now, **rank, **need._asdict())


def index_new_run(transaction: Transaction, run: int, first: FirstEntry) -> None:
    """Copies a run's labels and start time from its first entry to where queries find them."""
    if first.labels:
        transaction.write("set_labels", run=run, labels=json.dumps(first.labels))
        pairs = as_pairs(first.labels)
        transaction.write_many("add_label", [{"run": run, "label": pair} for pair in pairs])
    if first.start_at:
        transaction.write("put_off_start", run=run, start_at=first.start_at)


def extend_new_journal(
    transaction: Transaction,
    run: int,
    after: int,
    entries: Sequence[Entry],
    checkpoint: int,
    now: float,
) -> None:
    """Numbers entries and appends them, in the transaction that adds their run."""
    for seq, entry in enumerate(entries, after + 1):
        entry.seq, entry.time = seq, now
    transaction.write_many("append", [to_row(run, entry) for entry in entries])
    transaction.write("set_end", run=run, seq=entries[-1].seq, checkpoint=checkpoint, now=now)
