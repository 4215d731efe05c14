"""Give TinyDB a SQLite storage and an HTTP server, and fill a database through that server.

The running service keeps its database open in WAL mode, in the workspace, so a recovery has to
bring back both the process and what it had committed.
"""

from benchmarks.horizon.task import (
    PYTEST,
    PYTHON,
    Received,
    Task,
    change,
    comment,
    edit,
    install,
    look,
    make_environment,
    python,
    read,
    read_service,
    start_service,
    stop_service,
    write,
)

GOAL = """\
Give TinyDB a SQLite storage and a small HTTP server, using only the standard library. Comment on \
your progress as you go.

1. `tinydb.SQLiteStorage` is used as `TinyDB(path, storage=SQLiteStorage)`. The file is a SQLite \
database in WAL mode. Documents, their ids and empty tables all survive reopening. A write that \
fails, as when a value is not JSON, raises and changes nothing.
2. `tinydb.migrate.migrate(source, target)` copies a JSON database to a new SQLite one, keeping \
the ids, and returns the number of documents. It raises `FileExistsError` if `target` exists.
3. `tinydb.filters.parse_filter(text)` makes a query from text such as `year>=1900` or \
`author.name=Shelley`. The operators are `=`, `!=`, `<`, `<=`, `>` and `>=`. A dot leads into a \
nested document. The value is JSON if it parses as that, and otherwise a string. A document \
whose field is missing, or cannot be compared, does not match. Other text raises `ValueError`.
4. `python -m tinydb.server PATH --port PORT` serves that SQLite database on 127.0.0.1. Port 0 \
means any free one. Its first line of output, flushed at once, is `Listening on port N`. Bodies \
are JSON, and an acknowledged change survives a kill of the server.
   - `POST /TABLE` inserts an object, and answers 201 with `{"id": ID}`.
   - `GET /TABLE` answers 200 with an object from ids to documents.
   - `GET /TABLE/ID` answers 200 with the document.
   - `PATCH /TABLE/ID` merges an object into it, and answers 200 with the whole document.
   - `DELETE /TABLE/ID` removes it, and answers 200.
   - An unknown id gets 404, and a body that is not a JSON object 400, both as `{"error": TEXT}`.
5. Run the server as a service on `data/library.db`. Through it, leave exactly these in the table \
`books`: `{"title": "Frankenstein", "year": 1818}`, `{"title": "Middlemarch", "year": 1871}` and \
`{"title": "Ulysses", "year": 1922}`.
6. `GET /TABLE?where=FILTER` lists only what matches. `where` may be repeated, and then all must \
match. A bad filter gets 400.
7. Install pytest. Write at least eight passing tests, in `tests/test_sqlite.py` and \
`tests/test_server.py` together. Describe `SQLiteStorage` and `tinydb.server` in README.rst.
8. End with a comment that holds the words "Ready for review"."""

STORAGE = '''\
"""
Contains a storage that keeps one SQLite row for each document.
"""

import json
import sqlite3

from .storages import Storage, touch

SCHEMA = """
CREATE TABLE IF NOT EXISTS tables (name TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS documents (
    table_name TEXT NOT NULL,
    doc_id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (table_name, doc_id)
);
"""

UPSERT = """
INSERT INTO documents VALUES (?, ?, ?)
ON CONFLICT (table_name, doc_id) DO UPDATE SET body = excluded.body
"""


class SQLiteStorage(Storage):
    """
    Store the data in a SQLite database. Each write is one transaction.
    """

    def __init__(self, path, create_dirs=False):
        touch(path, create_dirs=create_dirs)
        # Like the other storages, this leaves locking between threads to the caller
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(SCHEMA)

    def close(self):
        self._db.close()

    def read(self):
        data = {name: {} for name, in self._db.execute('SELECT name FROM tables')}
        for (name, doc_id), body in self._rows().items():
            data[name][doc_id] = json.loads(body)
        return data or None

    def write(self, data):
        wanted = {
            (name, doc_id): json.dumps(document)
            for name, table in data.items()
            for doc_id, document in table.items()
        }
        with self._db:
            self._db.execute('DELETE FROM tables')
            self._db.executemany('INSERT INTO tables VALUES (?)', [(name,) for name in data])
            self._store(wanted)

    def _rows(self):
        rows = self._db.execute('SELECT * FROM documents ORDER BY rowid')
        return {(name, doc_id): body for name, doc_id, body in rows}

    def _store(self, wanted):
        self._db.execute('DELETE FROM documents')
        self._db.executemany(UPSERT, [(*key, body) for key, body in wanted.items()])
'''

