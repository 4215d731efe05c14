"""What runs in a process that migrates a store."""

from itertools import count

import apsw

import outlast
from tests.support.outside import reach


def open_the_store():
    with outlast.sync.connect():
        pass


def report_sqlite_statements():
    """Makes this process reach the point `statement N` before its Nth statement."""
    numbers = count(1)

    def report(event):
        if event["code"] == apsw.SQLITE_TRACE_STMT:
            reach(f"statement {next(numbers)}")
        elif "user_version" in event["sql"]:
            reach("read the format")

    def watch(connection):
        connection.pragma("cache_size", 1)  # Uncommitted pages reach the disk, as in a large store.
        connection.trace_v2(apsw.SQLITE_TRACE_STMT | apsw.SQLITE_TRACE_PROFILE, report)

    apsw.connection_hooks.append(watch)
