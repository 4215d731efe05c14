"""The built-in agent passes the drill. Only its model is scripted."""

import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

import outlast
from outlast.agent import coding_agent
from tests.examples.drilling import drill_strictly, every_scenario
from tests.support.model_server import OPENAI, Call, ModelServer, Reply, replies
from tests.support.world import needs_sandbox

pytestmark = pytest.mark.long

# The edit and the command both leave other files if they run twice.
SCRIPT = (
    Reply(calls=[Call("edit_file", path="total.sh", old="1 + 1", new="1 + 1 + 1")]),
    Reply(
        calls=[
            Call("write_file", path="NOTES.md", content="The total was one short.\n"),
            Call("shell", command="sh total.sh | tee -a totals.log"),
        ]
    ),
    Reply(calls=[Call("announce", text="The total is 3.")]),
    Reply("Repaired."),
)


@contextmanager
def world():
    with TemporaryDirectory() as directory:
        board = Path(directory, "board")
        board.touch()
        with patch.dict(os.environ, BOARD=str(board)):
            yield lambda: board.read_text().splitlines()


async def find_announcement(text: str) -> str:
    if outlast.idempotency_key() not in Path(os.environ["BOARD"]).read_text():
        raise outlast.NotDone
    return "Announced."


@outlast.effect(reconcile=find_announcement)
async def announce(text: str) -> str:
    """Tell the team."""
    with Path(os.environ["BOARD"]).open("a") as board:
        print(outlast.idempotency_key(), text, file=board)
    return "Announced."


@pytest.fixture
def model(monkeypatch):
    with ModelServer(replies(*SCRIPT)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@needs_sandbox
@every_scenario
def test_the_agent_recovers_and_its_model_is_asked_only_in_the_first_run(
    scenarios, model, tmp_path
):
    (tmp_path / "total.sh").write_text("echo total=$((1 + 1))\n")
    job = coding_agent(OPENAI, tools=[announce])(goal="Repair the total.")

    report = drill_strictly(job, scenarios, seed=1, world=world, source=tmp_path)

    assert [request.turn for request in model.requests] == list(range(len(SCRIPT)))
    *_, command, announcement = model.requests[-1].results
    assert "total=3" in command
    assert announcement.startswith("Announced.")
    assert report.trials[0].effects_checked == ["announce"]
