"""Turns named queries into one message, which the server begins only once it has all of it.

So a worker that freezes or is cut off while it commits holds no lock. Separate parameters would
take several messages. Instead each value is quoted, and no value is ever read as SQL.

The server takes no message, literal or array of more than 1 GB. Bytes beyond a message's room
therefore go ahead of it, in parts, to the table `uploads`, which no other transaction ever sees.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from outlast.state.errors import OutlastError, StoreError
from outlast.store.database import Params, Row
from outlast.store.postgres.literals import Literals, Quote
from outlast.store.sql import PARAMETER, VALUES, queries

Send = Callable[[bytes, Sequence[OutlastError], Sequence[int]], list[list[Row]]]
"""Sends a message that may end in one of these refusals. Gives the rows of the statements at
these positions."""

COLUMNS = "/* columns */"
"""In a query that has this, each parameter is an array with the values of all rows."""

FIRST_ROOM = 32 << 20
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
        self._queries = queries("postgres")
        self._literals = Literals(quote, FIRST_ROOM)
        self._opening = [_statement(self._queries[opening], {}, self._literals)]
        """Goes before the first message's statements."""
        self._statements: list[bytes] = []
        self._refusals: list[OutlastError] = []
        self._last_reads: list[tuple[str, Params, list[Row]]] = []

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        self.write(query, **params)
        return self._flush([-1])[0]

    def write(self, query: str, /, **params: Any) -> None:
        self._statements.append(_statement(self._queries[query], params, self._literals))

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        if rows:
            self._add(self._queries[query], rows, _statements)

    def require(self, query: str, rows: Sequence[Params], refusal: OutlastError) -> None:
        text = _statements(self._queries[query], rows, self._literals)
        check = b"WITH found AS (%b) SELECT refuse(%d) FROM found HAVING count(*) <> %d"
        self._statements.append(check % (text, len(self._refusals), len(rows)))
        self._refusals.append(refusal)

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        if rows:
            self._add(self._queries["append_entries"], rows, self._appending)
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

    def _appending(self, text: str, rows: Sequence[Params], literals: Literals) -> bytes:
        return _statement(text, {"refusal": len(self._refusals), **_columns(rows)}, literals)

    def _add(
        self,
        text: str,
        rows: Sequence[Params],
        build: Callable[[str, Sequence[Params], Literals], bytes],
    ) -> None:
        """Adds one statement for all of the rows, or one for each half if they are too large."""
        uploads = self._literals.uploads
        known = len(uploads)
        statement = build(text, rows, self._literals)
        if uploads and len(rows) > 1 and sum(map(len, uploads[known:])) > MAX_STATEMENT_BYTES:
            del uploads[known:]
            self._add(text, rows[: len(rows) // 2], build)
            self._add(text, rows[len(rows) // 2 :], build)
        else:
            self._statements.append(statement)

    def _flush(self, wanted: Sequence[int]) -> list[list[Row]]:
        statements, self._statements = self._statements, []
        if uploads := self._literals.uploads:
            self._upload(uploads)
            # The rows that are wanted are counted from the end, and COMMIT must come last.
            ends = statements[-1] == b"COMMIT"
            statements.insert(len(statements) - ends, self._queries["drop_uploads"].encode())
            wanted = [place - 1 for place in wanted]
        self._literals.room, self._literals.uploads = LATER_ROOM, []
        return self._send_now(statements, wanted)

    def _upload(self, uploads: list[bytes]) -> None:
        self._send_now([self._queries["allow_uploads"].encode()], ())
        for parts in _batches_of_parts(uploads):
            literals = Literals(self._quote, MAX_MESSAGE_BYTES)
            self._send_now([_statements(self._queries["add_upload"], parts, literals)], ())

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


def _statement(text: str, row: Params, literals: Literals) -> bytes:
    pattern, names = _pattern(text)
    return pattern % tuple([literals.of(row[name]) for name in names])


@cache
def _pattern(text: str) -> tuple[bytes, list[str]]:
    return PARAMETER.sub("%b", text.replace("%", "%%")).encode(), PARAMETER.findall(text)


def _columns(rows: Sequence[Params]) -> Params:
    names = [*rows[0]]
    return dict(zip(names, zip(*map(itemgetter(*names), rows), strict=True), strict=True))


def _statements(text: str, rows: Sequence[Params], literals: Literals) -> bytes:
    """A query's `VALUES` become an array a column, which the server reads several times faster."""
    if COLUMNS in text:
        return _statement(text, _columns(rows), literals)
    if len(rows) == 1 or not (values := VALUES.search(text)):
        return b";".join([_statement(text, row, literals) for row in rows])
    (pattern, names), arrays, selected = _pattern(values[1]), {}, []
    for number, name in enumerate(names):
        column = [*map(itemgetter(name), rows)]
        if column.count(column[0]) == len(column):
            selected.append(literals.of(column[0]))
        else:
            selected.append(b"c%d" % number)
            arrays[selected[-1]] = literals.typed_array(column)
    arrays = arrays or {b"copy": literals.typed_array([0] * len(rows))}
    return b"%bSELECT %b FROM unnest(%b) AS given (%b)%b" % (
        text[: values.start()].encode(),
        pattern % tuple(selected),
        b",".join(arrays.values()),
        b",".join(arrays),
        text[values.end() :].encode(),
    )