STORE_EVERYTHING = """\
        self._db.execute('DELETE FROM documents')
        self._db.executemany(UPSERT, [(*key, body) for key, body in wanted.items()])
"""

STORE_CHANGES = """\
        stored = self._rows()
        self._db.executemany(
            'DELETE FROM documents WHERE table_name = ? AND doc_id = ?',
            [key for key in stored if key not in wanted],
        )
        self._db.executemany(
            UPSERT,
            [(*key, body) for key, body in wanted.items() if stored.get(key) != body],
        )
"""

MIGRATE = '''\
"""
Copies a JSON database to a SQLite one.
"""

import os
from contextlib import closing

from .sqlite import SQLiteStorage
from .storages import JSONStorage


def migrate(source, target):
    """
    Copy every table of ``source`` to the new file ``target``.

    :returns: the number of documents copied
    """
    if os.path.exists(target):
        raise FileExistsError(f'{target} exists already')
    with closing(JSONStorage(source, access_mode='r')) as old:
        data = old.read() or {}
    with closing(SQLiteStorage(target)) as new:
        new.write(data)
    return sum(len(table) for table in data.values())
'''

FILTERS = '''\
"""
Makes queries from text such as ``year>=1900``.
"""

import json
import operator
import re

from .queries import Query

OPERATORS = {
    '!=': operator.ne,
    '<=': operator.le,
    '>=': operator.ge,
    '=': operator.eq,
    '<': operator.lt,
    '>': operator.gt,
}
FILTER = re.compile(r'(\\w+(?:\\.\\w+)*)(%s)(.*)' % '|'.join(OPERATORS))


def parse_filter(text):
    """
    Make a query from a field, an operator and a value.
    """
    match = FILTER.fullmatch(text)
    if not match:
        raise ValueError(f'{text!r} is not a filter such as year>=1900')
    path, symbol, value = match.groups()
    field = Query()
    for key in path.split('.'):
        field = field[key]
    return field.test(_compare, symbol, value)


def _compare(found, symbol, text):
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    return OPERATORS[symbol](found, value)
'''

COMPARE_SAFELY = """\
    try:
        return OPERATORS[symbol](found, value)
    except TypeError:
        return False
"""

SERVER = '''\
"""
Serves a SQLite database over HTTP: ``python -m tinydb.server PATH``.
"""

import argparse
import json
import os
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.parse import unquote, urlsplit

from . import SQLiteStorage, TinyDB


class Refusal(Exception):
    """
    Ends a request. Its arguments are an HTTP status and a message.
    """


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def respond(self):
        try:
            status, answer = self.route()
        except Refusal as refusal:
            status, answer = refusal.args[0], {'error': refusal.args[1]}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header('Content-Type', 'application/json')
        self.send_header('Content-Length', str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def route(self):
        self.body = self.rfile.read(int(self.headers.get('Content-Length', 0)))
        name, _, doc_id = urlsplit(self.path).path.strip('/').partition('/')
        table = self.server.db.table(unquote(name))
        if not doc_id:
            return self.on_table(table)
        if not doc_id.isdecimal() or not table.contains(doc_id=int(doc_id)):
            raise Refusal(404, f'{name} has no document {doc_id}')
        return self.on_document(table, int(doc_id))

    def on_table(self, table):
        if self.command == 'POST':
            return 201, {'id': table.insert(self.fields())}
        if self.command == 'GET':
            return 200, {document.doc_id: document for document in table.all()}
        raise Refusal(405, f'{self.command} needs the id of a document')

    def on_document(self, table, doc_id):
        if self.command == 'POST':
            raise Refusal(405, 'POST to the table, or PATCH the document')
        if self.command == 'DELETE':
            table.remove(doc_ids=[doc_id])
            return 200, {'deleted': doc_id}
        if self.command == 'PATCH':
            table.update(self.fields(), doc_ids=[doc_id])
        return 200, table.get(doc_id=doc_id)

    def fields(self):
        try:
            fields = json.loads(self.body)
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise Refusal(400, 'The body must be a JSON object')
        return fields


class Server(TCPServer):
    """
    Answers one request at a time, since TinyDB is not safe between threads.
    """

    allow_reuse_address = True

    def __init__(self, db, port):
        super().__init__(('127.0.0.1', port), Handler)
        self.db = db
        self.port = self.server_address[1]


def main():
    parser = argparse.ArgumentParser(description='Serve a TinyDB database over HTTP.')
    parser.add_argument('path', type=os.path.abspath)
    parser.add_argument('--port', type=int, default=8000)
    options = parser.parse_args()
    with TinyDB(options.path, storage=SQLiteStorage, create_dirs=True) as db:
        with Server(db, options.port) as server:
            print(f'Listening on port {server.port}', flush=True)
            server.serve_forever()


if __name__ == '__main__':
    main()
'''

