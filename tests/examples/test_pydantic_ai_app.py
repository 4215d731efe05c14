import contextlib
import os
import tempfile
from pathlib import Path

# Imported here once, and not in each forked worker.
import openai.resources.responses  # noqa: F401
import pydantic_ai.models.openai  # noqa: F401

from examples import pydantic_ai_app
from tests.examples.drilling import drill_strictly, every_scenario
from tests.support.model_server import Call, ModelServer, Reply

QUESTIONS = [Call("ask_expert", question=question) for question in ("Broken?", "In time?")]
CLERK = [
    Reply(calls=[Call("look_up", order="A17"), *QUESTIONS]),
    Reply(calls=[Call("refund", order="A17"), Call("file_note", text="It was broken.")]),
]


def script(request):
    if not request.tools:
        return Reply(f"Yes to {request.messages[-1]['content']}")
    return [*CLERK, Reply(" ".join(request.results))][request.turn]


@contextlib.contextmanager
def shop():
    with tempfile.TemporaryDirectory() as directory, ModelServer(script) as server:
        bank = Path(directory, "bank")
        bank.touch()
        os.environ |= server.env | {"BANK": str(bank)}
        yield lambda: bank.read_text().splitlines()


@every_scenario
def test_the_example_passes_the_drill(scenarios):
    report = drill_strictly(pydantic_ai_app.settle("Refund A17."), scenarios, seed=1, world=shop)

    assert {name for trial in report.trials for name in trial.effects_checked} == {"refund"}
