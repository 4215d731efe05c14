"""Marks that change whenever the subject of a person's decision does.

A person may look at an effect in doubt for minutes, while someone else has it sent again. So a
request can carry the mark that its subject had when they saw it.
"""

from outlast.state.entries import (
    CallEntry,
    Entry,
    Intent,
    Resolved,
    Rewound,
    Signal,
    WaitBegan,
    WaitFor,
    call_id,
)


class Marks:
    """Follows a growing list of entries from its present end, but reads them only when asked."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries, self._position = entries, len(entries)
        self._changed_at: dict[str, int] = {}
        self._rewound_at = 0
        self._signal_of_call: dict[int, str] = {}

    def changed_at(self, subject: str) -> int:
        """The `seq` of the latest change to a call's ID, to `signal NAME` or to `rewind`."""
        unread, self._position = self._entries[self._position :], len(self._entries)
        for entry in unread:
            self._note(entry)
        return max(self._changed_at.get(subject, 0), self._rewound_at)

    def _note(self, entry: Entry) -> None:
        if isinstance(entry, (Intent, Resolved)):
            self._changed_at[call_id(entry.call)] = entry.seq
        match entry:
            case Intent():
                self._changed_at["rewind"] = entry.seq
            case Rewound():  # Another call may since have sent a call's effect.
                self._rewound_at = entry.seq
            case Signal():
                self._changed_at[f"signal {entry.name}"] = entry.seq
            case WaitBegan(wait=WaitFor(signal=str(name))):
                self._signal_of_call[entry.call] = name
            case CallEntry() if entry.call in self._signal_of_call:
                # That wait is over, so the signal would go to the next.
                self._changed_at[f"signal {self._signal_of_call[entry.call]}"] = entry.seq
