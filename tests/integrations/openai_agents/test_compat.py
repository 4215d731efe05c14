"""A failure here means that the OpenAI Agents SDK has changed what `_compat.py` relies on."""

import asyncio

import pytest
from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelBehaviorError,
    Runner,
    ToolTimeoutError,
    function_tool,
)
from agents.tool import _consume_function_tool_default_failure
from agents.tool_context import ToolContext

from outlast.integrations.openai_agents import _compat


async def invert(number: int) -> float:
    return 1 / number


def context_for(arguments):
    return ToolContext(None, tool_name="invert", tool_call_id="1", tool_arguments=arguments)


def call(tool, arguments):
    return asyncio.run(_compat.call_tool(tool, context_for(arguments), arguments))


def test_decorated_tools_handmade_tools_and_agents_are_told_apart():
    decorated = function_tool(invert)
    by_hand = FunctionTool("invert", "", {}, lambda context, text: invert(int(text)))
    agent = Agent("helper").as_tool("helper", "Helps.")

    assert [_compat.decorated_function(tool) for tool in (decorated, by_hand)] == [invert, None]
    assert [_compat.handles_failures(tool) for tool in (decorated, by_hand)] == [True, False]
    assert [_compat.is_agent(tool) for tool in (decorated, by_hand, agent)] == [False, False, True]


def test_a_raising_copy_raises_and_the_original_words_the_error():
    tool = function_tool(invert, failure_error_function=lambda context, error: "Failed.")

    with pytest.raises(ZeroDivisionError) as raised:
        call(_compat.raising_copy(tool), '{"number": 0}')

    assert call(tool, '{"number": 0}') == "Failed."
    assert asyncio.run(_compat.failure_message(tool, context_for(""), raised.value)) == "Failed."


def test_a_raising_copy_raises_its_timeout_and_the_original_words_it():
    @function_tool(timeout=0.001)
    async def hang() -> None:
        await asyncio.Event().wait()

    with pytest.raises(ToolTimeoutError):
        call(_compat.raising_copy(hang), "{}")

    expected = _compat.default_tool_timeout_error_message(tool_name="hang", timeout_seconds=0.001)
    assert call(hang, "{}") == expected


@pytest.mark.parametrize("arguments", ["{", "[]", '{"number": "two"}'])
def test_the_sdks_refusal_of_arguments_is_recognised(arguments):
    tool = _compat.raising_copy(function_tool(invert))

    with pytest.raises(ModelBehaviorError) as raised:
        call(tool, arguments)

    assert _compat.refused_arguments(tool, raised.value)


@pytest.mark.parametrize("number", [1, 100])
def test_approval_rules_can_be_applied_to_one_call(number):
    async def is_large(context, arguments, call_id):
        return arguments["number"] > 10

    tool = function_tool(invert, needs_approval=is_large)
    for_function = _compat.needs_approval(tool, context_for(f'{{"number": {number}}}'))
    for_others = _compat.evaluate_needs_approval_setting(is_large, None, {"number": number}, "1")

    assert asyncio.run(for_function) is asyncio.run(for_others) is (number > 10)


def test_the_sdk_sees_that_a_result_need_not_fit_the_output_schema():
    context = context_for("")
    _compat.skip_output_schema(context)

    assert _consume_function_tool_default_failure(context)


def test_a_models_optional_methods_are_found():
    class Own(Model):
        get_response = stream_response = None

        async def close(self): ...

    model = Own()
    hooks = _compat.model_hooks(model)

    assert hooks["close"] == model.close
    assert all(map(callable, hooks.values()))


def test_every_run_goes_through_the_default_runner():
    class Own(_compat.AgentRunner):
        async def run(self, agent, input, **options):
            return input

    usual = _compat.get_default_agent_runner()
    _compat.set_default_agent_runner(Own())
    try:
        assert asyncio.run(Runner.run(Agent("agent"), "awaited")) == "awaited"
    finally:
        _compat.set_default_agent_runner(usual)