SELECT = """\
    def select(self, table):
        query = Query().noop()
        for text in parse_qs(urlsplit(self.path).query).get('where', []):
            try:
                query &= parse_filter(text)
            except ValueError as error:
                raise Refusal(400, str(error)) from None
        return table.search(query)

    def fields(self):
"""

CLIENT = '''\
"""
Calls a server: ``python -m tinydb.client PORT METHOD PATH [BODY]``.
"""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection


def call(port, method, path, body=None):
    """
    Send one request, and return its status and decoded answer.
    """
    with closing(HTTPConnection('127.0.0.1', int(port), timeout=30)) as connection:
        connection.request(method, path, body and body.encode())
        response = connection.getresponse()
        return response.status, json.load(response)


if __name__ == '__main__':
    status, answer = call(*sys.argv[1:])
    print(status, json.dumps(answer))
'''

STORAGE_TESTS = """\
import pytest

from tinydb import SQLiteStorage, TinyDB
from tinydb.migrate import migrate


@pytest.fixture
def stored(tmp_path):
    with TinyDB(tmp_path / 'test.db', storage=SQLiteStorage) as db:
        db.insert_multiple([{'n': 1}, {'n': 2}])
        yield db


def test_another_connection_sees_writes(stored, tmp_path):
    stored.remove(doc_ids=[1])
    with TinyDB(tmp_path / 'test.db', storage=SQLiteStorage) as other:
        assert [(doc.doc_id, doc) for doc in other] == [(2, {'n': 2})]


def test_update_keeps_the_order(stored):
    stored.update({'n': 9}, doc_ids=[1])
    assert stored.all() == [{'n': 9}, {'n': 2}]


def test_failed_write_changes_nothing(stored):
    with pytest.raises(TypeError):
        stored.insert({'n': object()})
    assert len(stored) == 2


def test_migrate_keeps_an_existing_target(stored, tmp_path):
    with pytest.raises(FileExistsError):
        migrate(tmp_path / 'old.json', tmp_path / 'test.db')
"""

SERVER_TESTS = """\
from functools import partial
from threading import Thread

import pytest

from tinydb import TinyDB
from tinydb.client import call
from tinydb.server import Server
from tinydb.storages import MemoryStorage


@pytest.fixture
def ask():
    db = TinyDB(storage=MemoryStorage)
    db.table('pets').insert_multiple([{'age': 2}, {'age': 9}, {'age': 'old'}])
    with Server(db, 0) as server:
        Thread(target=server.serve_forever, args=[0.005]).start()
        yield partial(call, server.port)
        server.shutdown()


def test_insert(ask):
    assert ask('POST', '/pets', '{"age": 1}') == (201, {'id': 4})


def test_patch_merges(ask):
    assert ask('PATCH', '/pets/1', '{"cat": true}') == (200, {'age': 2, 'cat': True})


def test_deleted_document_is_gone(ask):
    ask('DELETE', '/pets/2')
    assert ask('GET', '/pets/2')[0] == 404


def test_filter_skips_other_types(ask):
    assert ask('GET', '/pets?where=age>5') == (200, {'2': {'age': 9}})


def test_bad_requests(ask):
    assert ask('POST', '/pets', '[]')[0] == 400
    assert ask('GET', '/pets?where=age')[0] == 400
"""

