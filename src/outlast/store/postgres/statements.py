"""Makes a statement of a named query and its values."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter

from psycopg.sql import SQL, Placeholder

from outlast.store.database import Params
from outlast.store.postgres.literals import Literals
from outlast.store.sql import queries


def statement(query: str, params: Params, literals: Literals) -> bytes:
    return _fill(query, {name: literals.of(params[name]) for name in _fields(query)})


def statement_for_rows(
    query: str, rows: Sequence[Params], params: Params, literals: Literals
) -> bytes:
    """One statement for all of the rows if the query names its columns, or else one for each."""
    if not (names := queries("postgres")[query].columns):
        return b";".join([statement(query, row, literals) for row in rows])
    columns = dict(zip(names, zip(*map(itemgetter(*names), rows), strict=True), strict=True))
    if "rows" in _fields(query):
        return _fill(query, {"rows": _select(columns, len(rows), literals)})
    return statement(query, {**params, **columns}, literals)


def _select(columns: Params, count: int, literals: Literals) -> bytes:
    """Selects rows from one array a column, which the server reads much faster than `VALUES`."""
    selected, arrays = [], {}
    for number, column in enumerate(columns.values()):
        if column.count(column[0]) == count:
            selected.append(literals.of(column[0]))
        else:
            selected.append(b"c%d" % number)
            arrays[selected[-1]] = literals.typed_array(column)
    select = b"SELECT " + b",".join(selected)
    if count == 1:
        return select
    arrays = arrays or {b"copy": literals.typed_array([0] * count)}
    return b"%b FROM unnest(%b) AS given (%b)" % (
        select,
        b",".join(arrays.values()),
        b",".join(arrays),
    )


def _fill(query: str, quoted: dict[str, bytes]) -> bytes:
    return _template(query) % {name.encode(): text for name, text in quoted.items()}


@cache
def _fields(query: str) -> list[str]:
    return queries("postgres")[query].fields()


@cache
def _template(query: str) -> bytes:
    """The query with a `%(name)s` for each field.

    It is composed once and then filled, since composing it for each commit takes twice as long.
    """
    text = SQL(queries("postgres")[query].text.replace("%", "%%"))
    return text.format(**{name: Placeholder(name) for name in _fields(query)}).as_bytes()
