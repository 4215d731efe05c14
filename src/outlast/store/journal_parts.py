"""Reads parts of a journal, at a cost that does not grow with the journal's length."""

from typing import Any

from outlast.state.entries import Entry, Event
from outlast.store.database import Database
from outlast.store.entry_rows import from_row
from outlast.store.rows import RunRow


class JournalParts:
    """Each method gives entries in order, and none that is newer than the run's row."""

    def __init__(self, database: Database, run: RunRow) -> None:
        self._database, self._run = database, run

    def before(self, seq: int, limit: int) -> list[Entry]:
        """The last entries before a `seq`, without events."""
        return self._read("entries_before", before=min(seq, self._run.seq + 1), limit=limit)

    def after(self, seq: int, limit: int) -> list[Entry]:
        """The first entries after a `seq`, without events."""
        return self._read("entries_after", after=seq, limit=limit)

    def of_calls_between(self, first: int, last: int) -> list[Entry]:
        """All the entries, without events, of each call that has one from `first` to `last`."""
        return self._read("entries_of_calls", first=first, last=last)

    def stops_between(self, first: int, last: int) -> list[Entry]:
        """The entries that may have cut calls short, apart from rewinds."""
        return self._read("stops_between", first=first, last=last)

    def last_events(self, call: int, name: str, after: int, limit: int) -> list[Event]:
        """The last events of one name that a call has emitted after a `seq`."""
        found = self._read("last_events", call=call, name=name, after=after, limit=limit)
        return [entry for entry in found if isinstance(entry, Event)]

    def _read(self, query: str, **parameters: Any) -> list[Entry]:
        run = self._run
        rows = self._database.read(query, run=run.key, **parameters)
        entries = (from_row(run.id, row) for row in rows)
        return sorted((e for e in entries if e.seq <= run.seq), key=lambda entry: entry.seq)
