"""Turns named queries into one message, which the server begins only once it has all of it.

So a worker that freezes or is cut off while it commits holds no lock. Separate parameters would
take several messages. Instead psycopg quotes each value, and no value is ever read as SQL.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from outlast.state.errors import OutlastError
from outlast.store.database import Params, Row
from outlast.store.sql import queries

Quote = Callable[[Any], bytes]

_PARAMETER = re.compile(r":([a-z_]+)")
_ROW = re.compile(r"(?<=VALUES)\s*\([^()]*\)")


class _Template(NamedTuple):
    """A query, cut around the part that is repeated for each row."""

    head: bytes
    row: bytes
    names: list[str]
    between: bytes
    tail: bytes

    def fill(self, rows: Sequence[Params], quote: Quote) -> bytes:
        filled = [self.row % tuple(map(quote, map(row.__getitem__, self.names))) for row in rows]
        return self.head + self.between.join(filled) + self.tail


@cache
def _template(query: str, many: bool) -> _Template:
    text = queries("postgres")[query]
    head, row, between, tail = "", text, ";", ""
    if many and (values := _ROW.search(text)):
        head, row, between, tail = text[: values.start()], values[0], ",", text[values.end() :]
    pattern = _PARAMETER.sub("%b", row.replace("%", "%%")).encode()
    return _Template(
        head.encode(), pattern, _PARAMETER.findall(row), between.encode(), tail.encode()
    )


class Message:
    """A `Transaction` that gathers its statements until an answer is needed."""

    def __init__(self, quote: Quote, send: Callable[["Message", bytes], list[Row]]) -> None:
        self._quote, self._send = quote, send
        self._statements: list[bytes] = []
        self.refusals: list[OutlastError] = []

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        self.write(query, **params)
        text, self._statements = b";\n".join(self._statements), []
        return self._send(self, text)

    def write(self, query: str, /, **params: Any) -> None:
        self._statements.append(_template(query, False).fill([params], self._quote))

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        if rows:
            self._statements.append(_template(query, True).fill(rows, self._quote))

    def require(self, query: str, rows: Sequence[Params], refusal: OutlastError) -> None:
        text = _template(query, True).fill(rows, self._quote)
        check = b"WITH found AS (%b) SELECT refuse(%d) FROM found HAVING count(*) <> %d"
        self._statements.append(check % (text, len(self.refusals), len(rows)))
        self.refusals.append(refusal)

    def script(self, text: str) -> None:
        self._statements.append(text.encode())
