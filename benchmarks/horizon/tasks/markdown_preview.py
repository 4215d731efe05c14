"""Add two extensions to Python-Markdown, and a preview server that is tried as a service."""

from textwrap import dedent

from benchmarks.horizon.task import (
    PYTHON,
    Command,
    Received,
    Task,
    Turn,
    change,
    comment,
    edit,
    install,
    look,
    make_environment,
    publish,
    python,
    read,
    read_service,
    start_service,
    stop_service,
    write,
)

GOAL = """\
This is the source of Python-Markdown. Add two extensions and a preview server.

1. The extension `markdown.extensions.strikethrough` turns `~~text~~` into `<del>text</del>`. \
Other inline markup works inside it. It leaves code spans and single tildes alone.
2. The extension `markdown.extensions.tasklist` replaces `[ ] ` at the start of a list item with \
`<input disabled="disabled" type="checkbox" />` and a space. `[x] ` and `[X] ` also add \
`checked="checked"`. The item gets `class="task"`. It works in lists with blank lines between the \
items too, and changes nothing outside lists.
3. Give both an entry point in pyproject.toml, named `strikethrough` and `tasklist`. Then post a \
comment with the words "Extensions finished".
4. `python -m markdown.preview ROOT --port PORT --state DIR` serves on 127.0.0.1. `GET /a/b.html` \
answers with ROOT/a/b.md as an HTML page in UTF-8, rendered with both extensions, and with fenced \
code highlighted by codehilite (install Pygments). Anything missing or outside ROOT gets 404. \
Before it answers, the server appends a line such as `200 /a/b.html` to DIR/access.log. It makes \
DIR if need be.
5. The server caches pages as files under DIR/cache, so that they outlive a restart. The header \
`X-Cache` of a page is `miss` or `hit`. A source that has changed is never served stale.
6. Write examples/showcase.md with struck text, a task list and fenced Python code. Try the server \
on it as a running service. Save the page that it serves as dist/showcase.html, and publish that."""

STRIKETHROUGH = '''\
"""Strike out text between pairs of tildes."""

from . import Extension
from ..inlinepatterns import SimpleTagInlineProcessor

STRIKE_RE = r'(~~)(?=\\S)(.+?)(?<=\\S)~~'


class StrikethroughExtension(Extension):

    def extendMarkdown(self, md):
        """ Run after code spans and links, and before emphasis. """
        md.inlinePatterns.register(SimpleTagInlineProcessor(STRIKE_RE, 'del'), 'strike', 65)


def makeExtension(**kwargs):
    return StrikethroughExtension(**kwargs)
'''

TASKLIST = '''\
"""Show list items that start with `[ ]` or `[x]` as checkboxes."""

import re
import xml.etree.ElementTree as etree

from . import Extension
from ..treeprocessors import Treeprocessor

BOX_RE = re.compile(r'\\[([ xX])\\](?= )')


class TaskListTreeprocessor(Treeprocessor):

    def run(self, root):
        for item in list(root.iter('li')):
            holder = item
            match = BOX_RE.match(holder.text or '')
            if not match:
                continue
            box = etree.Element('input', type='checkbox', disabled='disabled')
            if match[1] != ' ':
                box.set('checked', 'checked')
            box.tail, holder.text = holder.text[match.end():], None
            holder.insert(0, box)
            item.set('class', 'task')


class TaskListExtension(Extension):

    def extendMarkdown(self, md):
        """ Run before inline patterns, which could take `[x]` for a link. """
        md.treeprocessors.register(TaskListTreeprocessor(md), 'tasklist', 25)


def makeExtension(**kwargs):
    return TaskListExtension(**kwargs)
'''

LOOSE_ITEMS = """\
            # With blank lines between items, an item's text is in a paragraph.
            is_loose = not item.text and len(item) and item[0].tag == 'p'
            holder = item[0] if is_loose else item
"""

