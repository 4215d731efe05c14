"""Turns named queries into one message, which the server begins only once it has all of it.

So a worker that freezes or is cut off while it commits holds no lock. Separate parameters would
take several messages. Instead each value is quoted, and no value is ever read as SQL.
"""

from binascii import hexlify
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from outlast.state.errors import OutlastError
from outlast.store.database import Params, Row
from outlast.store.sql import PARAMETER, VALUES, queries

Quote = Callable[[Any], bytes]

_BYTES = rb" E'\\x%b'::bytea"
_NUMBERS = {frozenset([int]): "bigint", frozenset([float]): "float8"}


def _statement(text: str, row: Params, quote: Quote) -> bytes:
    pattern, names = _pattern(text)
    return pattern % tuple([_literal(row[name], quote) for name in names])


@cache
def _pattern(text: str) -> tuple[bytes, list[str]]:
    return PARAMETER.sub("%b", text.replace("%", "%%")).encode(), PARAMETER.findall(text)


def _literal(value: Any, quote: Quote) -> bytes:
    return _BYTES % hexlify(value) if type(value) is bytes else quote(value)


def _statements(text: str, rows: Sequence[Params], quote: Quote) -> bytes:
    """A query's `VALUES` become an array a column, which the server reads several times faster."""
    if len(rows) == 1 or not (values := VALUES.search(text)):
        return b";".join([_statement(text, row, quote) for row in rows])
    (pattern, names), arrays, selected = _pattern(values[1]), {}, []
    for number, name in enumerate(names):
        column = [*map(itemgetter(name), rows)]
        if column.count(column[0]) == len(column):
            selected.append(_literal(column[0], quote))
        else:
            selected.append(b"c%d" % number)
            arrays[selected[-1]] = _array(column, quote)
    arrays = arrays or {b"copy": _array([0] * len(rows), quote)}
    return b"%bSELECT %b FROM unnest(%b) AS given (%b)%b" % (
        text[: values.start()].encode(),
        pattern % tuple(selected),
        b",".join(arrays.values()),
        b",".join(arrays),
        text[values.end() :].encode(),
    )


def _array(column: list[Any], quote: Quote) -> bytes:
    types = frozenset(map(type, column))
    if number := _NUMBERS.get(types):
        return f"'{{{','.join(map(repr, column))}}}'::{number}[]".encode()
    if types == {bytes}:
        return rb"ARRAY[E'\\x%b']::bytea[]" % rb"',E'\\x".join(map(hexlify, column))
    if types == {str}:
        return b"ARRAY[%b]" % b",".join(map({s: quote(s) for s in {*column}}.__getitem__, column))
    return b"ARRAY[%b]" % b",".join([_literal(value, quote) for value in column])


def _moves(rows: Sequence[Params]) -> list[Params]:
    """Where each run stands before these journal rows, and after."""
    moves: dict[tuple[int, str], Params] = {}
    for row in rows:
        move = moves.get(lease := (row["run"], row["token"]))
        moves[lease] = {
            **row,
            "previous": move["previous"] if move else row["seq"] - 1,
            "checkpoint": row["checkpoint"] or (move["checkpoint"] if move else 0),
        }
    return [*moves.values()]


class Message:
    """A `Transaction` that gathers its statements until an answer is needed."""

    def __init__(self, quote: Quote, send: Callable[["Message", bytes], list[Row]]) -> None:
        self._quote, self._send = quote, send
        self._queries = queries("postgres")
        self._statements: list[bytes] = []
        self.refusals: list[OutlastError] = []

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        self.write(query, **params)
        text, self._statements = b";\n".join(self._statements), []
        return self._send(self, text)

    def write(self, query: str, /, **params: Any) -> None:
        self._statements.append(_statement(self._queries[query], params, self._quote))

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        if rows:
            self._statements.append(_statements(self._queries[query], rows, self._quote))

    def require(self, query: str, rows: Sequence[Params], refusal: OutlastError) -> None:
        text = _statements(self._queries[query], rows, self._quote)
        check = b"WITH found AS (%b) SELECT refuse(%d) FROM found HAVING count(*) <> %d"
        self._statements.append(check % (text, len(self.refusals), len(rows)))
        self.refusals.append(refusal)

    def follow_on(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        if rows:
            self.require("advance", _moves(rows), refusal)
            self.write_many("append", rows)

    def script(self, text: str) -> None:
        self._statements.append(text.encode())
