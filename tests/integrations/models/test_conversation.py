"""The conversation of a run whose model call has failed, in each framework."""

import pytest
from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import outlast
from outlast.integrations.pydantic_ai import OutlastDurability
from tests.integrations.models.subjects import each_subject
from tests.support.model_server import Call, Refusal, Reply


@each_subject(streamed=False)
def test_a_tools_result_is_there_once_before_and_after_the_next_model_call_succeeds(trial):
    def results():
        messages = trial.world.ask("conversation")
        return [(m.tool_name, m.text) for m in messages if m.role == "tool"]

    with pytest.raises(Exception, match="No such model"):
        trial.run(Reply("", [Call("pay", order="A")]), Refusal(404, "No such model."))
    assert results() == [("pay", "receipt for A")]

    trial.resume(Reply("Paid."))
    assert results() == [("pay", "receipt for A")]


def test_each_call_of_an_unmarked_tool_gives_its_bare_result(world):
    def look_up(order: str) -> str:
        return f"found {order}"

    def model(messages, info):
        if len(messages) > 1:
            raise LookupError("No such model.")
        return ModelResponse([ToolCallPart("look_up", {"order": order}) for order in "AB"])

    abilities = [OutlastDurability()]
    agent = Agent(FunctionModel(model), name="clerk", tools=[look_up], capabilities=abilities)

    @outlast.task
    async def clerk() -> None:
        await agent.run("Look.")

    with pytest.raises(LookupError):
        outlast.run(clerk(), id=world.id)

    assert sorted(m.text for m in world.ask("conversation")[2:]) == ["found A", "found B"]