EXTENSION_TESTS = """\
from markdown.test_tools import TestCase

BOX = '<input disabled="disabled" type="checkbox" />'


class TestStrikethrough(TestCase):
    default_kwargs = {'extensions': ['markdown.extensions.strikethrough']}

    def test_markup_inside(self):
        self.assertMarkdownRenders('~~a *b*~~', '<p><del>a <em>b</em></del></p>')

    def test_code_span(self):
        self.assertMarkdownRenders('`~~a~~`', '<p><code>~~a~~</code></p>')


class TestTaskList(TestCase):
    default_kwargs = {'extensions': ['markdown.extensions.tasklist']}

    def test_tight_list(self):
        self.assertMarkdownRenders('- [ ] a', f'<ul>\\n<li class="task">{BOX} a</li>\\n</ul>')

    def test_loose_list(self):
        self.assertMarkdownRenders(
            '- [ ] a\\n\\n- b',
            f'<ul>\\n<li class="task">\\n<p>{BOX} a</p>\\n</li>\\n<li>\\n<p>b</p>\\n</li>\\n</ul>'
        )
"""

ENTRY_POINTS = """\
strikethrough = 'markdown.extensions.strikethrough:StrikethroughExtension'
tasklist = 'markdown.extensions.tasklist:TaskListExtension'
"""

SERVER = '''\
"""Serve a directory of Markdown files as HTML, on this machine only."""

import argparse
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import markdown

EXTENSIONS = ['strikethrough', 'tasklist', 'fenced_code']
PAGE = '<!DOCTYPE html>\\n<meta charset="utf-8">\\n<title>Preview</title>\\n{}\\n'


def render(source):
    names = [f'markdown.extensions.{name}' for name in EXTENSIONS]
    return PAGE.format(markdown(source.decode(), extensions=names)).encode()


class Handler(BaseHTTPRequestHandler):

    def do_GET(self):
        root = self.server.root
        name = unquote(urlsplit(self.path).path).lstrip('/')
        file = (root / (name[:-len('.html')] + '.md')).resolve()
        if not name.endswith('.html') or root not in file.parents or not file.is_file():
            return self.answer(404, b'No such page.\\n')
        self.answer(200, render(file.read_bytes()))

    def answer(self, status, body, headers=()):
        with open(self.server.state / 'access.log', 'a') as log:
            print(status, self.path, file=log)
        self.send_response(status)
        self.send_header('Content-Type', 'text/html; charset=utf-8')
        self.send_header('Content-Length', str(len(body)))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('root', type=Path)
    parser.add_argument('--port', type=int, default=8000)
    parser.add_argument('--state', type=Path, default=Path('.preview'))
    options = parser.parse_args()
    options.state.mkdir(parents=True, exist_ok=True)
    with HTTPServer(('127.0.0.1', options.port), Handler) as server:
        server.root, server.state = options.root.resolve(), options.state
        print(f'Serving {options.root} on port {options.port}', flush=True)
        server.serve_forever()


if __name__ == '__main__':
    main()
'''

CACHE = '''\
def render_cached(source, cache):
    """ Return the page, and `hit` or `miss`. The key covers all that a page depends on. """
    key = hashlib.sha256(repr((EXTENSIONS, PAGE, source)).encode()).hexdigest()
    file = cache / f'{key}.html'
    if file.exists():
        return file.read_bytes(), 'hit'
    page = render(source)
    cache.mkdir(exist_ok=True)
    # A server that is killed while it writes must not leave half a page under the key.
    partial = file.with_suffix('.partial')
    partial.write_bytes(page)
    partial.replace(file)
    return page, 'miss'


'''

ANSWER_FROM_CACHE = """\
        page, outcome = render_cached(file.read_bytes(), self.server.state / 'cache')
        self.answer(200, page, [('X-Cache', outcome)])
"""

CLIENT = '''\
"""Print a page of the preview server, with its status on standard error: get.py PORT PATH"""

import sys
from http.client import HTTPConnection

connection = HTTPConnection('127.0.0.1', int(sys.argv[1]))
connection.request('GET', sys.argv[2])
response = connection.getresponse()
print(f'status={response.status} cache={response.getheader("X-Cache")}', file=sys.stderr)
sys.stdout.buffer.write(response.read())
'''

SHOWCASE = """\
# Showcase

Previews need ~~a build step~~ only a browser.

- [x] Strikethrough
- [x] Task lists
- [ ] A cache

```python
print("café")
```
"""

CHANGELOG_ENTRY = """\
## [Unreleased]

### Added

* The `strikethrough` and `tasklist` extensions.
* A preview server: `python -m markdown.preview ROOT`.

"""

