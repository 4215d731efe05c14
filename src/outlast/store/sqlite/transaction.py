"""Runs named queries on one connection."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import apsw

from outlast.state.errors import OutlastError
from outlast.store.database import Params, Row
from outlast.store.sql import PARAMETER, VALUES, queries

MOST_ROWS = 64
"""In one statement. Each count is a statement of its own to prepare, and to keep."""
STALE_LEASE = "out of date"
"""What the trigger on `leased_journal` raises."""


class Transaction:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._queries = queries("sqlite")

    def execute(self, query: str, /, **params: Any) -> list[Row]:
        return self._connection.execute(self._queries[query], _bound(params)).fetchall()

    def write(self, query: str, /, **params: Any) -> None:
        self.execute(query, **params)

    def write_many(self, query: str, rows: Sequence[Params]) -> None:
        self._for_each(self._queries[query], rows)

    def require(self, query: str, rows: Sequence[Params], refusal: OutlastError) -> None:
        if self._for_each(self._queries[query], rows) != len(rows):
            raise refusal

    def append_entries(self, rows: Sequence[Params], refusal: OutlastError) -> None:
        try:
            self._for_each(self._queries["append_entries"], rows)
        except apsw.ConstraintError as error:
            if str(error).endswith(STALE_LEASE):
                raise refusal from None
            raise

    def read_at_commit(self, query: str, /, **params: Any) -> list[Row]:
        return self.execute(query, **params)

    def _for_each(self, text: str, rows: Sequence[Params]) -> int:
        """Gives the count of rows returned. Every statement lets go of the GIL, so few are best."""
        execute = self._connection.execute
        if not _repeated(text, 1):
            return sum([len(execute(text, _bound(row)).fetchall()) for row in rows])
        found = 0
        for start in range(0, len(rows), MOST_ROWS):
            some = rows[start : start + MOST_ROWS]
            repeated = _repeated(text, len(some))
            assert repeated
            statement, values_of = repeated
            found += len(
                execute(statement, [*chain.from_iterable(map(values_of, some))]).fetchall()
            )
        return found


@lru_cache(maxsize=1024)
def _repeated(text: str, times: int) -> tuple[str, Callable[[Params], Row]] | None:
    """The query with its `VALUES` so many times, and what takes a row's values in their order."""
    values = VALUES.search(text)
    if not values or len(names := PARAMETER.findall(values[1])) < 2:
        return None
    row = f"({PARAMETER.sub('?', values[1])})"
    statement = f"{text[: values.start()]}VALUES {','.join([row] * times)}{text[values.end() :]}"
    return statement, itemgetter(*names)


def _bound(params: Params) -> Params:
    """SQLite has no arrays, so its queries read a list with `json_each`."""
    if list not in map(type, params.values()):
        return params
    lists = {name: value for name, value in params.items() if type(value) is list}
    return {**params, **{name: json.dumps(v, default=bytes.hex) for name, v in lists.items()}}
