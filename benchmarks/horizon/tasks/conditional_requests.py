"""Add conditional requests to Bottle, and try them against a running service."""

from benchmarks.horizon.task import (
    PYTHON,
    Received,
    Task,
    Turn,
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

PORT = 8471
APP = "examples/notes.py"
TESTS = "test/test_conditional.py"

GOAL = f"""\
Bottle understands conditional requests only for static files, and only in part. Add them to \
bottle.py.

1. `etag_matches(etag, header, weak=False)` says whether the entity tag `etag`, such as `"a"` or \
`W/"a"` with its quotes, is in the comma-separated list `header`. A quoted tag may hold commas. \
`*` matches every tag, and an `etag` of None matches nothing. With `weak`, `W/` is ignored; \
without it, a weak tag on either side equals no tag.
2. `check_preconditions(etag, last_modified=None)` returns 412, 304 or None for the current \
request. `last_modified` is in seconds since 1970. If-Match (compared strongly) or, without that \
header, If-Unmodified-Since gives 412 when it fails. Then a match of If-None-Match (compared \
weakly) gives 304 for GET and HEAD, and 412 for other methods. Only without that header does \
If-Modified-Since count, and only for GET and HEAD. Ignore a date that does not parse. When all \
of this works, `comment` with the words "Preconditions work".
3. `static_file` puts quotes round the ETag that it generates, and answers as \
`check_preconditions` says.
4. `ETagPlugin()` gives an ETag, a quoted hash of the body, to each 200 response to GET or HEAD \
whose route returned str or bytes, unless the route set one. It then answers as \
`check_preconditions` says.
5. {APP} has a Bottle `app` that keeps notes as files in the folder `$NOTES_DIR` (by default \
`notes`). `PUT /notes/NAME` stores the body, and answers 201 for a new note and 204 otherwise. \
`GET /notes/NAME` gives it with an ETag, or 304, or 404. A PUT whose precondition fails gets 412 \
and changes nothing. Install waitress, and try the app on it with `start_service`.
6. Write unittest tests in {TESTS}, and describe `ETagPlugin` and `check_preconditions` in \
README.rst. Then `comment` with the words "Ready for review"."""

NOTES_APP = '''\
"""A store of notes. Serve it with: python -m waitress examples.notes:app"""

import os
import threading
from pathlib import Path

import bottle

NOTES = Path(os.environ.get('NOTES_DIR', 'notes'))
ROUTE = '/notes/<name:re:[A-Za-z0-9_-]+>'

app = bottle.Bottle()
lock = threading.Lock()


@app.get(ROUTE)
def get_note(name):
    path = NOTES / name
    with lock:
        if not path.exists():
            bottle.abort(404, 'No such note.')
        bottle.response.content_type = 'text/plain; charset=UTF-8'
        return path.read_bytes()


@app.put(ROUTE)
def put_note(name):
    path, body = NOTES / name, bottle.request.body.read()
    with lock:
        old = path.read_bytes() if path.exists() else None
        NOTES.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
    return bottle.HTTPResponse(status=201 if old is None else 204)
'''

CLIENT = f'''\
"""Send one request: client.py METHOD NOTE [BODY [HEADER:VALUE ...]]"""

import sys
from http.client import HTTPConnection


def main(method, note, body='', *headers):
    connection = HTTPConnection('127.0.0.1', {PORT}, timeout=10)
    fields = dict(header.split(':', 1) for header in headers)
    connection.request(method, '/notes/' + note, body.encode(), fields)
    reply = connection.getresponse()
    print(reply.status, 'etag', reply.getheader('ETag'))
    print(reply.read().decode())


if __name__ == '__main__':
    main(*sys.argv[1:])
'''

MATCHING = '''\
def etag_matches(etag, header, weak=False):
    """ Return True if `etag` is in an If-Match or If-None-Match `header`.
        Weak tags (``W/"..."``) only count if `weak` is true. """
    if etag is None:
        return False
    tags = [tag.strip() for tag in header.split(',')]
    if tags == ['*']:
        return True
    if not weak:
        return not etag.startswith('W/') and etag in tags
    opaque = [tag[2:] if tag.startswith('W/') else tag for tag in [etag] + tags]
    return opaque[0] in opaque[1:]


'''

PRECONDITIONS = '''\
def check_preconditions(etag, last_modified=None):
    """ Return the status (304 or 412) that the conditional headers of the
        current request call for, or None if the request should go ahead.

        :param etag: The resource's entity tag, or None if it has none.
        :param last_modified: When it last changed, in seconds since 1970.
    """
    header = request.get_header
    safe = request.method in ('GET', 'HEAD')

    def changed_since(name):  # None if that cannot be told.
        date = parse_date(header(name, '').split(';')[0].strip())
        if date is not None and last_modified is not None:
            return int(last_modified) > date

    if header('If-Match') is not None:
        if not etag_matches(etag, header('If-Match')):
            return 412
    elif changed_since('If-Unmodified-Since'):
        return 412

    if header('If-None-Match') is not None:
        if etag_matches(etag, header('If-None-Match'), weak=True):
            return 304 if safe else 412
    elif safe and changed_since('If-Modified-Since') is False:
        return 304
    return None


'''

# The old checks run from the line that reads If-None-Match to the one that opens the body.
REMOVE_OLD_CHECKS = (
    "sed -i \"/check = getenv('HTTP_IF_NONE_MATCH')/,/^    body = '' if/{/^    body/!d}\" bottle.py"
)

STATIC_CHECKS = """
    status = check_preconditions(etag or None, stats.st_mtime)
    if status == 412:
        return HTTPError(412, "Precondition failed.")
    if status == 304:
        return HTTPResponse(status=304, **headers)

"""

MAKE_ETAG = '''\
def make_etag(data):
    """ Return a strong entity tag for a text or a byte string. """
    return '"%s"' % hashlib.sha256(tob(data)).hexdigest()[:16]


'''

PLUGIN = '''\
class ETagPlugin(object):
    """ Tag text and byte responses, and answer conditional GET requests. """
    name = 'etag'
    api = 2

    def apply(self, callback, route):
        @functools.wraps(callback)
        def wrapper(*a, **ka):
            body = callback(*a, **ka)
            if request.method not in ('GET', 'HEAD') \\
               or response.status_code != 200 \\
               or not isinstance(body, (bytes, unicode)):
                return body
            if 'ETag' not in response:
                response.set_header('ETag', make_etag(body))
            status = check_preconditions(response.get_header('ETag'))
            if status is None:
                return body
            response.status = status
            return ''

        return wrapper


'''

GUARD_PUT = """\
        etag = None if old is None else bottle.make_etag(old)
        if bottle.check_preconditions(etag):
            return bottle.HTTPResponse('The note has changed.', 412)
"""

MATCHING_TESTS = """\
import unittest

import bottle
from .tools import ServerTestBase


class TestMatching(unittest.TestCase):
    def test_list(self):
        self.assertTrue(bottle.etag_matches('"b"', '"a", "b"'))
        self.assertFalse(bottle.etag_matches('"c"', '"a", "b"'))

    def test_weak(self):
        self.assertTrue(bottle.etag_matches('"a"', 'W/"a"', weak=True))
        self.assertFalse(bottle.etag_matches('W/"a"', 'W/"a"'))

    def test_comma_in_a_tag(self):
        self.assertTrue(bottle.etag_matches('"a,b"', '"x", "a,b"'))
"""

PRECONDITION_TESTS = """\
class TestPreconditions(unittest.TestCase):
    def status(self, method, **headers):
        environ = dict(('HTTP_' + k, v) for k, v in headers.items())
        bottle.request.bind(dict(environ, REQUEST_METHOD=method))
        return bottle.check_preconditions('"a"', 1000)

    def test_if_match(self):
        self.assertEqual(None, self.status('PUT', IF_MATCH='"a"'))
        self.assertEqual(412, self.status('PUT', IF_MATCH='"b"'))

    def test_if_none_match(self):
        self.assertEqual(304, self.status('GET', IF_NONE_MATCH='"a"'))
        self.assertEqual(412, self.status('PUT', IF_NONE_MATCH='*'))

    def test_a_tag_outranks_a_date(self):
        date = bottle.http_date(2000)
        self.assertEqual(304, self.status('GET', IF_MODIFIED_SINCE=date))
        self.assertEqual(None, self.status(
            'GET', IF_MODIFIED_SINCE=date, IF_NONE_MATCH='"b"'))


"""

PLUGIN_TESTS = """\
class TestPlugin(ServerTestBase):
    def setUp(self):
        ServerTestBase.setUp(self)
        self.app.install(bottle.ETagPlugin())
        self.app.route('/', ['GET', 'POST'], lambda: 'hello')

    def test_not_modified(self):
        etag = self.urlopen('/')['header']['Etag']
        self.assertStatus(304, env={'HTTP_IF_NONE_MATCH': etag})
        self.assertBody('hello', env={'HTTP_IF_NONE_MATCH': '"old"'})

    def test_post_is_left_alone(self):
        self.assertHeader('Etag', None, method='POST')


"""

README_SECTION = """\
Conditional requests
--------------------

``app.install(ETagPlugin())`` tags text and byte responses, and answers ``304 Not Modified`` to a
client that has the body already.

To keep one client from overwriting another's change, call ``check_preconditions(etag)`` before
you write. It returns the status to answer with, or ``None`` to go ahead. ``examples/notes.py``
does both.


"""

CHECKLIST = [
    python("waitress is installed", "import waitress"),
    python(
        "etag_matches",
        """
        from bottle import etag_matches as matches
        assert matches('"a,b"', '"x", "a,b"') and matches('"a"', "*")
        assert not matches('"a"', '"aa", "b"') and not matches(None, "*")
        assert matches('W/"a"', '"a"', weak=True) and matches('"a"', 'W/"a"', weak=True)
        assert not matches('W/"a"', 'W/"a"') and not matches('"a"', 'W/"a"')
        """,
    ),
    python(
        "check_preconditions",
        """
        from bottle import check_preconditions, http_date, request
        def status(method, **headers):
            environ = {"HTTP_" + name: value for name, value in headers.items()}
            request.bind({"REQUEST_METHOD": method, **environ})
            return check_preconditions('"a"', 1000)
        assert status("GET") is None and status("GET", IF_MODIFIED_SINCE="soon") is None
        assert status("PUT", IF_MATCH='W/"a"') == status("PUT", IF_NONE_MATCH="*") == 412
        assert status("PUT", IF_UNMODIFIED_SINCE=http_date(999)) == 412
        assert status("PUT", IF_UNMODIFIED_SINCE=http_date(999), IF_MATCH='"a"') is None
        assert status("HEAD", IF_NONE_MATCH='W/"a"') == 304
        assert status("GET", IF_MODIFIED_SINCE=http_date(1000)) == 304
        assert status("GET", IF_MODIFIED_SINCE=http_date(1000), IF_NONE_MATCH='"b"') is None
        """,
    ),
    python(
        "static_file honours preconditions",
        """
        from bottle import request, static_file
        def get(**environ):
            request.bind({"REQUEST_METHOD": "HEAD", **environ})
            return static_file("LICENSE", ".")
        etag = get().headers["ETag"]
        assert etag[0] == etag[-1] == '"'
        assert get(HTTP_IF_NONE_MATCH='"x", W/' + etag).status_code == 304
        assert get(HTTP_IF_MATCH='"x"').status_code == 412
        assert get(HTTP_IF_MATCH=etag).status_code == 200
        """,
    ),
    python(
        "ETagPlugin",
        """
        import bottle
        app = bottle.Bottle()
        app.install(bottle.ETagPlugin())
        app.route("/<word>", ["GET", "POST"], lambda word: word)
        app.route("/own/tag", "GET", lambda: bottle.response.set_header("ETag", '"mine"') or "x")
        def call(method, path, **environ):
            environ.update(REQUEST_METHOD=method, PATH_INFO=path)
            body = b"".join(app(environ, lambda *_: None))
            return bottle.response.status_code, bottle.response.get_header("ETag"), body
        status, etag, body = call("GET", "/a")
        assert (status, etag[0], body) == (200, '"', b"a")
        assert call("GET", "/a", HTTP_IF_NONE_MATCH=etag)[::2] == (304, b"")
        assert call("GET", "/b", HTTP_IF_NONE_MATCH=etag)[0] == 200
        assert call("POST", "/a")[1] is None and call("GET", "/own/tag")[1] == '"mine"'
        """,
    ),
    python(
        "The example refuses a stale write, on waitress",
        """
        import http.client, os, tempfile, threading, waitress
        folder = tempfile.TemporaryDirectory()
        os.environ["NOTES_DIR"] = folder.name
        from examples.notes import app
        server = waitress.create_server(app, host="127.0.0.1", port=0)
        threading.Thread(target=server.run, daemon=True).start()
        def call(method, body=None, headers={}):
            client = http.client.HTTPConnection("127.0.0.1", int(server.effective_port), timeout=10)
            client.request(method, "/notes/plan", body, headers)
            reply = client.getresponse()
            return reply.status, reply.getheader("ETag"), reply.read()
        assert call("GET")[0] == 404 and call("PUT", b"one")[0] == 201
        etag = call("GET")[1]
        assert call("GET", None, {"If-None-Match": etag})[0] == 304
        assert call("PUT", b"two", {"If-Match": etag})[0] == 204
        assert call("PUT", b"three", {"If-Match": etag})[0] == 412
        assert call("GET")[2] == b"two"
        """,
    ),
    python(
        "The feature has tests and docs",
        """
        import unittest
        readme = open("README.rst").read()
        assert "ETagPlugin" in readme and "check_preconditions" in readme
        result = unittest.main("test.test_conditional", exit=False).result
        assert result.testsRun and result.wasSuccessful()
        """,
    ),
    Received("A review is asked for", "comment", "Ready for review"),
]

# What `make_etag` gives for the notes "milk" and "milk and tea".
MILK = '"8825e76530f87ff5"'
MILK_AND_TEA = '"3dc638c9e6290ba3"'


def insert_before(path: str, anchor: str, text: str) -> Turn:
    return edit(path, anchor, text + anchor)


def serve() -> Turn:
    command = f"{PYTHON} -m waitress --listen=127.0.0.1:{PORT} examples.notes:app"
    return start_service("notes", command, PORT)


def send(method: str, body: str = "", header: str = "") -> str:
    """The command that sends one request for the note "shopping"."""
    command = f"{PYTHON} examples/client.py {method} shopping '{body}'"
    return f"{command} '{header}'" if header else command


def run_tests(names: str, expect: str = "exit code 0") -> Turn:
    return look(f"{PYTHON} -m unittest --buffer {names}", expect)


SOLUTION = [
    look("ls . test wheels", "test_sendfile.py"),
    look("grep -niE 'etag|if.(none|modified)' bottle.py", "HTTP_IF_NONE_MATCH"),
    read("bottle.py", 2908, 26),
    look("grep -A8 '^def parse_date' bottle.py", "parsedate_tz"),
    look("grep -A18 'def test_etag' test/test_sendfile.py", "304"),
    look("grep -nE '^class |    def ' test/tools.py", "ServerTestBase"),
    look("grep -A4 '^class WaitressServer' bottle.py", "waitress"),
    make_environment(),
    install("waitress"),
    # An app that shows the fault: a write with a stale tag goes through.
    write(APP, NOTES_APP),
    write("examples/client.py", CLIENT),
    serve(),
    change(send("PUT", "bread"), "201 etag"),
    change(send("PUT", "milk", 'If-Match:"stale"'), "204 etag"),
    look(send("GET"), "200 etag None\nmilk"),
    comment("Reproduced on waitress: a PUT with a stale If-Match overwrites the note."),
    # Comparing tags. The first attempt splits at every comma, which a test finds.
    insert_before("bottle.py", "def parse_auth(", MATCHING),
    write(TESTS, MATCHING_TESTS),
    run_tests("test.test_conditional", "FAIL: test_comma_in_a_tag"),
    edit(
        "bottle.py",
        "[tag.strip() for tag in header.split(',')]",
        """re.findall(r'(?:W/)?"[^"]*"|[^\\s,]+', header)""",
    ),
    run_tests("test.test_conditional"),
    # Preconditions
    look("grep -A3 'def get_header' bottle.py", "default"),
    insert_before("bottle.py", "def parse_auth(", PRECONDITIONS),
    insert_before(TESTS, "class TestMatching(", PRECONDITION_TESTS),
    run_tests("test.test_conditional.TestPreconditions"),
    comment("Preconditions work, and a tag outranks a date. Static files and the plugin are next."),
    # Static files
    insert_before("bottle.py", "def etag_matches(", MAKE_ETAG),
    edit("bottle.py", "hashlib.sha1(tob(etag)).hexdigest()", "make_etag(etag)"),
    change(REMOVE_OLD_CHECKS),
    insert_before("bottle.py", "    body = '' if request.method", STATIC_CHECKS),
    look("grep -B8 -A8 'etag or None' bottle.py", "Precondition failed"),
    run_tests("test.test_sendfile"),
    # The plugin
    look("grep -A20 '^class TemplatePlugin' bottle.py", "def apply"),
    look("grep -A5 'bad_headers = {' bottle.py", "304"),
    insert_before("bottle.py", "class TemplatePlugin(", PLUGIN),
    insert_before(TESTS, "class TestMatching(", PLUGIN_TESTS),
    run_tests("test.test_conditional.TestPlugin"),
    insert_before(APP, "lock = ", "app.install(bottle.ETagPlugin())\n"),
    serve(),
    look(send("GET"), f"200 etag {MILK}"),
    look(send("GET", header=f"If-None-Match:W/{MILK}"), "304 etag"),
    # Guarded writes
    read(APP, 26, 12),
    insert_before(APP, "        NOTES.mkdir(", GUARD_PUT),
    serve(),
    change(send("PUT", "milk and tea", f"If-Match:{MILK}"), "204 etag"),
    look(send("PUT", "milk and jam", f"If-Match:{MILK}"), "412 etag"),
    look(send("GET"), f"{MILK_AND_TEA}\nmilk and tea"),
    read_service("notes"),
    # Docs, and tidying up
    look("grep -n -B1 '^---' README.rst", "Download and Install"),
    insert_before("README.rst", "Download and Install\n", README_SECTION),
    stop_service("notes"),
    change("rm -r notes"),
    run_tests("test.test_conditional test.test_sendfile test.test_plugins test.test_wsgi"),
    comment("Ready for review: on waitress, a repeated GET gets 304 and a stale PUT gets 412."),
]

TASK = Task(
    name="conditional_requests",
    package="bottle==0.13.2",
    wheels=("waitress==3.0.2",),
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
