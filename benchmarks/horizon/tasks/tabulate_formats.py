"""Add output formats and options to tabulate, then build a release and publish it."""

import shlex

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
    publish,
    python,
    read,
    write,
)

GOAL = """\
Prepare tabulate 0.10.0 and publish it. Comment on your progress as you go.

1. Add the format `csv`, and list it in `tabulate_formats`. Cells are formatted as usual \
(`floatfmt`, `missingval`) but not padded. They are quoted as by Python's `csv` module. The \
headers, if any, come first. Lines are joined with "\\n", with none at the end.
2. Add and list the format `jsonl`: a line for each row, as `json.dumps` writes it by default. A \
row is an object keyed by the headers, or an array if there are none. Values keep their types, \
and what JSON cannot hold becomes its `str`.
3. Add the keyword arguments `sortby=None` and `reverse=False` to `tabulate()`, after the \
existing ones. `sortby` is a header or a column's index, and anything else raises `ValueError`. \
Numbers, and strings that are numbers, sort by value and before other text. `None` comes last, \
also with `reverse=True`.
4. Add `limit=None` after those. It keeps only the first so many rows, after sorting. A negative \
one raises `ValueError`.
5. The command line gets `--sort COLUMN` (a header, or an index if it is all digits), `--reverse` \
and `--limit N`, all shown by `--help`. A bad column or limit exits with 2 and no traceback. Also \
mend `--output FILE`, which fails today though `-o FILE` works.
6. Install pytest. Write at least eight passing tests in `test/test_export.py`. Mention `jsonl`, \
`sortby` and `--limit` in README.md, and add a line for 0.10.0 to CHANGELOG.
7. Make `tabulate.__version__` "0.10.0". Change the build backend to flit_core, which is in \
`wheels/`, and build `dist/tabulate-0.10.0-py3-none-any.whl`.
8. Publish that wheel."""

SOURCE = "tabulate/__init__.py"
WHEEL = "tabulate-0.10.0-py3-none-any.whl"

# New functions go in above this one.
NEXT_FUNCTION = "def _expand_numparse("

CSV_WRITER = '''\
def _write_csv(headers, rows):
    """Join cells that are already formatted, quoting those that need it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\\n")
    if headers:
        writer.writerow(headers)
    writer.writerows(rows)
    return text.getvalue()[:-1]


'''

CSV_BRANCH = """\
    if tablefmt == "csv":
        return _write_csv(headers, zip(*cols))

    # align columns
"""

JSONL_WRITER = '''\
def _write_jsonl(headers, rows):
    """Write each row as a line of JSON: an object if there are headers, or else an array."""
    records = (dict(zip(headers, row)) if headers else list(row) for row in rows)
    return "\\n".join(json.dumps(record) for record in records)


'''

FIRST_LAYOUT_STEP = "    if maxcolwidths is not None:\n"

JSONL_BRANCH = """\
    if tablefmt == "jsonl":
        return _write_jsonl(headers, list_of_lists)

"""

SORTING = '''\
def _sort_key(value):
    return str(value)


def _sort_rows(rows, headers, sortby, reverse):
    """Sort by the column with this header or index. Rows with no value there go last."""
    column = headers.index(sortby) if sortby in headers else sortby
    width = max(map(len, [headers, *rows]))
    if not isinstance(column, int) or not 0 <= column < width:
        raise ValueError(f"cannot sort by {sortby!r}: there is no such column")
    present, missing = [], []
    for row in rows:
        has_value = column < len(row) and row[column] is not None
        (present if has_value else missing).append(row)
    present.sort(key=lambda row: _sort_key(row[column]), reverse=reverse)
    return present + missing


'''

SORT_KEY = '''\
def _sort_key(value):
    """Order numbers by value, and before text."""
    if _isnumber(value):
        return 0, float(value)
    return 1, str(value)
'''

