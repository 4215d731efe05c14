"""Fix python-dotenv's parser, extend its expansions, and give its command line two commands."""

import shlex
from textwrap import dedent

from benchmarks.horizon.task import (
    PYTEST,
    PYTHON,
    Command,
    Received,
    Task,
    Turn,
    comment,
    edit,
    install,
    look,
    make_environment,
    python,
    read,
    write,
)

PARSER = "src/dotenv/parser.py"
MAIN = "src/dotenv/main.py"
VARIABLES = "src/dotenv/variables.py"
CLI = "src/dotenv/cli.py"

GOAL = """\
Work through this list for python-dotenv. The source is in src/, and the checks import it from \
there. Install click, which the command line needs. pytest and sh are in wheels/ too.

1. The parser must skip a byte order mark at the start of a file. `A= # note` must give an empty \
value, while `A=#fff` still gives `#fff`.
2. A single- or double-quoted value that ends in an escaped backslash must end at its closing \
quote, also when more quoted values follow. What `set_key` writes must read back unchanged, \
whatever backslashes and quotes it has. Then post a comment with the word "backslash".
3. Add two expansions. `${NAME:+text}` gives `text` if NAME is set and not empty, and otherwise \
nothing. `${NAME:?message}` gives NAME's value, but if that is unset or empty it raises \
`dotenv.MissingVariableError`, a `ValueError` whose text is `NAME: message`.
4. `dotenv get KEY` must print an empty line and exit with 0 if the value is empty. An unknown key \
still exits with 1. Any command that meets a `MissingVariableError` must print \
`Error: NAME: message` and exit with 1, with no traceback.
5. Add `dotenv check`. In the order of the file, it prints `line N: cannot parse` for each invalid \
statement and `line N: duplicate key KEY` for each repeat of a key. N is the line on which the \
statement's own text starts. It exits with 1 if it found any, and otherwise silently with 0.
6. Add `dotenv diff OTHER`. Sorted by key, it prints `- KEY` for a key that only the env file has, \
`+ KEY` for one that only the file OTHER has, and `~ KEY` if the unexpanded values differ. It \
never prints a value. It exits with 1 if there is a difference, and otherwise silently with 0.
7. Describe `dotenv check`, `dotenv diff`, `:+` and `:?` in README.md, and add a section \
`## [Unreleased]` to CHANGELOG.md. Add tests, and end with a comment that says "ready for review".\
"""

SHOW_PARSER_FAULTS = r"""
    import io, dotenv
    for text in "\ufeffA=1", "A= # note", "A=#fff":
        print(ascii(dotenv.dotenv_values(stream=io.StringIO(text))))
"""

SHOW_ROUND_TRIP = r"""
    import tempfile, dotenv
    values = {"DIR": "C:\\temp\\", "SHARE": "\\\\host", "NAME": "it's"}
    with tempfile.NamedTemporaryFile() as file:
        for key, value in values.items():
            dotenv.set_key(file.name, key, value)
        found = dict(dotenv.dotenv_values(file.name))
    print(found, "intact" if found == values else "damaged")
"""

EMPTY_BEFORE_COMMENT = """\
(sign,) = reader.read_regex(_equal_sign)
            # As in a shell, "#" starts a comment only after a space.
            is_comment = sign != "=" and reader.peek(1) == "#"
            value: Optional[str] = "" if is_comment else parse_value(reader)"""

OPERATOR_PATTERN = r"""
          | :\+(?P<alternative>[^\}]*)
          | :\?(?P<message>[^\}]*)"""

ALTERNATIVE = '''\
class Alternative(Atom):
    """`${name:+text}`"""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text

    def resolve(self, env: Mapping[str, Optional[str]]) -> str:
        return self.text if env.get(self.name) else ""


'''

REQUIRED = '''\
class MissingVariableError(ValueError):
    """A variable that `${name:?message}` requires is unset or empty."""


class Required(Atom):
    """`${name:?message}`"""

    def __init__(self, name: str, message: str) -> None:
        self.name = name
        self.message = message

    def resolve(self, env: Mapping[str, Optional[str]]) -> str:
        value = env.get(self.name)
        if not value:
            raise MissingVariableError(f"{self.name}: {self.message}")
        return value


'''

CHOOSE_ATOM = """\
if match["alternative"] is not None:
            yield Alternative(name, match["alternative"])
        elif match["message"] is not None:
            yield Required(name, match["message"])
        else:
            """

