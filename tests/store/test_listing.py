"""Each filter has its index, and no other query is led astray by one."""

from contextlib import closing

import apsw

from outlast.store.sql import queries
from outlast.store.sqlite.transaction import statement


def test_only_the_listing_of_a_task_walks_its_runs(store, store_location):
    with closing(apsw.Connection(str(store_location / "store.db"))) as database:

        def plan(name):
            unknown = dict.fromkeys(queries("sqlite")[name].fields())
            return str([*database.execute(f"EXPLAIN QUERY PLAN {statement(name)}", unknown)])

        plans = {
            name: plan(name)
            for name, (text, _) in queries("sqlite").items()
            if text.startswith("SELECT") and " runs" in text and ";" not in text
        }
    assert [name for name in plans if "runs_by_task" in plans[name]] == ["page_by_task"]
    assert "runs_by_attention" in plans["page_by_attention"]
    assert "runs_by_parent" in plans["page_by_parent"]
    assert "SEARCH rarest USING PRIMARY KEY (label=?" in plans["page_by_label"]
