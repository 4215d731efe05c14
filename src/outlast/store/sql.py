"""Reads the SQL that ships beside this module.

A file of queries gives each a name, and fills it in as `str.format` does:

    -- name: add_label       Begins a query. Any other line that starts with `--` is a comment.
    {run}                    A parameter.
    {@in_runs}               The text of the query so named, which may be the dialect's own.
    -- columns: label run    The query takes many rows in one statement, each with these values.
    {rows}                   Those rows, in a place where SQL allows `VALUES`.

Each dialect decides what takes the place of a parameter and of `{rows}`. Nothing parses the SQL.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Literal, NamedTuple

HERE = Path(__file__).parent

Dialect = Literal["sqlite", "postgres"]


class Query(NamedTuple):
    text: str
    columns: tuple[str, ...] = ()
    """The names of a row's values, if the query takes many rows in one statement."""

    def fields(self) -> list[str]:
        """The names that the text has in braces, each once."""
        return [*dict.fromkeys(name for _, name, _, _ in Formatter().parse(self.text) if name)]


@cache
def queries(dialect: Dialect) -> dict[str, Query]:
    """Loads the shared queries in `queries/`, and the dialect's own."""
    paths = *sorted((HERE / "queries").glob("*.sql")), HERE / dialect / "queries.sql"
    found = {name: query for path in paths for name, query in _queries_in(path)}

    def expanded(query: Query) -> Query:
        texts = {
            field: expanded(found[field[1:]]).text if field.startswith("@") else f"{{{field}}}"
            for field in query.fields()
        }
        return query._replace(text=query.text.format_map(texts))

    return {name: expanded(query) for name, query in found.items()}


def _queries_in(path: Path) -> Iterator[tuple[str, Query]]:
    for section in path.read_text("utf-8").split("-- name: ")[1:]:
        name, *lines = section.splitlines()
        text = "\n".join(line for line in lines if not line.startswith("--"))
        headers = (line.split()[2:] for line in lines if line.startswith("-- columns: "))
        yield name, Query(text.strip(), tuple(next(headers, ())))


@cache
def migrations(dialect: Dialect) -> list[str]:
    """A store's format version is how many of these scripts it has had."""
    scripts = sorted((HERE / dialect / "migrations").glob("*.sql"))
    return [path.read_text("utf-8") for path in scripts]