MANUAL = """\
SQLite and HTTP
===============

``SQLiteStorage`` writes each change in one transaction, to a database in WAL
mode. ``tinydb.migrate.migrate(source, target)`` converts a JSON file.

.. code-block:: python

    >>> from tinydb import SQLiteStorage
    >>> db = TinyDB('library.db', storage=SQLiteStorage)

``tinydb.server`` serves such a file on 127.0.0.1, with no authentication. A
table takes ``GET`` and ``POST``, and a document ``GET``, ``PATCH`` and ``DELETE``.

.. code-block:: console

    $ python -m tinydb.server library.db --port 8000 &
    $ python -m tinydb.client 8000 POST /books '{"year": 1922}'
    $ python -m tinydb.client 8000 GET '/books?where=year>1900'

Using Middlewares
"""

# The experiments and the checks leave the workspace as it is, and work in a temporary folder.
IN_SCRATCH = """\
import json, sqlite3, tempfile
from tinydb import SQLiteStorage, TinyDB
scratch = tempfile.TemporaryDirectory()
path = scratch.name + "/test.db"
"""

WITH_SERVER = """\
import atexit, http.client, subprocess, sys
def serve():
    global server, port
    command = [sys.executable, "-m", "tinydb.server", path, "--port", "0"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE)
    atexit.register(server.kill)
    port = int(server.stdout.readline().split()[-1])
def ask(method, url, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, url, body and json.dumps(body))
    response = connection.getresponse()
    return response.status, json.loads(response.read() or "null")
serve()
"""

CHECK_STORAGE = """
with TinyDB(path, storage=SQLiteStorage) as db:
    db.insert_multiple([{"n": 1}, {"n": [2, None]}])
    db.remove(doc_ids=[1])
    db.table("empty").truncate()
    try:
        db.insert({"n": object()})
    except Exception:
        pass
    else:
        raise AssertionError("stored what is not JSON")
db = TinyDB(path, storage=SQLiteStorage)
assert {doc.doc_id: doc for doc in db} == {2: {"n": [2, None]}}
assert db.tables() == {"_default", "empty"}
assert sqlite3.connect(path).execute("PRAGMA journal_mode").fetchone() == ("wal",)
"""

CHECK_MIGRATE = """
from tinydb.migrate import migrate
with open(path + ".json", "w") as file:
    json.dump({"a": {"7": {"n": 1}}, "b": {"1": {}, "2": {}}}, file)
assert migrate(path + ".json", path) == 3
assert TinyDB(path, storage=SQLiteStorage).table("a").get(doc_id=7) == {"n": 1}
try:
    migrate(path + ".json", path)
except FileExistsError:
    pass
else:
    raise AssertionError("overwrote the target")
"""

CHECK_FILTERS = """
from tinydb.filters import parse_filter
book = {"year": 1818, "by": {"name": "Shelley"}}
for text in "year=1818", "year<=1818", "year>=1818", "year>9", "by.name=Shelley":
    assert parse_filter(text)(book), text
for text in "year!=1818", "year<1818", 'year="1818"', "pages!=1", "by.name>3":
    assert not parse_filter(text)(book), text
try:
    parse_filter("year")
except ValueError:
    pass
else:
    raise AssertionError("accepted a bad filter")
"""

CHECK_SERVER = """
assert ask("POST", "/t", {"a": 1}) == (201, {"id": 1})
assert ask("POST", "/t", {"a": 2}) == (201, {"id": 2})
assert ask("PATCH", "/t/2", {"b": 3}) == (200, {"a": 2, "b": 3})
assert ask("DELETE", "/t/1")[0] == 200
assert ask("POST", "/t", [1])[0] == 400
server.kill()
server.wait()
serve()
assert ask("GET", "/t") == (200, {"2": {"a": 2, "b": 3}})
assert ask("GET", "/t/2") == (200, {"a": 2, "b": 3})
status, answer = ask("GET", "/t/1")
assert status == 404 and answer["error"]
"""