VALUE_TESTS = r"""import io

import pytest

import dotenv


def values(text):
    return dotenv.dotenv_values(stream=io.StringIO(text))


@pytest.mark.parametrize("text,expected", [
    ("\ufeffa=1", {"a": "1"}),
    ("a= # note\nb=#fff", {"a": "", "b": "#fff"}),
    ("a='x\\\\'\nb='y'", {"a": "x\\", "b": "y"}),
    ("a=1\nb=${a:+on}", {"a": "1", "b": "on"}),
    ("a=\nb=${a:+on}", {"a": "", "b": ""}),
    ("a=1\nb=${a:?needed}", {"a": "1", "b": "1"}),
])
def test_values(text, expected):
    assert values(text) == expected


def test_required_variable_is_empty():
    with pytest.raises(dotenv.MissingVariableError, match="a: needed"):
        values("a=\nb=${a:?needed}")
"""

REPORTING_GROUP = '''\
class ReportingGroup(click.Group):
    """Reports a missing variable without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MissingVariableError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=ReportingGroup)'''

CLI_IMPORTS = """\
from .parser import parse_stream
from .variables import MissingVariableError
"""

CHECK_COMMAND = '''\
@cli.command()
@click.pass_context
def check(ctx: click.Context) -> None:
    """Report invalid statements and duplicate keys."""
    problems, seen = [], []
    with stream_file(ctx.obj['FILE']) as stream:
        for binding in parse_stream(stream):
            line = binding.original.line
            if binding.error:
                problems.append(f'line {line}: cannot parse')
            elif binding.key in seen:
                problems.append(f'line {line}: duplicate key {binding.key}')
            elif binding.key is not None:
                seen.append(binding.key)
    for problem in problems:
        click.echo(problem)
    ctx.exit(1 if problems else 0)


'''

SKIP_BLANK_LINES = r"""text, line = binding.original
            # The parser counts the blank lines before a statement as part of it.
            line += text[:len(text) - len(text.lstrip())].count('\n')"""

DIFF_COMMAND = '''\
@cli.command()
@click.pass_context
@click.argument('other', type=click.Path())
def diff(ctx: click.Context, other: Any) -> None:
    """Name the keys that differ in another file, without their values."""
    with stream_file(ctx.obj['FILE']) as stream:
        ours = dotenv_values(stream=stream, interpolate=False)
    with stream_file(other) as stream:
        theirs = dotenv_values(stream=stream, interpolate=False)
    for key in sorted(ours.keys() | theirs.keys()):
        if key not in theirs:
            click.echo(f'- {key}')
        elif key not in ours:
            click.echo(f'+ {key}')
        elif ours[key] != theirs[key]:
            click.echo(f'~ {key}')
    ctx.exit(0 if dict(ours) == dict(theirs) else 1)


'''

COMMAND_TESTS = r"""import pytest

from dotenv.cli import cli as dotenv_cli


@pytest.mark.parametrize("text,arguments,status,output", [
    ("a=", ["get", "a"], 0, "\n"),
    ("a=\nb=${a:?needed}", ["list"], 1, "Error: a: needed\n"),
    ("a=1\n# one\n# two\n", ["check"], 0, ""),
    ("a=1\n\na=2\nb c\n", ["check"], 1, "line 3: duplicate key a\nline 4: cannot parse\n"),
    ("b=2\na=1", ["diff", "other"], 0, ""),
    ("b=3\nc=4", ["diff", "other"], 1, "+ a\n~ b\n- c\n"),
])
def test_command(cli, dotenv_path, text, arguments, status, output):
    dotenv_path.write_text(text)
    with open("other", "w") as other:
        other.write("a=1\nb=2\n")

    result = cli.invoke(dotenv_cli, ["--file", str(dotenv_path), *arguments])

    assert (result.exit_code, result.output) == (status, output)
"""

COMMAND_DOCS = """\
`dotenv check` reports invalid statements and duplicate keys. `dotenv diff OTHER` names the
keys that another file lacks (`-`), adds (`+`) or changes (`~`), and shows no values. Both
exit with 1 if they find anything.

"""

EXPANSION_DOCS = """\
`${NAME:+text}` gives `text` only if `NAME` is set and not empty. `${NAME:?message}` gives
the value of `NAME`, and raises `MissingVariableError` if that is unset or empty.

"""

CHANGES = """\
## [Unreleased]

* Add `dotenv check`, `dotenv diff`, `${NAME:+text}` and `${NAME:?message}`.
* Skip a byte order mark, and read `A= # note` as an empty value.
* Keep backslashes intact in `set_key`. One that ends a quoted value must now be escaped.
* Let `dotenv get` succeed for an empty value.

"""

