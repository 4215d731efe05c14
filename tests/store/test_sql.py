"""The files of named queries."""

import pytest

from outlast.store import sql
from outlast.store.postgres.literals import Literals
from outlast.store.postgres.statements import statement

dialects = pytest.mark.parametrize("dialect", ["sqlite", "postgres"])


@dialects
def test_no_comment_is_left_to_swallow_the_statement_that_follows(dialect):
    assert [name for name, query in sql.queries(dialect).items() if "--" in query.text] == []


@dialects
def test_a_query_with_rows_names_its_columns_and_has_no_other_parameter(dialect):
    with_rows = [query for query in sql.queries(dialect).values() if "rows" in query.fields()]
    assert with_rows
    assert [q for q in with_rows if q.fields() != ["rows"] or len(q.columns) < 2] == []


@dialects
def test_no_name_is_given_twice(dialect):
    paths = [*(sql.HERE / "queries").glob("*.sql"), sql.HERE / dialect / "queries.sql"]
    assert sum(path.read_text().count("-- name: ") for path in paths) == len(sql.queries(dialect))


def test_a_value_that_looks_like_a_parameter_stays_a_value():
    literals = Literals(lambda text: f"'{text}'".encode(), 0)
    text = statement("setting", {"name": "{name} %(name)s %"}, literals)
    assert text == b"SELECT value FROM settings WHERE name = '{name} %(name)s %'"
