"""`DurableSession`, against the official SDK's server."""

import asyncio
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.server import Server
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, ListToolsResult, Tool, ToolAnnotations

import outlast
from outlast.integrations._common.tools import UNMARKED
from outlast.integrations.mcp import DurableSession, mark_for
from outlast.runtime.declaring.definition import definition_of
from tests.support import mcp_bank
from tests.support.fixtures import world as world
from tests.support.outside import reach
from tests.support.sdk_workers import warm_workers as warm_workers

BALANCE, FREEZE = ["balance", {"account": "a"}], ["freeze", {"account": "a"}]
PAY = ["pay", {"order": "A"}]
IN_DOUBT = "may or may not have happened"


async def call_all(session, calls):
    results = [await session.call_tool(*call) for call in calls]
    return [[result.is_error, result.content[0].text] for result in results]


@outlast.task
async def clerk(calls: list, trust_hints: bool = True, safe: str = ""):
    async with Client(mcp_bank.bank(reach)) as client:
        marks = {safe: outlast.step}
        session = DurableSession(client, "bank", trust_hints=trust_hints, marks=marks)
        results = await call_all(session, calls)
    reach("end")
    return results


@outlast.task
async def remote_clerk(calls: list):
    server = StdioServerParameters(command=sys.executable, args=[mcp_bank.__file__, "calls"])
    async with Client(server) as client:
        try:
            return await call_all(DurableSession(client.session, "bank"), calls)
        except MCPError as error:
            raise ConnectionError(error.code) from error


def after_a_kill(world, job, point):
    run = world.start(job)
    world.worker(run, kill_at=point).work_until_killed()
    return run, world.worker(run).result()


@pytest.mark.parametrize(
    ("hints", "kind"),
    [
        (ToolAnnotations(read_only_hint=True, idempotent_hint=True), "step"),
        ({"readOnlyHint": True}, "step"),
        ({"idempotent_hint": True, "read_only_hint": False}, "idempotent"),
        (ToolAnnotations(idempotent_hint=True), "idempotent"),
        ({"readOnlyHint": "false"}, "unmarked"),
        (ToolAnnotations(destructive_hint=False), "unmarked"),
        (None, "unmarked"),
    ],
)
def test_hints_choose_the_mark(hints, kind):
    mark = mark_for(hints)
    made = definition_of(mark(lambda: None))

    kinds = {"step": not made.effect, "idempotent": made.idempotent, "unmarked": mark is UNMARKED}
    assert [name for name, holds in kinds.items() if holds] == [kind]


@pytest.mark.long
def test_reading_hints_does_not_import_the_sdk():
    code = "import sys, outlast.integrations.mcp; print('mcp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.long
def test_finished_calls_are_not_sent_again_after_a_kill(world):
    run, results = after_a_kill(world, clerk([BALANCE, FREEZE, PAY]), "end")

    assert results == [[False, "12"], [False, "frozen"], [False, "receipt for A"]]
    assert [world.trace.count(tool) for tool in ("balance", "freeze", "pay")] == [1, 1, 1]
    assert [effect.name for effect in run.state().effects] == ["bank.freeze", "bank.pay"]
    assert run.state().outputs[0].name == "bank/list_tools"


@pytest.mark.long
@pytest.mark.parametrize("call", [BALANCE, FREEZE])
def test_a_call_that_is_hinted_safe_is_sent_again_if_it_was_cut_off(world, call):
    _, [(is_error, _)] = after_a_kill(world, clerk([call]), call[0])

    assert (is_error, world.trace.count(call[0])) == (False, 2)


@pytest.mark.long
def test_a_payment_that_was_cut_off_is_not_sent_again_even_if_asked_for(world):
    _, results = after_a_kill(world, clerk([PAY, PAY]), "pay")

    assert [(is_error, IN_DOUBT in text) for is_error, text in results] == [(True, True)] * 2
    assert world.trace.count("pay") == 1


@pytest.mark.parametrize(("safe", "sent"), [("", 1), ("balance", 2)])
def test_only_the_users_marks_count_for_a_server_that_is_not_trusted(world, safe, sent):
    after_a_kill(world, clerk([BALANCE], trust_hints=False, safe=safe), "balance")

    assert world.trace.count("balance") == sent


def test_an_error_result_is_returned_and_its_call_is_not_repeated(world):
    jammed = ["pay", {"order": "jammed"}]

    _, (first, second) = after_a_kill(world, clerk([jammed, jammed]), "end")

    assert (first[0], "printer jammed" in first[1], IN_DOUBT in second[1]) == (True, True, True)
    assert world.trace.count("pay") == 1


@pytest.mark.long
def test_a_lost_connection_fails_the_run_and_a_resume_does_not_pay_again(world):
    run = world.start(remote_clerk([PAY, BALANCE]))
    with pytest.RaisesGroup(
        pytest.RaisesExc(ConnectionError, match=str(CONNECTION_CLOSED)), flatten_subgroups=True
    ):
        world.worker(run).result()

    paid, balance = world.worker(run).result()

    assert (IN_DOUBT in paid[1], balance) == (True, [False, "12"])
    assert (world.directory / "calls").read_text() == "pay A\nbalance a\n"


def test_outside_a_run_every_page_is_listed_and_calls_go_straight_through():
    async def one_a_page(context, params):
        page = int(params.cursor or 0) if params else 0
        tool = Tool(name=f"tool{page}", input_schema={"type": "object"})
        return ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page < 2 else None)

    async def main():
        paged, bank = Server("paged", on_list_tools=one_a_page), mcp_bank.bank(lambda *_: None)
        async with Client(paged) as first, Client(bank) as second:
            listed = await DurableSession(first, "paged").list_tools()
            results = await call_all(DurableSession(second, "bank"), [PAY])
        return [tool.name for tool in listed.tools], results

    assert asyncio.run(main()) == (["tool0", "tool1", "tool2"], [[False, "receipt for A"]])


@pytest.mark.parametrize(
    "pages",
    [{None: "", "": "last", "last": None}, {None: "next", "next": "", "": "next"}],
    ids=["ending", "going round"],
)
def test_only_a_missing_or_repeated_cursor_ends_the_list_of_tools(pages):
    async def one_a_page(context, params):
        cursor = params.cursor if params else None
        tool = Tool(name=f"tool_{cursor}", input_schema={"type": "object"})
        return ListToolsResult(tools=[tool], next_cursor=pages[cursor])

    async def main():
        async with Client(Server("paged", on_list_tools=one_a_page)) as client:
            return await DurableSession(client, "paged").list_tools()

    assert [tool.name for tool in asyncio.run(main()).tools] == [f"tool_{page}" for page in pages]


def test_a_server_that_rejects_its_own_empty_cursor_meant_it_as_the_end():
    async def one_page(context, params):
        if params and params.cursor is not None:
            raise MCPError(INVALID_PARAMS, "Invalid cursor")
        return ListToolsResult(
            tools=[Tool(name="a", input_schema={"type": "object"})], next_cursor=""
        )

    async def main():
        async with Client(Server("paged", on_list_tools=one_page)) as client:
            return await DurableSession(client, "paged").list_tools()

    assert [tool.name for tool in asyncio.run(main()).tools] == ["a"]
