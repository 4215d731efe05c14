"""Turns named queries into one message, which the server begins only once it has all of it.

So a worker that freezes or is cut off while it commits holds no lock. Separate parameters would
take several messages. Instead each value is quoted, and no value is ever read as SQL.

The server takes no message, literal or array of more than 1 GB. Bytes beyond a message's room
therefore go ahead of it, in parts, to the table `uploads`, which no other transaction ever sees.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from outlast.state.errors import OutlastError, StoreError
from outlast.store.database import Params, Row
from outlast.store.postgres.literals import Literals, Quote
from outlast.store.postgres.statements import statement, statement_for_rows

Send = Callable[[bytes, Sequence[OutlastError], Sequence[int]], list[list[Row]]]
"""Sends a message that may end in one of these refusals. Gives the rows of the statements at
these positions."""

FIRST_ROOM = 32 << 20
"""How many bytes of large values a transaction's first message holds."""
LATER_ROOM = 128 << 10
"""A transaction's later messages must arrive before the server ends it for being idle."""
PART_BYTES = 1 << 20
MAX_STATEMENT_BYTES = 64 << 20
"""Rows whose uploads come to more than this go in several statements."""
MAX_MESSAGE_BYTES = 512 << 20


class Message:
    """A `Transaction` that gathers its statements until an answer is needed."""

    def __init__(self, quote: Quote, send: Send, opening: str) -> None:
        self._quote, self._send = quote, send
        self._literals = Literals(quote, FIRST_ROOM)
        self._opening = [statement(opening, {}, self._literals)]
        """Goes before the first message's statements."""
        self._statements: list[bytes] = []
        self._refusals: list[OutlastError] = []
        self._last_reads: list[tuple[str, Params, list[Row]]] = []

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        self.write(query, **params)
        return self._flush([-1])[0]

    def write(self, query: str, /, **params: Any) -> None:
        self._statements.append(statement(query, params, self._literals))

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        if rows:
            self._add_rows(query, rows, {})

    def require(self, query: str, refusal: OutlastError, /, **params: Any) -> None:
        check = b"WITH found AS (%b) SELECT refuse(%d) FROM found HAVING count(*) = 0"
        found = statement(query, params, self._literals)
        self._statements.append(check % (found, len(self._refusals)))
        self._refusals.append(refusal)

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        if rows:
            self._add_rows("append_entries", rows, {"refusal": len(self._refusals)})
            self._refusals.append(refusal)

    def read_at_commit(self, query: str, /, **params: Any) -> list[Row]:
        rows: list[Row] = []
        self._last_reads.append((query, params, rows))
        return rows

    def script(self, text: str) -> None:
        self._statements.append(text.encode())

    def commit(self) -> None:
        reads = self._last_reads
        for query, params, _ in reads:
            self.write(query, **params)
        self._statements.append(b"COMMIT")
        for (*_, rows), found in zip(reads, self._flush(range(-1 - len(reads), -1)), strict=True):
            rows += found

    def _add_rows(self, query: str, rows: Sequence[Params], params: Params) -> None:
        """Adds one statement for all of the rows, or one for each half if they are too large."""
        uploads = self._literals.uploads
        known = len(uploads)
        text = statement_for_rows(query, rows, params, self._literals)
        if uploads and len(rows) > 1 and sum(map(len, uploads[known:])) > MAX_STATEMENT_BYTES:
            del uploads[known:]
            self._add_rows(query, rows[: len(rows) // 2], params)
            self._add_rows(query, rows[len(rows) // 2 :], params)
        else:
            self._statements.append(text)

    def _flush(self, wanted: Sequence[int]) -> list[list[Row]]:
        statements, self._statements = self._statements, []
        if uploads := self._literals.uploads:
            self._upload(uploads)
            # The rows that are wanted are counted from the end, and COMMIT must come last.
            ends = statements[-1] == b"COMMIT"
            statements.insert(len(statements) - ends, statement("drop_uploads", {}, self._literals))
            wanted = [place - 1 for place in wanted]
        self._literals.room, self._literals.uploads = LATER_ROOM, []
        return self._send_now(statements, wanted)

    def _upload(self, uploads: list[bytes]) -> None:
        self._send_now([statement("allow_uploads", {}, self._literals)], ())
        for parts in _batches_of_parts(uploads):
            literals = Literals(self._quote, MAX_MESSAGE_BYTES)
            self._send_now([statement_for_rows("add_upload", parts, {}, literals)], ())

    def _send_now(self, statements: list[bytes], wanted: Sequence[int]) -> list[list[Row]]:
        text, self._opening = b";\n".join(self._opening + statements), []
        if len(text) > MAX_MESSAGE_BYTES:  # The server would hang up, as in an outage.
            raise StoreError(
                f"A write of {len(text) >> 20:,} MiB of text and small values is more than "
                "PostgreSQL takes at once. Put large texts in the workspace."
            )
        return self._send(text, self._refusals, wanted)


def _batches_of_parts(uploads: list[bytes]) -> Iterator[list[Params]]:
    """Cuts values into rows of `uploads`, with about `PART_BYTES` in each batch."""
    batch: list[Params] = []
    size = 0
    for number, value in enumerate(uploads):
        for start in range(0, len(value), PART_BYTES):
            data = value[start : start + PART_BYTES]
            batch.append({"number": number, "start": start, "data": data})
            if (size := size + len(data)) >= PART_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
