"""Live runs hold these names. After a rename or a move, such a run would not resume rightly."""

import importlib
import pkgutil

import pytest

from outlast.runtime.integration import definition_of

CLASSES = [
    "agent.boundaries:Boundary",
    "agent.model:ModelFailed",
    "integrations._common.files:Entry",
    "integrations._common.files:Outside",
    "integrations.langgraph.pauses:MiddlewarePaused",
    "integrations.langgraph.pauses:Paused",
    "integrations.langgraph.pauses:ToolPaused",
    "integrations.langgraph.tools:_Failed",
    "integrations.langgraph.tools:_Refused",
    "integrations.mcp:ToolError",
    "integrations.openai_agents.function_tools:BadArguments",
    "integrations.openai_agents.mcp_servers:McpToolError",
    "integrations.pydantic_ai.replies:RequestOverRateLimit",
    "integrations.pydantic_ai.tools:_Raised",
    "integrations.pydantic_ai.tools:_RaisedNotDone",
]
FILE_STEPS = "copy exists list make_dir move read realpath remove stat write"
CALLS = {
    *("ask_user", "compact", "edit_file", "gave_up", "read_file", "write_file"),
    *("apply_patch.create", "apply_patch.delete", "apply_patch.update"),
    *(f"files.{name}" for name in FILE_STEPS.split()),
    *("outlast.denial", "outlast.thread"),
}


@pytest.mark.parametrize("name", CLASSES)
def test_a_recorded_class_keeps_its_name_and_its_module(name):
    cls = pkgutil.resolve_name(f"outlast.{name}")

    assert f"{cls.__module__}:{cls.__qualname__}" == f"outlast.{name}"


def test_the_calls_that_modules_define_keep_their_names():
    modules = [
        importlib.import_module(module.name)
        for package in map(importlib.import_module, ["outlast.agent", "outlast.integrations"])
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    definitions = (definition_of(value) for module in modules for value in vars(module).values())

    assert {definition.name for definition in definitions if definition} >= CALLS
