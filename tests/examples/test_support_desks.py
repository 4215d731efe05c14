"""One support desk three times: on the OpenAI Agents SDK, over MCP, and with no framework."""

import contextlib
import os
import tempfile
from pathlib import Path

import genai_prices.data  # noqa: F401  Loaded once here, and not in each worker.
import openai.resources  # noqa: F401

from examples import mcp_app, openai_agents_app, openai_loop
from tests.examples.drilling import drill_strictly, every_scenario
from tests.support.model_server import Call, ModelServer, Reply

COMPLAINT = "Order A17 never came."
FIND = Call("find_order", order="A17")


def desk(*turns):
    """A world whose model asks for these calls, turn by turn. A sub-agent answers at once."""

    def script(request):
        if COMPLAINT not in request.text:
            return Reply("A refund is owed.")
        if request.turn < len(turns):
            return Reply(calls=turns[request.turn])
        return Reply(" / ".join(request.results))  # So the drill compares what the model saw.

    @contextlib.contextmanager
    def world():
        with tempfile.TemporaryDirectory() as directory, ModelServer(script) as server:
            bank = Path(directory, "bank")
            bank.touch()
            os.environ.update(server.env, BANK=str(bank))
            yield lambda: bank.read_text().splitlines()

    return world


def effects_in(report):
    return {name for trial in report.trials for name in trial.effects_checked}


@every_scenario
def test_the_openai_agents_example_passes_a_drill(scenarios):
    world = desk(
        [FIND, Call("track_parcel", order="A17"), Call("ask_policy", input="Lost?")],
        [Call("transfer_to_billing")],
        [Call("refund", order="A17", dollars=40)],
    )

    report = drill_strictly(openai_agents_app.support(COMPLAINT), scenarios, seed=1, world=world)

    assert effects_in(report) == {"refund"}


@every_scenario
def test_the_mcp_example_passes_a_drill(scenarios):
    world = desk([FIND, Call("investigate", question="Lost?")], [Call("refund", order="A17")])

    job = mcp_app.support(COMPLAINT)
    report = drill_strictly(job, scenarios, seed=2, world=world, canned=["ask"])

    assert effects_in(report) == {"shop.refund"}


@every_scenario
def test_the_example_with_no_framework_passes_a_drill(scenarios):
    questions = [Call("ask_policy", question=question) for question in ("Lost?", "Late?")]
    world = desk([FIND, *questions], [Call("refund", order="A17"), Call("unknown")])

    job = openai_loop.support(COMPLAINT)
    report = drill_strictly(job, scenarios, seed=3, world=world, canned=["ask"])

    assert effects_in(report) == {"pay_back"}
