"""Runs named queries on one connection."""

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import apsw

from outlast.state.errors import OutlastError
from outlast.store.database import Params, Row
from outlast.store.sql import queries

MOST_ROWS = 64
"""In one statement. Each count is a statement of its own to prepare, and to keep."""
STALE_LEASE = "out of date"
"""What the trigger on `leased_journal` raises."""


class Transaction:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        return self._connection.execute(statement(query), _bound(params)).fetchall()

    def write(self, query: str, /, **params: Any) -> None:
        self.execute(query, **params)

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        """Every statement lets go of the GIL, so this makes as few as the query allows."""
        if not (columns := queries("sqlite")[query].columns):
            for row in rows:
                self.write(query, **row)
            return
        for start in range(0, len(rows), MOST_ROWS):
            some = rows[start : start + MOST_ROWS]
            values = [*chain.from_iterable(map(itemgetter(*columns), some))]
            self._connection.execute(_statement_for_rows(query, len(some)), values).fetchall()

    def require(self, query: str, refusal: OutlastError, /, **params: Any) -> None:
        if not self.execute(query, **params):
            raise refusal

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        try:
            self.write_many("append_entries", rows)
        except apsw.ConstraintError as error:
            if str(error).endswith(STALE_LEASE):
                raise refusal from None
            raise

    def read_at_commit(self, query: str, /, **params: Any) -> list[Row]:
        return self.execute(query, **params)


@cache
def statement(name: str) -> str:
    """The query's text, with SQLite's named parameters."""
    query = queries("sqlite")[name]
    return query.text.format_map({field: f":{field}" for field in query.fields()})


@lru_cache(maxsize=1024)
def _statement_for_rows(name: str, count: int) -> str:
    """The text of a query that has `{rows}`, with a positional parameter for each value."""
    query = queries("sqlite")[name]
    row = f"({','.join('?' * len(query.columns))})"
    return query.text.format(rows=f"VALUES {','.join([row] * count)}")


def _bound(params: Params) -> Params:
    """SQLite has no arrays, so its queries read a list with `json_each`."""
    if list not in map(type, params.values()):
        return params
    lists = {name: value for name, value in params.items() if type(value) is list}
    return {**params, **{name: json.dumps(v, default=bytes.hex) for name, v in lists.items()}}
