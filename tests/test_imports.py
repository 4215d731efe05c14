"""What a new process loads. A module that only declares tasks must be quick to import."""

import subprocess
import sys

import pytest

import outlast

APP = """
import outlast

@outlast.step(retry=outlast.Retry(on=outlast.NotDone), limit=outlast.Limit("model", rate=5))
async def draft(topic: str) -> str: ...

@outlast.effect(undo=print)
def send(text: str) -> None: ...

@outlast.task
async def newsletter(topic: str) -> None:
    await outlast.shell("true")
"""

HEAVY = {
    *("pydantic", "pydantic_core", "pydantic_ai", "msgpack", "zstandard", "blake3", "cronsim"),
    *("apsw", "psycopg", "obstore", "opentelemetry", "prometheus_client", "rich", "typer"),
    *("outlast.store", "outlast.sandbox", "outlast.supervisor", "outlast.workspace"),
    *("outlast.state.entries", "outlast.runtime.encoding", "outlast.runtime.scheduling"),
    *("outlast.runtime.execution", "outlast.runtime.telemetry", "outlast.runtime.tracing"),
}


def words_printed_by(code, cwd=None):
    return set(subprocess.check_output([sys.executable, "-c", code], cwd=cwd, text=True).split())


def test_declaring_loads_no_heavy_module():
    loaded = words_printed_by(f"{APP}\nnewsletter('news')\nimport sys\nprint(*sys.modules)")

    assert "outlast.runtime.declaring" in loaded
    assert not loaded & HEAVY


def test_the_command_line_knows_the_built_in_calls_before_an_app_has_named_them(tmp_path):
    """Otherwise replay would take their records for those of steps that the code has lost."""
    (tmp_path / "app.py").write_text(APP)
    code = (
        "from outlast.cli.loading import load_task\n"
        "from outlast.runtime.declaring.definition import defined_names\n"
        "load_task('app.py:newsletter')\n"
        "print(*defined_names())"
    )

    assert words_printed_by(code, tmp_path) >= {"draft", "shell", "service", "memory.get"}


def test_a_star_import_gives_every_public_name():
    assert words_printed_by("from outlast import *\nprint(*dir())") >= {*outlast.__all__, "step"}


@pytest.mark.parametrize(
    ("package", "library", "extra"),
    [
        ("langgraph", "langgraph", "langgraph"),
        ("deepagents", "deepagents", "deepagents"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_an_integration_without_its_framework_names_the_extra(package, library, extra):
    code = f"import sys; sys.modules[{library!r}] = None; import outlast.integrations.{package}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.stderr.endswith(f"pip install '.[{extra}]'\n")