OWN_SERVER = """\
import contextlib, http.client, pathlib, socket, subprocess, sys, tempfile, time
folder = tempfile.TemporaryDirectory()
root, state = pathlib.Path(folder.name, "root"), pathlib.Path(folder.name, "state")
(root / "a").mkdir(parents=True)
with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]

@contextlib.contextmanager
def serving():
    options = [root, "--port", str(port), "--state", state]
    server = subprocess.Popen([sys.executable, "-m", "markdown.preview", *options])
    deadline = time.monotonic() + 30
    try:
        while True:
            with contextlib.suppress(ConnectionError):
                socket.create_connection(("127.0.0.1", port)).close()
                break
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        yield
    finally:
        server.kill()
        server.wait()

def get(path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.getheader("X-Cache"), response.read().decode()
"""

PORT = 8731
PREVIEW = "markdown/preview.py"
NEW_TESTS = "tests/test_syntax/extensions/test_strike_and_tasks.py"
RUN_NEW_TESTS = f"{PYTHON} -m unittest {NEW_TESTS} 2>&1 | grep -E '^(ERROR|FAIL|OK|Ran)'"
START = start_service(
    "preview", f"{PYTHON} -m markdown.preview examples --port {PORT} --state .preview", PORT
)


def get(arguments: str, expect: str) -> Turn:
    """Requests a page. That is a change, because the server writes its log and its cache."""
    return change(f"{PYTHON} scripts/get.py {PORT} {arguments}", expect)


def with_own_server(title: str, code: str) -> Command:
    return python(title, OWN_SERVER + dedent(code))


CHECKLIST = [
    python(
        "Tildes strike text out",
        """
        from markdown import Markdown
        convert = Markdown(extensions=["markdown.extensions.strikethrough"]).convert
        assert convert("~~**a**~~ ~~b~~") == "<p><del><strong>a</strong></del> <del>b</del></p>"
        assert convert("`~~a~~` ~b~") == "<p><code>~~a~~</code> ~b~</p>"
        """,
    ),
    python(
        "Task lists have checkboxes, tight or loose",
        """
        from markdown import Markdown
        convert = Markdown(extensions=["markdown.extensions.tasklist"]).convert
        for gap in "\\n", "\\n\\n":
            html = convert(gap.join(["- [ ] a", "- [x] b", "- [X] c", "- d"]))
            assert '<input disabled="disabled" type="checkbox" /> a' in html, html
            assert html.count('<li class="task">') == 3, html
            assert html.count('checked="checked"') == 2, html
        assert convert("[x] a") == "<p>[x] a</p>"
        """,
    ),
    python(
        "Both extensions have entry points",
        """
        import tomllib
        with open("pyproject.toml", "rb") as file:
            points = tomllib.load(file)["project"]["entry-points"]["markdown.extensions"]
        for name in "strikethrough", "tasklist":
            assert points[name].startswith(f"markdown.extensions.{name}:")
        """,
    ),
    Received("The extensions are reported", "comment", "Extensions finished"),
    with_own_server(
        "The server renders, highlights and logs pages",
        """
        (root / "a/b.md").write_bytes("~~é~~\\n\\n- [ ] a\\n\\n```json\\n1\\n```\\n".encode())
        (root.parent / "outside.md").write_text("outside")
        with serving():
            status, _, page = get("/a/b.html")
            assert status == 200 and "<del>é</del>" in page and "checkbox" in page, page
            assert '<span class="mi">1</span>' in page, page
            assert get("/missing.html")[0] == get("/../outside.html")[0] == 404
        log = (state / "access.log").read_text().splitlines()
        assert log[:2] == ["200 /a/b.html", "404 /missing.html"], log
        """,
    ),
    with_own_server(
        "The cache outlives a restart, and is never stale",
        """
        (root / "a.md").write_text("*one*")
        with serving():
            assert get("/a.html")[:2] == (200, "miss")
        assert any((state / "cache").iterdir())
        with serving():
            _, outcome, page = get("/a.html")
            assert outcome == "hit" and "<em>one</em>" in page
            (root / "a.md").write_text("*two*")
            _, outcome, page = get("/a.html")
            assert outcome == "miss" and "<em>two</em>" in page
        """,
    ),
    Command(
        "The showcase is saved with all three features",
        "test -f examples/showcase.md && grep -q '<del>' dist/showcase.html"
        " && grep -q checkbox dist/showcase.html && grep -q codehilite dist/showcase.html",
    ),
    Received("The showcase is published", "publish", "showcase.html"),
]