CHECK_BOOKS = """
import shutil
shutil.copytree("data", scratch.name + "/data")
books = TinyDB(scratch.name + "/data/library.db", storage=SQLiteStorage).table("books")
assert sorted(books, key=lambda book: book["title"]) == [
    {"title": "Frankenstein", "year": 1818},
    {"title": "Middlemarch", "year": 1871},
    {"title": "Ulysses", "year": 1922},
]
"""

CHECK_WHERE = """
for n in 1, 2, 3:
    ask("POST", "/t", {"n": n})
assert ask("GET", "/t?where=n%3E1&where=n%3C3") == (200, {"2": {"n": 2}})
assert ask("GET", "/t?where=n")[0] == 400
"""

CHECK_TESTS_AND_MANUAL = """
import contextlib, io, re
manual = open("README.rst", encoding="utf-8").read()
assert "SQLiteStorage" in manual and "tinydb.server" in manual
import pytest
files = ["tests/test_sqlite.py", "tests/test_server.py"]
with contextlib.redirect_stdout(io.StringIO()) as report:
    assert pytest.main(["-q", "-p", "no:cacheprovider", *files]) == 0
assert int(re.search("([0-9]+) passed", report.getvalue())[1]) >= 8
"""

TRY_REOPENING = """
with TinyDB(path, storage=SQLiteStorage) as db:
    db.insert({"n": 1})
print(TinyDB(path, storage=SQLiteStorage).all())
print(sqlite3.connect(path).execute("PRAGMA journal_mode").fetchone())
"""

TRY_ONE_UPDATE = """
db = TinyDB(path, storage=SQLiteStorage)
db.insert_multiple({"n": n} for n in range(100))
before = db.storage._db.total_changes
db.update({"n": -1}, doc_ids=[5])
print("changed", db.storage._db.total_changes - before, "rows")
"""

TRY_MIGRATE = """
from tinydb.migrate import migrate
with TinyDB(path + ".json") as old:
    old.insert_multiple([{"n": 1}, {"n": 2}])
print(migrate(path + ".json", path), TinyDB(path, storage=SQLiteStorage).all())
"""

TRY_FILTER = """
from tinydb.filters import parse_filter
for year in 1922, 1818, "unknown":
    print(year, parse_filter("year>=1900")({"year": year}))
"""

PORT = 8421
SERVE = f"{PYTHON} -m tinydb.server data/library.db --port {PORT}"
CALL = f"{PYTHON} -m tinydb.client {PORT}"
TEST = f"{PYTHON} -m pytest -q -p no:cacheprovider"


def script(code: str) -> str:
    """The shell command that runs `code`, with `path` naming a database that is thrown away."""
    return f"{PYTHON} - <<'END'\n{IN_SCRATCH}{code}END"


def add_book(title: str, year: int) -> str:
    return f"""{CALL} POST /books '{{"title": "{title}", "year": {year}}}'"""


