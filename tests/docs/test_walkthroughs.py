import re
import subprocess
from contextlib import closing

import pytest

from tests.docs.pages import blocks
from tests.docs.reader import Reader
from tests.support.model_server import Call, ModelServer, Reply, replies
from tests.support.world import needs_sandbox

TESTED_ELSEWHERE = (
    "python3 -m venv",  # tests/cli/test_packaging.py
    "pip install",
    "outlast demo",  # tests/cli/test_demo.py
    "make demo",
    "make test",
    "export OUTLAST_TOKEN",  # tests/e2b
    "echo $OUTLAST_TOKEN",
    "outlast serve --e2b",
    "export E2B_",
    "export ANTHROPIC_API_KEY",  # The scripted model has its own.
    "outlast worker app.py --store postgresql:",  # tests/fleet
)


def follow(page, reader, change_code):
    with closing(reader):
        for language, text, _ in blocks(page, "python", "sh", "console"):
            if language == "console":
                reader.follow(text.replace("outlast serve", "outlast serve --port 0"))
            elif language == "sh":
                for command in text.splitlines():
                    if not command.startswith(TESTED_ELSEWHERE):
                        reader.run(command)
            elif text.startswith("# "):
                reader.save(text)
            else:
                change_code(text)


@needs_sandbox
@pytest.mark.long
def test_the_readme_works_from_top_to_bottom(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "sum.txt").write_text("2 + 2 = 5\n")
    fix = Call("edit_file", path="sum.txt", old="5", new="4")

    with ModelServer(replies(Reply(calls=[fix]), Reply("Fixed."))) as model:
        # Its one fragment, a framework's agent, runs in test_python_blocks.py.
        follow("README.md", Reader(tmp_path, model.env), change_code=lambda _: None)

    assert (tmp_path / "sum.txt").read_text() == "2 + 2 = 4\n"
    assert [file.read_text() for file in tmp_path.glob("*.refund")] == ["A17"]


@pytest.mark.long
def test_the_tutorial_prints_what_it_shows(tmp_path):
    def replace_refund(code):
        app, refund = tmp_path / "app.py", r"@outlast\.effect\n(.+\n)+"
        app.write_text(re.sub(refund, lambda _: code, app.read_text()))

    follow("docs/tutorial.md", Reader(tmp_path), replace_refund)