CHECK_PRELUDE = """\
import io, os, pathlib, sys, tempfile
sys.path.insert(0, "src")
import dotenv

def values(text):
    return dict(dotenv.dotenv_values(stream=io.StringIO(text)))

def command(text, *arguments):
    from click.testing import CliRunner
    from dotenv.cli import cli
    with tempfile.TemporaryDirectory() as directory:
        path = pathlib.Path(directory, ".env")
        path.write_text(text)
        result = CliRunner().invoke(cli, ["-f", str(path), *arguments], catch_exceptions=False)
    return result.exit_code, result.output
"""


def add_before(path: str, anchor: str, text: str) -> Turn:
    return edit(path, anchor, text + anchor)


def run_code(code: str, expect: str) -> Turn:
    return look(f"PYTHONPATH=src {PYTHON} -B -c {shlex.quote(dedent(code))}", expect)


def run_dotenv(text: str, arguments: str, expect: str) -> Turn:
    """Runs the command line on an env file that holds `text`."""
    dotenv = f"PYTHONPATH=src {PYTHON} -B -m dotenv -f /dev/stdin {arguments}"
    return look(f"printf {shlex.quote(text)} | {dotenv}", expect)


def run_tests(arguments: str) -> Turn:
    return look(f"PYTHONPATH=src {PYTHON} -B -m pytest -q -p no:cacheprovider {arguments}")


def on_source(title: str, code: str) -> Command:
    """A check of the code in src/, which can call `values` and `command`."""
    return python(title, CHECK_PRELUDE + dedent(code))


CHECKLIST = [
    on_source(
        "A byte order mark and a comment are not taken for data",
        r"""
        assert values("\ufeffA=1\nB=2") == {"A": "1", "B": "2"}
        assert values("A= # note\nB=#fff\nC=1 # note") == {"A": "", "B": "#fff", "C": "1"}
        """,
    ),
    on_source(
        "Backslashes survive quoting",
        r"""
        for quote in "'", '"':
            assert values("A=|x\\\\|\nB=|y|".replace("|", quote)) == {"A": "x\\", "B": "y"}
        wanted = {"A": "C:\\temp\\", "B": "\\\\host", "C": "it\\'s", "D": "it's"}
        with tempfile.NamedTemporaryFile() as file:
            for key, value in wanted.items():
                dotenv.set_key(file.name, key, value)
            assert dotenv.dotenv_values(file.name) == wanted
        """,
    ),
    Received("The parser's fixes are reported", "comment", "backslash"),
    on_source(
        "The expansions :+ and :? work",
        r"""
        assert values("A=1\nE=\nB=${A:+x}${E:+y}${UNSET:+z}${UNSET:-d}${A:?no}")["B"] == "xd1"
        for name in "E", "UNSET":
            try:
                values("E=\nB=${%s:?set it}" % name)
            except ValueError as error:
                assert isinstance(error, dotenv.MissingVariableError)
                assert str(error) == name + ": set it"
            else:
                sys.exit("A missing variable was accepted.")
        """,
    ),
    on_source(
        "The command line handles empty and missing values",
        r"""
        assert command("A=", "get", "A") == (0, "\n")
        assert command("A=", "get", "B")[0] == 1
        for arguments in ["list"], ["get", "A"], ["run", "true"]:
            assert command("A=${UNSET:?set it}", *arguments) == (1, "Error: UNSET: set it\n")
        """,
    ),
    on_source(
        "dotenv check and dotenv diff report what they find",
        r"""
        assert command("A=1\n# one\n# two\nB=2\n", "check") == (0, "")
        problems = "line 4: duplicate key A\nline 6: cannot parse\n"
        assert command("A=1\n\n\nA=2\n\nnot valid\n", "check") == (1, problems)
        with tempfile.NamedTemporaryFile("w") as other:
            print("B=2\nC=3\nD=${C}", file=other, flush=True)
            assert command("D=${C}\nC=4\nA=1", "diff", other.name) == (1, "- A\n+ B\n~ C\n")
            assert command("C=3\nD=${C}\nB='2'", "diff", other.name) == (0, "")
        """,
    ),
    python(
        "The README and the changelog describe the changes",
        """
        import pathlib
        readme = pathlib.Path("README.md").read_text()
        assert all(name in readme for name in ("dotenv check", "dotenv diff", ":+", ":?"))
        assert "## [Unreleased]" in pathlib.Path("CHANGELOG.md").read_text()
        """,
    ),
    Received("The work is handed over", "comment", "ready for review"),
]