SORT_BRANCH = """\
    if sortby is not None:
        list_of_lists = _sort_rows(list_of_lists, headers, sortby, reverse)
        separating_lines = None  # the groups that they marked are mixed now

"""

LIMIT_BRANCH = """\
    if limit is not None:
        if limit < 0:
            raise ValueError(f"limit must be 0 or more, not {limit}")
        list_of_lists = list_of_lists[:limit]
        separating_lines = [
            at for above, at in enumerate(separating_lines or []) if at - above < limit
        ]

"""

LONG_OPTIONS = """\
"align=", "format="]
            + ["sort=", "reverse", "limit="],"""

HELP_BRANCH = '        elif opt in ["-h", "--help"]:\n'

OPTION_BRANCHES = """\
        elif opt == "--sort":
            selection["sortby"] = int(value) if value.isdecimal() else value
        elif opt == "--reverse":
            selection["reverse"] = True
        elif opt == "--limit":
            if not value.isdecimal():
                print("--limit takes a number of rows, not %s" % value, file=sys.stderr)
                sys.exit(2)
            selection["limit"] = int(value)
"""

# Both of `_main`'s calls and `_pprint_file`'s own end with this argument, on a line of its own.
PASS_SELECTION = (
    r"sed -i -e 's/^\( *\)colalign=colalign,$/&\n\1**selection,/'"
    f" -e 's/file, colalign):$/file, colalign, **selection):/' {SOURCE}"
)

MAIN = '''\
def _main():
    """Run the command line, and report a bad value without a traceback."""
    import sys

    try:
        _run_command()
    except ValueError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _run_command():
'''

FORMAT_HELP = "    -f FMT, --format FMT "

OPTIONS_HELP = """\
    --sort COLUMN             sort rows by a header, or by an index from 0
    --reverse                 sort in descending order
    --limit N                 print only the first N rows
"""

TESTS = '''\
"""The csv and jsonl formats, and the choice of rows."""

from datetime import date

import pytest

from tabulate import SEPARATING_LINE, _main, tabulate

MOONS = [["Mars", 2], ["Pluto", None], ["Neptune", 16], ["Earth", 1]]


def names(**options):
    lines = tabulate(MOONS, ["name", "moons"], "csv", **options).splitlines()
    return [line.split(",")[0] for line in lines[1:]]


def test_csv_quotes():
    assert tabulate([["a,b", 'c"d']], tablefmt="csv") == '"a,b","c""d"'


def test_csv_formats_numbers():
    assert tabulate([[1.5]], tablefmt="csv", floatfmt=".2f") == "1.50"


def test_jsonl_keeps_types():
    assert tabulate([[1, None]], ["a", "b"], "jsonl") == '{"a": 1, "b": null}'


def test_jsonl_writes_dates_as_text():
    assert tabulate([[date(2020, 1, 2)]], tablefmt="jsonl") == '["2020-01-02"]'


def test_numbers_sort_by_value():
    assert names(sortby="moons") == ["Earth", "Mars", "Neptune", "Pluto"]


def test_missing_values_stay_last_in_reverse():
    assert names(sortby=1, reverse=True) == ["Neptune", "Mars", "Earth", "Pluto"]


def test_limit_follows_sorting():
    assert names(sortby="name", limit=1) == ["Earth"]


def test_limit_drops_later_separating_lines():
    assert tabulate([[1], SEPARATING_LINE, [2]], limit=1) == tabulate([[1]])


def test_command_line_refuses_an_unknown_column(tmp_path, monkeypatch):
    (tmp_path / "in").write_text("a 1\\n")
    options = ["--sort", "size", "--output", str(tmp_path / "out")]
    monkeypatch.setattr("sys.argv", ["tabulate", *options, str(tmp_path / "in")])
    with pytest.raises(SystemExit, match="2"):
        _main()
    assert (tmp_path / "out").read_text() == ""
'''

LAST_PARAMETER = '        ("maxheadercolwidths", None),\n'

NEW_PARAMETERS = """\
        ("sortby", None),
        ("reverse", False),
        ("limit", None),
"""

