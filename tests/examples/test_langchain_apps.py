import contextlib
import os
import tempfile
from functools import partial
from pathlib import Path

# Imported here once, and not in each forked worker.
import genai_prices.data  # noqa: F401
import langchain_openai  # noqa: F401
import openai.resources.chat
import openai.resources.responses  # noqa: F401

from examples import deep_agents_app, langgraph_app
from tests.examples.drilling import drill_strictly, every_scenario
from tests.support.model_server import Call, ModelServer, Reply
from tests.support.world import needs_sandbox

SECTIONS = "cost", "risks"


def clerk(request):
    if not request.tools:
        return Reply(f"Yes to {request.messages[-1]['content']}")
    questions = [Call("ask_expert", question=question) for question in ("Broken?", "In time?")]
    return [
        Reply(calls=[Call("look_up", order="A17"), *questions]),
        Reply(calls=[Call("refund", order="A17")]),
        Reply(" ".join(request.results)),
    ][request.turn]


def editor(request):
    if "task" not in request.tools:
        name = next(name for name in SECTIONS if f"Write {name}" in request.text)
        write = Call("write_file", file_path=f"/workspace/{name}.txt", content=f"The {name}.\n")
        return [Reply(calls=[write]), Reply("Written.")][request.turn]
    tasks = [Call("task", description=f"Write {name}", subagent_type="writer") for name in SECTIONS]
    return [
        Reply(calls=tasks),
        Reply(calls=[Call("execute", command="cat *.txt >> report.md")]),  # Twice would show.
        Reply(calls=[Call("publish", title="Tides")]),
        Reply(" ".join(request.results)),
    ][request.turn]


@contextlib.contextmanager
def world(script, variable):
    with tempfile.TemporaryDirectory() as directory, ModelServer(script) as server:
        record = Path(directory, "record")
        record.touch()
        os.environ |= server.env | {variable: str(record)}
        yield lambda: record.read_text().splitlines()


def effects_in(report):
    return {name for trial in report.trials for name in trial.effects_checked}


@every_scenario
def test_the_langgraph_example_passes_the_drill(scenarios):
    job, shop = langgraph_app.settle("Refund A17."), partial(world, clerk, "BANK")

    assert effects_in(drill_strictly(job, scenarios, seed=1, world=shop)) == {"refund"}


@needs_sandbox
@every_scenario
def test_the_deep_agents_example_passes_the_drill(scenarios):
    job, site = deep_agents_app.report("tides"), partial(world, editor, "SITE")

    assert effects_in(drill_strictly(job, scenarios, seed=1, world=site)) == {"publish"}