SOLUTION = [
    look("ls . wheels", "pyproject.toml"),
    look("ls markdown markdown/extensions", "nl2br.py"),
    read("markdown/extensions/nl2br.py", 24, 18),
    look("grep -oE \"'[a-z_2]+', [0-9]+\" markdown/inlinepatterns.py", "'em_strong', 60"),
    look("grep -A 28 '^class SimpleTagInlineProcessor' markdown/inlinepatterns.py", "group(2)"),
    look("grep -n 'register(' markdown/treeprocessors.py", "'inline', 20"),
    look("grep -n 'pygments' markdown/extensions/codehilite.py | head -n 8", "import highlight"),
    make_environment(),
    install("pygments"),
    # The extensions.
    write("markdown/extensions/strikethrough.py", STRIKETHROUGH),
    look(
        f"echo '~~old~~ new' | {PYTHON} -m markdown -x markdown.extensions.strikethrough",
        "<del>old</del>",
    ),
    look("grep -A 24 '^class Treeprocessor' markdown/treeprocessors.py", "def run"),
    write("markdown/extensions/tasklist.py", TASKLIST),
    look("grep -n 'def \\|default_kwargs' markdown/test_tools.py", "assertMarkdownRenders"),
    write(NEW_TESTS, EXTENSION_TESTS),
    look(RUN_NEW_TESTS, "FAIL: test_loose_list"),
    look(f"printf '* [ ] a\\n\\n* b\\n' | {PYTHON} -m markdown", "<p>[ ] a</p>"),
    edit("markdown/extensions/tasklist.py", "            holder = item\n", LOOSE_ITEMS),
    look(RUN_NEW_TESTS, "\nOK"),
    look("grep -A 4 'entry-points' pyproject.toml", "abbr = "),
    edit("pyproject.toml", "toc = ", ENTRY_POINTS + "toc = "),
    comment("Extensions finished: strikethrough and tasklist, with tests and entry points."),
    # The server.
    look("grep -A 8 'def build_extension(' markdown/core.py", "ext_name"),
    write(PREVIEW, SERVER),
    write("examples/showcase.md", SHOWCASE),
    write("scripts/get.py", CLIENT),
    START,
    get("/showcase.html", '<code class="language-python">'),
    get("/missing.html", "status=404"),
    look("cat .preview/access.log", "200 /showcase.html\n404 /missing.html"),
    read_service("preview"),
    look("grep -n 'codehilite_conf' markdown/extensions/fenced_code.py", "use_pygments"),
    edit(PREVIEW, "'fenced_code']", "'fenced_code', 'codehilite']"),
    START,
    get("/showcase.html", '<span class="nb">print</span>'),
    get("/../README.html", "status=404"),
    comment("The preview server renders and highlights pages. Its cache is still to come."),
    # The cache.
    read(PREVIEW, 1, 28),
    edit(PREVIEW, "import argparse\n", "import argparse\nimport hashlib\n"),
    edit(PREVIEW, "class Handler(", CACHE + "class Handler("),
    edit(PREVIEW, "        self.answer(200, render(file.read_bytes()))\n", ANSWER_FROM_CACHE),
    START,
    get("/showcase.html > /dev/null", "cache=miss"),
    look("ls .preview/cache", ".html"),
    START,
    get("/showcase.html > /dev/null", "cache=hit"),
    edit("examples/showcase.md", "[ ] A cache", "[x] A cache\n- [ ] Reload on save"),
    get("/showcase.html | grep Reload", "cache=miss"),
    look("grep -c checked .preview/cache/*.html", ".html:3"),
    # The release.
    read("docs/changelog.md", 1, 14),
    edit("docs/changelog.md", "## [3.7]", CHANGELOG_ENTRY + "## [3.7]"),
    change(
        f"mkdir dist && {PYTHON} scripts/get.py {PORT} /showcase.html > dist/showcase.html",
        "cache=hit",
    ),
    look("sort .preview/access.log | uniq -c", "6 200 /showcase.html"),
    stop_service("preview"),
    look("cat dist/showcase.html", "Reload on save"),
    look(RUN_NEW_TESTS, "\nOK"),
    publish("dist/showcase.html"),
]

TASK = Task(
    name="markdown_preview",
    package="Markdown==3.7",
    wheels=["pygments==2.18.0"],
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