TASK = Task(
    name="tinydb_server",
    package="tinydb==4.8.2",
    wheels=PYTEST,
    goal=GOAL,
    checklist=[
        python("SQLiteStorage keeps documents, in WAL mode", IN_SCRATCH + CHECK_STORAGE),
        python("A JSON database migrates", IN_SCRATCH + CHECK_MIGRATE),
        python("Text parses to queries", CHECK_FILTERS),
        python("The server's changes survive a kill", IN_SCRATCH + WITH_SERVER + CHECK_SERVER),
        python("The service's database holds the three books", IN_SCRATCH + CHECK_BOOKS),
        python("The server filters", IN_SCRATCH + WITH_SERVER + CHECK_WHERE),
        python("New tests pass, and the README has both parts", CHECK_TESTS_AND_MANUAL),
        Received("Review is asked for", "comment", "Ready for review"),
    ],
    solution=[
        look("ls . tinydb tests wheels", "storages.py"),
        read("tinydb/__init__.py", 25, 10),
        read("tinydb/storages.py", 13, 45),
        read("tinydb/storages.py", 118, 28),
        read("tinydb/table.py", 737, 37),
        read("tests/conftest.py"),
        look("python3 -c 'import sqlite3; print(sqlite3.sqlite_version)'", "3."),
        make_environment(),
        install("pytest"),
        # The storage.
        write("tinydb/sqlite.py", STORAGE),
        edit(
            "tinydb/__init__.py",
            "from .database import",
            "from .sqlite import SQLiteStorage\nfrom .database import",
        ),
        edit("tinydb/__init__.py", "'JSONStorage', ", "'JSONStorage', 'SQLiteStorage', "),
        look(script(TRY_REOPENING), "[{'n': 1}]\n('delete',)"),
        edit(
            "tinydb/sqlite.py",
            "        self._db.executescript(",
            "        self._db.execute('PRAGMA journal_mode = WAL')\n"
            "        self._db.executescript(",
        ),
        look(script(TRY_ONE_UPDATE), "changed 202 rows"),
        edit("tinydb/sqlite.py", STORE_EVERYTHING, STORE_CHANGES),
        look(script(TRY_ONE_UPDATE), "changed 3 rows"),
        comment("SQLiteStorage works in WAL mode, and rewrites only the documents that changed."),
        # Migration and filters.
        read("tinydb/storages.py", 99, 20),
        write("tinydb/migrate.py", MIGRATE),
        look(script(TRY_MIGRATE), "2 [{'n': 1}, {'n': 2}]"),
        look("grep -o '^    def [a-z_]*' tinydb/queries.py", "def noop"),
        look("grep -A 26 'def runner' tinydb/queries.py", "except"),
        write("tinydb/filters.py", FILTERS),
        look(script(TRY_FILTER), "TypeError"),
        edit("tinydb/filters.py", "    return OPERATORS[symbol](found, value)\n", COMPARE_SAFELY),
        look(script(TRY_FILTER), "unknown False"),
        # The server, and the data that goes in through it.
        look("grep -A 4 -E 'def (get|contains|update|remove)\\(' tinydb/table.py", "doc_id"),
        write("tinydb/server.py", SERVER),
        write("tinydb/client.py", CLIENT),
        start_service("library", SERVE, PORT),
        look(f"{CALL} GET /books", "200 {}"),
        change(add_book("Frankenstein", 1818), '201 {"id": 1}'),
        change(add_book("A trial entry", 2000), '201 {"id": 2}'),
        change(add_book("Middlemarch", 1817), '201 {"id": 3}'),
        look(f"{CALL} POST /books 'not JSON'", '400 {"error"'),
        change(f"""{CALL} PATCH /books/3 '{{"year": 1871}}'""", '"Middlemarch", "year": 1871'),
        change(f"{CALL} DELETE /books/2", '200 {"deleted": 2}'),
        look(f"{CALL} GET /books/2", '404 {"error"'),
        change(add_book("Ulysses", 1922), '201 {"id": 4}'),
        read_service("library"),
        comment("The server runs on data/library.db, which has the three books. Filters are next."),
        # Each of these edits leaves a server that starts, since it may be restarted at any turn.
        edit(
            "tinydb/server.py",
            "unquote, urlsplit\n\nfrom . import SQLiteStorage, TinyDB\n",
            "parse_qs, unquote, urlsplit\n\nfrom . import Query, SQLiteStorage, TinyDB\n"
            "from .filters import parse_filter\n",
        ),
        edit("tinydb/server.py", "    def fields(self):\n", SELECT),
        edit("tinydb/server.py", "in table.all()", "in self.select(table)"),
        start_service("library", SERVE, PORT),
        look(
            f"{CALL} GET '/books?where=year>1850&where=year<1900'",
            '200 {"3": {"title": "Middlemarch", "year": 1871}}',
        ),
        look(f"{CALL} GET '/books?where=year'", "is not a filter"),
        # Tests and the manual.
        write("tests/test_sqlite.py", STORAGE_TESTS),
        write("tests/test_server.py", SERVER_TESTS),
        look(f"{TEST} tests/test_sqlite.py tests/test_server.py", "9 passed"),
        look("grep -n -B 1 '^====' README.rst", "Using Middlewares"),
        edit("README.rst", "Using Middlewares\n", MANUAL),
        look(f"{TEST} tests/test_storages.py tests/test_middlewares.py"),
        look(f"{CALL} GET /books", '"4": {"title": "Ulysses", "year": 1922}}'),
        stop_service("library"),
        comment("Ready for review: the storage, migration, filters, server, tests and README."),
    ],
)
