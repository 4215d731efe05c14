"""The built-in agent's prompt, tools and sandbox on plain Pydantic AI, with no runtime below.

It lacks `rewind`, `ask_user` and compaction, which need the runtime.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

from pydantic_ai import Agent, ModelMessage, Tool, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, Caching

import outlast
from benchmarks.horizon import outside
from benchmarks.horizon.machine import Machine
from outlast.agent import prompts, surroundings
from outlast.agent.files import edit_file, read_file, write_file
from outlast.agent.services import service_tools
from outlast.agent.shell import shell_tool
from outlast.sandbox import Stop
from outlast.state.sandbox import SandboxOptions, ServiceSpec

Messages = list[ModelMessage]


@dataclass
class Hooks(AbstractCapability[None]):
    """Where a way to recover gets the conversation: before each request, and after its reply."""

    before_request: Callable[[Messages], None] = lambda _: None
    after_reply: Callable[[Messages], None] = lambda _: None
    call_id: str = ""

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        self.before_request(request_context.messages)
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        self.after_reply([*request_context.messages, response])
        return response

    async def before_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any) -> Any:
        self.call_id = call.tool_call_id
        return args


def run_plain_agent(model: str, goal: str, machine: Machine, saved: Messages, hooks: Hooks) -> str:
    """Goes on from the `saved` conversation, or starts if that is empty."""
    functions = read_file, write_file, edit_file, outside.comment, outside.publish
    tools = [Tool(function, sequential=True) for function in functions]
    facts = surroundings.describe("bubblewrap", SandboxOptions(), False, {}, services=True)
    agent = Agent(
        outside.MeteredModel(model),
        instructions=prompts.instructions(facts),
        tools=[shell_tool(False, {}), *service_tools(False, {}), *tools],
        retries=10,
        capabilities=[Caching(), hooks],
    )
    with mock.patch.multiple(outlast, **_unrecorded(machine, hooks)):
        limits = UsageLimits(request_limit=None)
        prompt = None if saved else goal
        return agent.run_sync(prompt, message_history=saved, usage_limits=limits).output


def _unrecorded(machine: Machine, hooks: Hooks) -> dict[str, Callable[..., Any]]:
    """What the tools call in place of outlast's functions of these names."""
    services = machine.services

    async def shell(command: str, timeout: float, **_: object) -> outlast.ShellResult:
        return await asyncio.to_thread(machine.commands.run, command, timeout=timeout)

    async def service(name: str, command: str, port: int, ready_timeout: float, *_: object) -> None:
        spec = ServiceSpec(name, command, port, ready_timeout)
        await asyncio.to_thread(services.start, spec, {}, Stop())

    @dataclass
    class Service:
        name: str

        async def output(self) -> str:
            running = services.get(self.name)
            return running.output() if running else "It is not running."

        async def stop(self) -> None:
            await asyncio.to_thread(services.stop, self.name)

    return {
        "shell": shell,
        "service": service,
        "Service": Service,
        "workspace": lambda: machine.path,
        # The best key that there is without a ledger. It lasts as long as the model's reply does.
        "idempotency_key": lambda: hooks.call_id,
    }