MANUAL = """\
### Exporting, sorting and limiting

The formats `csv` and `jsonl` are for other programs to read, and have no padding.
`sortby` takes a header or a column's index, and `reverse` turns the order around.
`limit` keeps the first rows, after sorting.

```pycon
>>> moons = [["Earth", 1], ["Mars", 2]]
>>> print(tabulate(moons, ["name", "moons"], "jsonl", sortby="moons", reverse=True, limit=1))
{"name": "Mars", "moons": 2}
```

### ANSI support
"""

RELEASE_NOTE = """\
- 0.10.0: New output formats: `csv`, `jsonl`.
  New options, also on the command line: `sortby`, `reverse`, `limit`.
  Fix `--output`. Build with flit_core."""

VERSION = """\
__version__ = version = "0.10.0"
__version_tuple__ = version_tuple = (0, 10, 0)
"""

USE_FLIT = (
    "sed -i -e 's/^requires = .*/requires = [\"flit_core>=3.4,<4\"]/'"
    " -e 's/setuptools.build_meta/flit_core.buildapi/'"
    " -e 's/^dynamic = .*/version = \"0.10.0\"/'"
    " -e '/^.tool.setuptools.$/,$d' pyproject.toml"
)

# With a fixed date, every build gives the same bytes.
BUILD = f"SOURCE_DATE_EPOCH=1700000000 {PYTHON} -m flit_core.wheel"

TRY_WHEEL = f"""\
{PYTHON} -I -c "import sys; sys.path.insert(0, 'dist/{WHEEL}'); import tabulate
print(tabulate.__file__, tabulate.__version__, 'jsonl' in tabulate.tabulate_formats)"
"""

CHECK_CSV = r"""
from tabulate import tabulate, tabulate_formats
assert "csv" in tabulate_formats
rows = [["a,b", 1.5], ['c"d', None], ["e\nf", 100.0]]
text = tabulate(rows, ["x", "y"], "csv", floatfmt=".2f", missingval="?")
assert text == 'x,y\n"a,b",1.50\n"c""d",?\n"e\nf",100.00', text
"""

CHECK_JSONL = r"""
from datetime import date
from tabulate import tabulate, tabulate_formats
assert "jsonl" in tabulate_formats
text = tabulate([[1, None], ["2", True]], ["a", "b"], "jsonl")
assert text == '{"a": 1, "b": null}\n{"a": "2", "b": true}', text
assert tabulate([[date(2020, 1, 2), 1.5]], tablefmt="jsonl") == '["2020-01-02", 1.5]'
"""

WITH_ORDER = """
from tabulate import tabulate
def order(**options):
    rows = [["a", "10"], ["b", None], ["c", "many"], ["d", 9]]
    lines = tabulate(rows, ["name", "count"], "plain", **options).splitlines()
    return "".join(line[0] for line in lines[1:])
def refuses(**options):
    try:
        order(**options)
    except ValueError:
        return True
"""

CHECK_SORT = """
assert order(sortby="count") == "dacb"
assert order(sortby=1, reverse=True) == "cadb"
assert refuses(sortby="size") and refuses(sortby=2)
"""

CHECK_LIMIT = """
assert order(limit=2) == "ab"
assert order(sortby="count", limit=2) == "da"
assert order(limit=0) == "" and order(limit=9) == "abcd"
assert refuses(limit=-1)
"""

CHECK_COMMAND_LINE = r"""
import subprocess, sys, tempfile
def run(*options):
    command = [sys.executable, "-c", "import tabulate; tabulate._main()", "-1", *options]
    return subprocess.run(command, input="k v\na 9\nb 10\n", capture_output=True, text=True)
with tempfile.NamedTemporaryFile("r") as file:
    run("-f", "csv", "--sort", "1", "--reverse", "--limit", "1", "--output", file.name)
    assert file.read() == "k,v\nb,10\n"
for refused in run("--sort", "size"), run("--limit", "few"):
    assert refused.returncode == 2 and "Traceback" not in refused.stderr
usage = run("--help").stdout
assert all(option in usage for option in ["--sort", "--reverse", "--limit"])
"""

