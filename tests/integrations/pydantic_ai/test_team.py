"""Approvals, sub-agents, MCP servers and the workspace, under a user's own Pydantic AI agent."""

import asyncio

import pytest
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.workspaces import Workspace, WorkspaceOutputLimitError

import outlast
from outlast.integrations._common import files
from outlast.integrations._common.tools import DENIED
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.integrations.pydantic_ai.workspace import Sandbox
from tests.agent import app
from tests.support.model_server import ANTHROPIC, OPENAI, Call, Reply
from tests.support.world import needs_sandbox


@pytest.fixture(autouse=True)
def _team(world):
    world.kind = "team"


def questions_after_a_kill(world):
    world.start()
    world.kill_when(lambda: world.server.requests and world.state().status == "waiting")
    return [call.call for call in world.state().pending if call.name == "approval"]


def kill_at_turn(world, turn):
    world.on_request(turn, lambda: world.worker.kill())
    world.start()
    world.wait_until_killed()


@pytest.mark.parametrize("tool", ["pay_guarded", "pay_large"])
def test_only_the_call_that_waited_for_approval_goes_on_after_a_restart(world, tool):
    calls = [Call("pay", order="A"), Call(tool, order="B"), Call("pay", order="C")]
    world.script(Reply(calls=calls), Reply("Done."))

    [question] = questions_after_a_kill(world)
    assert sorted(world.outside) == ["paid A", "paid C"]
    assert "pay_guarded" not in [effect.name for effect in world.state().effects]
    world.ask("approve", question)

    assert world.run() == "Done."
    assert world.outside[2:] == ["paid B"]
    assert sorted(world.results) == [f"receipt for {order}" for order in "ABC"]
    assert len(world.server.requests) == 2


@pytest.mark.long
@pytest.mark.parametrize("guarded", [True, False])
def test_a_denied_call_stays_denied_even_once_its_tool_needs_no_approval(world, guarded):
    calls = [Call("pay_guarded", order="A"), Call("pay_large", order="B")]
    world.script(Reply(calls=calls), Reply("Done."))
    for question in questions_after_a_kill(world):
        world.ask("approve", question, deny=True)
    kill_at_turn(world, 1)

    assert world.run(app.team(OPENAI, guarded=guarded)) == "Done."
    assert (world.outside, world.results) == ([], [DENIED, DENIED])


@pytest.mark.long
@pytest.mark.parametrize("tool", ["delegate", "delegate_step"])
def test_sub_agents_work_side_by_side_and_resume_where_they_were(world, tool):
    def script(request):
        if "delegate" in request.tools:
            jobs = Reply(calls=[Call(tool, job=job) for job in "AB"])
            return [jobs, Reply(", ".join(request.results))][request.turn]
        order = request.messages[1]["content"]
        turns = [Reply(calls=[Call(name, order=order)]) for name in ("pay", "pay_guarded")]
        return [*turns, Reply(f"{order} is settled")][request.turn]

    world.server.script = script
    first, second = questions_after_a_kill(world)
    world.ask("approve", first)
    world.ask("approve", second)

    assert world.run() == "A is settled, B is settled"
    assert sorted(world.outside) == ["paid A", "paid A", "paid B", "paid B"]
    assert len(world.server.requests) == 2 + 2 * 3


@pytest.mark.long
def test_signed_reasoning_goes_back_unchanged_after_a_crash(world):
    blocks = [{"type": "thinking", "thinking": f"Hm {n}.", "signature": f"s{n}"} for n in (1, 2)]
    world.model = ANTHROPIC
    world.script(Reply(calls=[Call("pay", order="A")], thinking=blocks), Reply("Done."))

    world.crash_at("tool to model")

    assert world.run() == "Done."
    assert world.server.requests[-1].messages[1]["content"][:2] == blocks
    assert (world.outside, world.results) == (["paid A"], ["receipt for A"])


@pytest.mark.long
def test_a_run_goes_on_under_another_prompt_and_model(world):
    world.script(Reply(calls=[Call("pay_guarded", order="A")]), Reply("Done."))
    world.ask("approve", *questions_after_a_kill(world))

    assert world.run(app.team(ANTHROPIC, instructions="Be brief.")) == "Done."
    assert (world.outside, len(world.server.requests)) == (["paid A"], 2)
    assert "Be brief." in str(world.server.requests[-1].body["system"])


def test_mcp_tools_go_by_their_hints_and_one_that_failed_is_not_repeated(world):
    def tool(order: str) -> str:
        app.happen(order)
        if order == "lost":
            raise ConnectionResetError
        return "ok"

    server = MCPServer("bank")
    server.add_tool(tool, name="look", annotations=ToolAnnotations(read_only_hint=True))
    server.add_tool(tool, name="pay")
    toolsets = [MCPToolset(server, id="bank")]
    agent = Agent(OPENAI, name="clerk", toolsets=toolsets, capabilities=[OutlastDurability()])

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        async with agent:
            return (await agent.run(goal)).output

    lost = Reply(calls=[Call("pay", order="lost")])
    world.script(Reply(calls=[Call("look", order="seen")]), lost, lost, Reply("Done."))

    assert world.run(clerk) == "Done."
    assert world.outside == ["seen", "lost"]
    assert {effect.name for effect in world.state().effects} == {"pay"}
    assert "may or may not have happened" in world.results[2]


@pytest.mark.long
@needs_sandbox
def test_commands_and_their_files_outlast_the_worker_and_its_disk(world):
    turn = Reply(calls=[Call("run_command", command="echo line >> log; wc -l < log")])
    world.script(turn, turn, Reply("Done."))

    kill_at_turn(world, 1)
    world.lose_working_copy()

    assert world.run() == "Done."
    assert (world.results, world.files()) == (["1\n", "2\n"], {"out/log": b"line\nline\n"})
    assert world.state().effects == []


def in_the_workspace(world, use):
    @outlast.task(name="use")
    async def task(goal: str) -> None:
        await use(Workspace(Sandbox()))

    world.run(task)


@needs_sandbox
def test_no_file_operation_follows_a_link_out_of_the_workspace(world):
    private = world.directory / "private"
    private.mkdir()
    (private / "file").write_text("kept")

    async def use(workspace):
        await workspace.run(["ln", "-s", str(private), "out"])
        await workspace.write_text("own", "own")
        for operation in (
            lambda: files.read("out/file"),
            lambda: files.write("out/file", b""),
            lambda: files.list_dir("out"),
            lambda: files.make_dir("missing/../out/new"),
            lambda: files.remove("out/file"),
            lambda: files.move("own", "out/file"),
            lambda: files.copy("out/file", "stolen"),
        ):
            with pytest.raises(files.Outside):
                await operation()
        assert not await workspace.exists("out/file")
        await workspace.remove("out")

    in_the_workspace(world, use)

    assert [(file.name, file.read_text()) for file in private.iterdir()] == [("file", "kept")]
    assert world.files() == {"own": b"own"}


@needs_sandbox
def test_output_that_cannot_be_kept_whole_is_an_error_and_a_cancel_stops_a_command(world):
    async def use(workspace):
        with pytest.raises(WorkspaceOutputLimitError):
            await workspace.run("yes | head -c 9000000", shell=True)
        command = asyncio.create_task(workspace.run("touch begun; sleep 3600", shell=True))
        while not any(world.workdir.rglob("begun")):
            await asyncio.sleep(0.01)
        command.cancel()
        await asyncio.wait([command])
        assert not await workspace.exists("begun")

    in_the_workspace(world, use)
