"""A failure here means that Deep Agents has changed what `_compat.py` relies on."""

import asyncio

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import ExecuteResponse
from deepagents.middleware.filesystem import FilesystemMiddleware
from deepagents.middleware.subagents import SubAgentMiddleware
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableLambda

from outlast.integrations.deepagents import _compat
from outlast.integrations.langgraph._compat import function_of

MODEL = FakeListChatModel(responses=["Said."])


@pytest.mark.parametrize("blocks", [True, False])
def test_a_summary_goes_through_every_hook(tmp_path, monkeypatch, blocks):
    monkeypatch.setattr(_compat, "in_run", lambda: True)
    called = set()

    def hook(name):
        def decide(self, proposed=True, *_):
            called.add(name)
            return name != "checks_summary_size" and proposed

        async def work(self, action, *, blocks):
            called.add(name)
            return action() if blocks else await action()

        async def ask(self, send, model, prompt, *, blocks):
            called.add(name)
            reply = send(model, [prompt])
            return reply if blocks else await reply

        if name == "ask_for_summary":
            return ask
        return work if asyncio.iscoroutinefunction(getattr(base, name)) else decide

    base = _compat.SummarizationHooks
    hooks = type("Hooks", (base,), {name: hook(name) for name in base.__abstractmethods__})
    model = FakeListChatModel(responses=["Said."], profile={"max_input_tokens": 1000})
    original = SummarizationMiddleware(
        model, backend=FilesystemBackend(tmp_path), trigger=("messages", 3), keep=("messages", 1)
    )
    middleware = hooks.like(original)
    agent = create_agent(model, middleware=[middleware])
    chat = {"messages": [("user", "One."), ("ai", "Two."), ("user", "Too long. " * 1000)]}

    agent.invoke(chat) if blocks else asyncio.run(agent.ainvoke(chat))

    assert called == base.__abstractmethods__
    assert middleware.name == original.name


@pytest.mark.parametrize("blocks", [True, False])
def test_a_long_edit_is_one_command_and_no_upload(blocks):
    commands = []

    class Sandbox(_compat.InlineEditSandbox):
        id, upload_files, download_files = "test", None, None

        def execute(self, command, *, timeout=None):
            commands.append(command)
            return ExecuteResponse('{"count": 1}', 0)

    edit = "/file", "old", "new" * 100_000
    result = Sandbox().edit(*edit) if blocks else asyncio.run(Sandbox().aedit(*edit))

    assert (result.error, len(commands)) == (None, 1)


def test_a_deep_agents_own_tools_come_from_the_modules_named(tmp_path):
    backend = FilesystemBackend(tmp_path)
    helper = {"name": "helper", "description": "Helps.", "runnable": RunnableLambda(dict)}
    expected = {
        _compat.FILE_TOOLS: FilesystemMiddleware(backend=backend),
        _compat.SUBAGENT_TOOLS: SubAgentMiddleware(backend=backend, subagents=[helper]),
        _compat.TODO_TOOLS: TodoListMiddleware(),
    }

    for module, middleware in expected.items():
        assert {function_of(tool, blocks=True).__module__ for tool in middleware.tools} == {module}


def test_the_private_helpers_resolve_a_model_and_extend_a_system_message():
    assert _compat.resolve_model(MODEL) is MODEL
    extended = _compat.append_to_system_message(SystemMessage("First."), "Second.")
    assert extended.text.split() == ["First.", "Second."]