SOLUTION = [
    look("ls . src/dotenv tests wheels", "parser.py"),
    look("grep -n -A3 'extras_require\\|entry_points' setup.py", "click"),
    read(PARSER, 7, 20),
    read(PARSER, 60, 22),
    read(PARSER, 115, 42),
    look("cat tests/conftest.py; grep -n '^import' tests/test_main.py", "import sh"),
    make_environment(),
    install("click", "pytest", "sh"),
    # The parser
    run_code(SHOW_PARSER_FAULTS, "'# note'"),
    edit(PARSER, "stream.read()", r're.sub("^\ufeff", "", stream.read())'),
    edit(
        PARSER,
        "reader.read_regex(_equal_sign)\n            value: Optional[str] = parse_value(reader)",
        EMPTY_BEFORE_COMMENT,
    ),
    run_code(SHOW_ROUND_TRIP, "damaged"),
    look(f"grep -n -B6 -A6 'value_to_set.replace' {MAIN}", "quote_mode"),
    edit(MAIN, "value_to_set.replace(", r'value_to_set.replace("\\", "\\\\").replace('),
    run_code(SHOW_ROUND_TRIP, "damaged"),
    edit(PARSER, r"(?:\\'|[^'])", r"(?:\\[\s\S]|[^'\\])"),
    edit(PARSER, r'(?:\\"|[^"])', r'(?:\\[\s\S]|[^"\\])'),
    run_code(SHOW_ROUND_TRIP, "intact"),
    run_tests("tests/test_parser.py tests/test_main.py::test_set_key"),
    comment("Fixed in the parser: the byte order mark, `A= # note`, and a backslash in quotes."),
    # The expansions
    read(VARIABLES, 1, 28),
    read(VARIABLES, 62, 25),
    edit(VARIABLES, r"(?P<default>[^\}]*)", r"(?P<default>[^\}]*)" + OPERATOR_PATTERN),
    add_before(VARIABLES, "def parse_variables(", ALTERNATIVE),
    add_before(VARIABLES, "def parse_variables(", REQUIRED),
    add_before(VARIABLES, "yield Variable(", CHOOSE_ATOM),
    look("head -n 6 src/dotenv/__init__.py; tail -n 9 src/dotenv/__init__.py", "__all__"),
    edit(
        "src/dotenv/__init__.py",
        "unset_key)\n",
        "unset_key)\nfrom .variables import MissingVariableError\n",
    ),
    add_before("src/dotenv/__init__.py", "'load_dotenv',", "'MissingVariableError',\n           "),
    write("tests/test_values.py", VALUE_TESTS),
    run_dotenv(r"A=1\nB=${A:+on}-${A:?needed}\n", "get B", "on-1"),
    comment("The expansions `:+` and `:?` work. The command line is next."),
    # The command line
    read(CLI, 108, 16),
    edit(CLI, "if stored_value:", "if stored_value is not None:"),
    run_dotenv(r"A=${TOKEN:?needed}\n", "list 2>&1 | tail -n 4", "MissingVariableError"),
    read(CLI, 15, 22),
    add_before(CLI, "from .version import", CLI_IMPORTS),
    edit(CLI, "@click.group()", REPORTING_GROUP),
    run_dotenv(r"A=${TOKEN:?needed}\n", "list", "Error: TOKEN: needed"),
    read(CLI, 60, 18),
    add_before(CLI, "def run_command(", CHECK_COMMAND),
    run_dotenv(r"A=1\n\n\nA=2\n", "check", "line 2: duplicate key A"),
    look(f"grep -n -A3 'reader.set_mark()' {PARSER}", "_multiline_whitespace"),
    edit(CLI, "line = binding.original.line", SKIP_BLANK_LINES),
    run_dotenv(r"A=1\n\n\nA=2\n", "check", "line 4: duplicate key A"),
    add_before(CLI, "def run_command(", DIFF_COMMAND),
    write("tests/test_commands.py", COMMAND_TESTS),
    run_tests("tests/test_commands.py tests/test_values.py tests/test_variables.py"),
    # The documentation
    look("grep -n '^##' README.md", "Variable expansion"),
    read("README.md", 137, 22),
    add_before("README.md", "Run `dotenv --help`", COMMAND_DOCS),
    add_before("README.md", "## Related Projects", EXPANSION_DOCS),
    read("CHANGELOG.md", 1, 12),
    add_before("CHANGELOG.md", "## [1.0.1]", CHANGES),
    comment("`dotenv check` and `dotenv diff` are in, with tests and docs: ready for review."),
]

TASK = Task(
    name="dotenv_fixes",
    package="python-dotenv==1.0.1",
    wheels=["click==8.1.7", "sh==2.1.0", *PYTEST],
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