CHECK_TESTS_AND_MANUAL = """
import contextlib, io, re
manual = open("README.md", encoding="utf-8").read()
assert all(word in manual for word in ["jsonl", "sortby", "--limit"])
assert "0.10.0" in open("CHANGELOG").read()
import pytest
with contextlib.redirect_stdout(io.StringIO()) as report:
    assert pytest.main(["-q", "-p", "no:cacheprovider", "test/test_export.py"]) == 0
assert int(re.search("([0-9]+) passed", report.getvalue())[1]) >= 8
"""

CHECK_WHEEL = f"""
import sys, zipfile
assert b"flit" in zipfile.ZipFile("dist/{WHEEL}").read("tabulate-0.10.0.dist-info/WHEEL")
sys.path.insert(0, "dist/{WHEEL}")
import tabulate
assert ".whl" in tabulate.__file__ and tabulate.__version__ == "0.10.0"
assert tabulate.tabulate([[2], [1]], tablefmt="jsonl", sortby=0, limit=1) == "[1]"
"""

TEST = f"{PYTHON} -m pytest -q -p no:cacheprovider --tb=line"
COMMAND = rf"printf 'name moons\nMars 2\nNeptune 16\nEarth 1\n' | {PYTHON} {SOURCE} -1"
MOONS = "[['Mars', 2], ['Neptune', 16], ['Earth', 1]], ['name', 'moons']"


def show(arguments: str) -> str:
    """The shell command that prints what `tabulate` makes of these arguments."""
    code = f"import datetime; from tabulate import tabulate; print(tabulate({arguments}))"
    return f"{PYTHON} -c {shlex.quote(code)}"


SHOW_DATE = show("[[datetime.date(2020, 1, 2), 3]], ['day', 'n'], 'jsonl'")

