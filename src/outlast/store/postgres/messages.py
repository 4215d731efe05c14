"""Turns named queries into one message, which the server begins only once it has all of it.

So a worker that freezes or is cut off while it commits holds no lock. Separate parameters would
take several messages. Instead each value is quoted, and no value is ever read as SQL.
"""

from binascii import hexlify
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from types import NoneType
from typing import Any

from outlast.state.errors import OutlastError
from outlast.store.database import Params, Row
from outlast.store.sql import PARAMETER, VALUES, queries

Quote = Callable[[Any], bytes]

Send = Callable[[bytes, Sequence[OutlastError], Sequence[int]], list[list[Row]]]
"""Sends a message that may end in one of these refusals. Gives the rows of the statements at
these positions."""

COLUMNS = "/* columns */"
"""In a query that has this, each parameter is an array with the values of all rows."""

_NUMBERS = frozenset([int, float, NoneType])


class Message:
    """A `Transaction` that gathers its statements until an answer is needed."""

    def __init__(self, quote: Quote, send: Send) -> None:
        self._quote, self._send = quote, send
        self._queries = queries("postgres")
        self._statements: list[bytes] = []
        self._refusals: list[OutlastError] = []
        self._last_reads: list[tuple[bytes, list[Row]]] = []

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        self.write(query, **params)
        return self._flush([-1])[0]

    def write(self, query: str, /, **params: Any) -> None:
        self._statements.append(_statement(self._queries[query], params, self._quote))

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        if rows:
            self._statements.append(_statements(self._queries[query], rows, self._quote))

    def require(self, query: str, rows: Sequence[Params], refusal: OutlastError) -> None:
        text = _statements(self._queries[query], rows, self._quote)
        check = b"WITH found AS (%b) SELECT refuse(%d) FROM found HAVING count(*) <> %d"
        self._statements.append(check % (text, len(self._refusals), len(rows)))
        self._refusals.append(refusal)

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        if rows:
            self.write("append_entries", refusal=len(self._refusals), **_columns(rows))
            self._refusals.append(refusal)

    def read_at_commit(self, query: str, /, **params: Any) -> list[Row]:
        rows: list[Row] = []
        self._last_reads.append((_statement(self._queries[query], params, self._quote), rows))
        return rows

    def script(self, text: str) -> None:
        self._statements.append(text.encode())

    def commit(self) -> None:
        reads = self._last_reads
        self._statements += [*(text for text, _ in reads), b"COMMIT"]
        for (_, rows), found in zip(reads, self._flush(range(-1 - len(reads), -1)), strict=True):
            rows += found

    def _flush(self, wanted: Sequence[int]) -> list[list[Row]]:
        text, self._statements = b";\n".join(self._statements), []
        return self._send(text, self._refusals, wanted)


def _statement(text: str, row: Params, quote: Quote) -> bytes:
    pattern, names = _pattern(text)
    return pattern % tuple([_literal(row[name], quote) for name in names])


@cache
def _pattern(text: str) -> tuple[bytes, list[str]]:
    return PARAMETER.sub("%b", text.replace("%", "%%")).encode(), PARAMETER.findall(text)


def _columns(rows: Sequence[Params]) -> Params:
    names = [*rows[0]]
    return dict(zip(names, zip(*map(itemgetter(*names), rows), strict=True), strict=True))


def _statements(text: str, rows: Sequence[Params], quote: Quote) -> bytes:
    """A query's `VALUES` become an array a column, which the server reads several times faster."""
    if COLUMNS in text:
        return _statement(text, _columns(rows), quote)
    if len(rows) == 1 or not (values := VALUES.search(text)):
        return b";".join([_statement(text, row, quote) for row in rows])
    (pattern, names), arrays, selected = _pattern(values[1]), {}, []
    for number, name in enumerate(names):
        column = [*map(itemgetter(name), rows)]
        if column.count(column[0]) == len(column):
            selected.append(_literal(column[0], quote))
        else:
            selected.append(b"c%d" % number)
            arrays[selected[-1]] = _typed_array(column, quote)
    arrays = arrays or {b"copy": _typed_array([0] * len(rows), quote)}
    return b"%bSELECT %b FROM unnest(%b) AS given (%b)%b" % (
        text[: values.start()].encode(),
        pattern % tuple(selected),
        b",".join(arrays.values()),
        b",".join(arrays),
        text[values.end() :].encode(),
    )


def _literal(value: Any, quote: Quote) -> bytes:
    kind = type(value)
    if kind is tuple or kind is list:
        return _array(value, quote)
    return rb" E'\\x%b'::bytea" % hexlify(value) if kind is bytes else quote(value)


def _typed_array(column: Sequence[Any], quote: Quote) -> bytes:
    array, types = _array(column, quote), set(map(type, column))
    if types <= _NUMBERS:
        return array + (b"::float8[]" if float in types else b"::bigint[]")
    return array


def _array(column: Sequence[Any], quote: Quote) -> bytes:
    """The usual columns take no Python call for each value.

    An array of numbers or of NULLs is left for the query to give it a type.
    """
    types = set(map(type, column))
    if types <= _NUMBERS:
        return f"'{{{','.join(map(repr, column))}}}'".replace("None", "NULL").encode()
    if types == {bytes}:
        return rb"ARRAY[E'\\x%b']::bytea[]" % rb"',E'\\x".join(map(hexlify, column))
    if types == {str}:
        return b"ARRAY[%b]" % b",".join(map({s: quote(s) for s in {*column}}.__getitem__, column))
    return b"ARRAY[%b]" % b",".join([_literal(value, quote) for value in column])