TASK = Task(
    name="tabulate_formats",
    package="tabulate==0.9.0",
    wheels=[*PYTEST, "flit_core==3.10.1"],
    goal=GOAL,
    checklist=[
        python("The csv format", CHECK_CSV),
        python("The jsonl format", CHECK_JSONL),
        python("Rows are sorted", WITH_ORDER + CHECK_SORT),
        python("Rows are limited", WITH_ORDER + CHECK_LIMIT),
        python("The command line has the new options", CHECK_COMMAND_LINE),
        python("New tests pass, and the docs have the new features", CHECK_TESTS_AND_MANUAL),
        python("The wheel is built, and works", CHECK_WHEEL),
        Received("The wheel is published", "publish", WHEEL),
    ],
    solution=[
        look("ls . tabulate test wheels", "test_api.py"),
        read("pyproject.toml"),
        look(f"grep -n -E '^(def (tabulate|_main|_format)|tabulate_formats)' {SOURCE}", "_main"),
        read(SOURCE, 1552, 18),
        read(SOURCE, 2044, 22),
        read(SOURCE, 2145, 28),
        make_environment(),
        install("pytest", "flit_core"),
        # The two formats.
        edit(SOURCE, "import io\n", "import csv\nimport io\nimport json\n"),
        edit(SOURCE, NEXT_FUNCTION, CSV_WRITER + JSONL_WRITER + NEXT_FUNCTION),
        edit(SOURCE, "    # align columns\n", CSV_BRANCH),
        edit(
            SOURCE,
            "list(sorted(_table_formats.keys()))",
            'sorted([*_table_formats, "csv", "jsonl"])',
        ),
        look(show("[['a,b', 1.5]], ['x', 'y'], 'csv', floatfmt='.2f'"), 'x,y\n"a,b",1.50'),
        edit(SOURCE, FIRST_LAYOUT_STEP, JSONL_BRANCH + FIRST_LAYOUT_STEP),
        look(SHOW_DATE, "not JSON serializable"),
        edit(SOURCE, "json.dumps(record)", "json.dumps(record, default=str)"),
        look(SHOW_DATE, '{"day": "2020-01-02", "n": 3}'),
        comment("The csv and jsonl formats work. Sorting and a limit on rows are next."),
        # Sorting and the limit.
        look(f"grep -A 18 '^def _remove_separating_lines' {SOURCE}", "_reinsert"),
        edit(
            SOURCE,
            "    maxheadercolwidths=None,\n",
            "    maxheadercolwidths=None,\n    sortby=None,\n    reverse=False,\n    limit=None,\n",
        ),
        edit(SOURCE, NEXT_FUNCTION, SORTING + NEXT_FUNCTION),
        edit(SOURCE, JSONL_BRANCH, SORT_BRANCH + JSONL_BRANCH),
        look(show(f"{MOONS}, 'csv', sortby='moons'"), "Earth,1\nNeptune,16\nMars,2"),
        look(f"grep -A 20 '^def _isnumber(' {SOURCE}", "float"),
        edit(SOURCE, "def _sort_key(value):\n    return str(value)\n", SORT_KEY),
        look(show(f"{MOONS}, 'csv', sortby='moons'"), "Earth,1\nMars,2\nNeptune,16"),
        edit(SOURCE, JSONL_BRANCH, LIMIT_BRANCH + JSONL_BRANCH),
        look(show(f"{MOONS}, 'csv', sortby=1, reverse=True, limit=1"), "moons\nNeptune,16"),
        # The command line.
        look(f"grep -A 32 'usage = textwrap' {SOURCE}", "getopt"),
        edit(SOURCE, '"align=", "format="],', LONG_OPTIONS),
        edit(SOURCE, '"header", "output",', '"header", "output=",'),
        edit(SOURCE, '    outfile = "-"\n', '    outfile = "-"\n    selection = {}\n'),
        edit(SOURCE, HELP_BRANCH, OPTION_BRANCHES + HELP_BRANCH),
        look(f"tail -n 46 {SOURCE}", "def _pprint_file"),
        change(PASS_SELECTION),
        look(f"{COMMAND} -f csv --sort moons --reverse --limit 2", "Neptune,16\nMars,2"),
        look(f"{COMMAND} --sort size", "Traceback"),
        edit(SOURCE, "def _main():\n", MAIN),
        edit(SOURCE, "_main.__doc__", "_run_command.__doc__"),
        edit(SOURCE, FORMAT_HELP, OPTIONS_HELP + FORMAT_HELP),
        look(f"{COMMAND} --sort size", "exit code 2"),
        comment("--sort, --reverse and --limit are in, and --output takes its file name again."),
        # Tests and docs.
        write("test/test_export.py", TESTS),
        look(f"{TEST} test/test_export.py test/test_api.py", "1 failed, 11 passed"),
        read("test/test_api.py", 25, 32),
        edit("test/test_api.py", LAST_PARAMETER, LAST_PARAMETER + NEW_PARAMETERS),
        look("grep -n '^###' README.md; head -n 3 CHANGELOG", "ANSI support"),
        edit("README.md", "### ANSI support\n", MANUAL),
        edit("README.md", FORMAT_HELP, OPTIONS_HELP + FORMAT_HELP),
        edit("CHANGELOG", "- 0.9.1: Future version.", RELEASE_NOTE),
        # The release.
        read("tabulate/version.py"),
        write("tabulate/version.py", VERSION),
        change(USE_FLIT),
        look(f"{TEST} test/test_api.py test/test_export.py", "12 passed"),
        change(BUILD, WHEEL),
        look(f"{PYTHON} -m zipfile -l dist/{WHEEL}", "entry_points.txt"),
        look(TRY_WHEEL, ".whl/tabulate/__init__.py 0.10.0 True"),
        publish(f"dist/{WHEEL}"),
    ],
)
