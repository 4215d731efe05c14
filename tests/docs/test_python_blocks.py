"""Runs each page's Python blocks, with the names that the page leaves to its reader."""

import ast
import asyncio
import importlib
import sys
from contextlib import closing
from functools import reduce
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest

import outlast
from outlast.testing import ScratchClient
from tests.docs.pages import PAGES, blocks
from tests.support.model_server import OPENAI, Call, ModelServer, Reply, replies
from tests.support.world import World, needs_sandbox

WALKED_THROUGH = {"docs/tutorial.md"}
NOT_RUN = {
    "docs/how-to/operations.md"
}  # It sets the process's tracer, with an exporter that we lack.
DONE = Reply("Done.")


class Page(ModuleType):
    """A module that holds a page's blocks."""

    def __init__(self, path):
        super().__init__("app")
        self.path, self.left = path, blocks(path, "python")

    def execute(self, count=None, **supplied):
        """The next blocks; by default, all that are left."""
        vars(self).update(supplied, outlast=outlast)
        for _ in range(count or len(self.left)):
            code = self.left.pop(0).compiled(self.path, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if awaits := eval(code, vars(self)):
                asyncio.run(awaits)
        return self


TESTED = set()


def runs(path):
    TESTED.add(path)
    return pytest.mark.parametrize("page", [path], indirect=True)


@pytest.fixture
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.import_module("outlast.runtime.declaring.task"), "_defined", {})
    page = Page(request.param)
    monkeypatch.setitem(sys.modules, "app", page)
    yield page
    assert page.left == [], "The page has blocks that its test does not run."


@pytest.fixture
def model(monkeypatch):
    with ModelServer(replies(DONE)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def calling(name, **arguments):
    return replies(Reply(calls=[Call(name, **arguments)]), DONE)


def look_up(order: str) -> str:
    """Finds an order."""
    return "paid"


def refund(order: str) -> str:
    """Refunds an order."""
    return "refunded"


def finish(job):
    """Runs it, granting each approval. Gives its result, and the names of its recorded calls."""

    async def attend():
        async with outlast.connect() as client:
            handle = await client.start(job)
            running = asyncio.create_task(client.run(job, handle.id))
            while not (await asyncio.wait([running], timeout=0.05))[0]:
                for call in (await handle.state()).pending:
                    if call.question and call.status == "waiting":
                        await handle.approve(call.call)
            return running.result(), [output.name for output in (await handle.state()).outputs]

    return asyncio.run(attend())


def finish_call(function, *arguments):
    @outlast.task
    async def caller() -> None:
        await function(*arguments)

    return finish(caller())[1]


def test_every_page_with_python_is_run():
    with_python = {page for page in PAGES if blocks(page, "python")}
    assert with_python == TESTED | WALKED_THROUGH | NOT_RUN


@pytest.mark.parametrize("path", [page for page in PAGES if blocks(page, "python")])
def test_every_block_compiles_and_names_only_what_outlast_has(path):
    for block in blocks(path, "python"):
        block.compiled(path, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(block.text)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("outlast"):
                for alias in node.names:
                    getattr(importlib.import_module(node.module), alias.name)
            elif isinstance(node, ast.Attribute):
                first, *rest = ast.unparse(node).split(".")
                if first == "outlast" and all(map(str.isidentifier, rest)):
                    reduce(getattr, rest, outlast)


@runs("README.md")
def test_the_readmes_agent_records_its_tools(page, model):
    from pydantic_ai import Agent

    model.script = calling("refund", order="A17")
    page.execute(1).execute(Agent=Agent, model=OPENAI, look_up=look_up, refund=refund)
    assert "refund" in finish_call(page.agent.run, "Refund A17")


@runs("CONTRIBUTING.md")
def test_the_sample_crash_test_passes(page, tmp_path, monkeypatch):
    source = (
        "import outlast\nfrom tests.support.outside import here, reach\n" + page.left.pop().text
    )
    (tmp_path / "sample_crash_test.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    sample = importlib.import_module("sample_crash_test")
    with closing(World(tmp_path, tmp_path / "store")) as world:
        sample.test_a_payment_cut_off_by_a_crash_is_made_once(world)


@runs("docs/reference/python.md")
def test_the_references_assertions_hold(page):
    asyncio.run(page.execute().main())


@runs("docs/how-to/effects.md")
def test_each_effect_whose_reply_is_lost_is_sent_once(page):
    job = page.execute().fulfil("A17")
    with outlast.sync.connect() as client:
        with pytest.raises(outlast.RunParked):
            client.run(job, id="order-A17")
        run = client.get("order-A17")
        (doubt,) = run.state().pending
        run.resolve(doubt.call, done="ship: ok")
        assert client.run(job, id="order-A17") == ["charge: ok", "mail: ok", "ship: ok"]
    assert list(page.received.values()) == ["charge", "mail", "ship"]


@runs("docs/how-to/schedules.md")
def test_the_nightly_report_runs_once_a_day(page):
    page.execute()
    with ScratchClient() as client:
        client.advance(7 * 86_400 + 3600)
        assert len(client.list("done", labels={"schedule": "nightly"})) in (7, 8)


@runs("docs/how-to/events.md")
def test_the_handler_posts_when_a_run_fails(page):
    @outlast.task
    async def broken() -> None:
        raise ValueError

    page.execute()
    posted = []
    with ScratchClient() as client:
        client.mock(page.post_to_chat, lambda text: posted.append(text))
        client.start(broken(), "r")
        client.run_until_idle()
    assert posted == ["r is failed: outlast resume r"]


@runs("docs/how-to/long-runs.md")
def test_the_survey_gathers_and_the_monitor_counts_failures(page, monkeypatch):
    @outlast.task
    async def research(topic: str) -> str:
        return topic.upper()

    answers = [False, False]

    @outlast.step
    async def probe(url: str) -> bool:
        return answers.pop()

    page.execute(asyncio=asyncio, research=research, probe=probe)
    assert outlast.run(page.survey(["tides", "winds"])) == ["TIDES", "WINDS"]

    sleep = outlast.sleep
    monkeypatch.setattr(outlast, "sleep", lambda _: sleep(0))
    with pytest.raises(IndexError):
        outlast.run(page.monitor("url"), id="monitor")
    with outlast.sync.connect() as client:
        assert client.get("monitor").state().input["failures"] == 2


@runs("docs/how-to/rewinding.md")
def test_a_rewind_undoes_the_charge(page):
    receipts = []

    async def take(order, key):
        return f"receipt for {order}"

    async def give_back(receipt):
        receipts.append(receipt)

    page.execute(bank=SimpleNamespace(charge=take, refund=give_back))

    @outlast.task
    async def buy() -> str:
        return await page.charge("A17")

    with outlast.sync.connect() as client:
        client.run(buy(), "buy")
        client.get("buy").rewind(0, undo=True)
        client.run(buy(), "buy")
    assert receipts == ["receipt for A17"]


@runs("docs/how-to/changing-code.md")
def test_the_patched_conversation_texts_only_for_new_turns(page):
    sent = []

    @outlast.step
    async def answer(text: str) -> str:
        return text.upper()

    @outlast.effect(idempotent=True)
    async def send_sms(text: str) -> None:
        sent.append(text)
        raise MemoryError  # A crash, which is the only way out of the loop.

    @outlast.task(name="conversation")
    async def unpatched() -> None:
        for _ in range(2):
            await answer(await outlast.receive("message", str))
        await outlast.receive("message", str)
        raise MemoryError

    with outlast.sync.connect() as client:
        chat = client.start(unpatched(), "chat")
        for text in ("one", "two", "three"):
            chat.signal("message", text)
    with pytest.raises(MemoryError):
        outlast.run(unpatched(), id="chat")

    vars(page.execute(1)).update(answer=answer, send_sms=send_sms)
    with pytest.raises(MemoryError):
        outlast.run(page.conversation(), id="chat")
    assert sent == ["THREE"]

    page.execute()
    outlast.run(page.old_conversation(), id="chat")
    assert page.conversation.name == "conversation-2"


@runs("docs/how-to/drill.md")
def test_the_drills_sample_passes_its_drill(page):
    page.execute().test_settle_recovers()


@pytest.mark.long
@runs("docs/how-to/agent.md")
def test_the_agent_uses_the_added_tools(page, model):
    opened = []

    async def open_(title, key):
        opened.append(title)
        return "url"

    model.script = calling("open_pull_request", title="First")
    page.execute(forge=SimpleNamespace(open=open_))
    finish_call(page.publish, "Second")
    assert opened == ["First", "Second"]


@runs("docs/how-to/no-framework.md")
def test_a_hand_written_model_step_is_recorded(page, model):
    import openai

    client = openai.AsyncOpenAI()
    page.execute(openai=openai, Any=Any, client=client, MODEL="scripted", TOOLS=[])
    assert finish_call(page.ask, [{"role": "user", "content": "Hello"}]) == ["ask"]


@runs("docs/how-to/mcp.md")
def test_an_mcp_tool_is_recorded_under_its_servers_name(page):
    from mcp import Client
    from mcp.server import MCPServer

    shop = MCPServer("shop", log_level="CRITICAL")
    shop.tool()(refund)
    page.execute().Client = lambda _url: Client(shop)
    result, calls = finish(page.settle("A17"))
    assert (result, calls[-1]) == (True, "shop.refund")


@needs_sandbox
@runs("docs/how-to/pydantic-ai.md")
def test_the_pydantic_ai_agents_are_recorded(page, model):
    from pydantic_ai import Agent

    from outlast.integrations.pydantic_ai import OutlastDurability

    model.script = calling("refund", order="A17")
    page.execute(1, model=OPENAI, look_up=look_up, refund=refund)
    assert finish(page.settle("A17")) == ("Done.", ["clerk.model", "refund", "clerk.model"])

    model.script = replies(DONE)
    page.execute(1, expert=Agent(OPENAI, name="expert", capabilities=[OutlastDurability()]))
    assert finish_call(page.ask_expert, "Why?") == ["expert.model"]

    model.script = calling("run", command="echo $((6 * 7))")
    finish_call(page.execute().agent.run, "Multiply")
    assert model.requests[-1].results == ["42\n"]


@runs("docs/how-to/langgraph.md")
def test_the_langgraph_agents_are_recorded(page, model):
    from langchain.chat_models import init_chat_model
    from langchain.tools import tool
    from langgraph.graph import MessagesState, StateGraph

    from outlast.integrations.langgraph import Saver

    model.script = calling("refund", order="A17")
    page.execute(2, look_up=look_up, refund=refund)
    result, calls = finish(page.settle("A17"))
    assert (result, calls[1]) == ("Done.", "refund")

    request = {"messages": [("user", "A17")]}
    page.agent = page.create_agent("openai:gpt-5", [refund], middleware=page.middleware)
    assert "approval" in finish(page.settle("A17"))[1]

    with Saver() as saver:
        graph = page.create_agent("openai:gpt-5", [refund], checkpointer=saver)
        page.execute(1, graph=graph, request=request, config={"configurable": {"thread_id": "t"}})
    assert page.result["messages"][-1].text == "Done."

    page.execute(tools=[tool(refund)], model=init_chat_model("openai:gpt-5"))
    own = StateGraph(MessagesState).add_sequence([page.think, page.tools_node])
    page.agent = own.set_entry_point("think").compile()
    result, calls = finish(page.settle("A17"))
    assert (result, calls[1]) == ("refunded", "refund")


@runs("docs/how-to/langgraph-saver.md")
def test_the_saver_keeps_a_thread(page):
    from langgraph.graph import MessagesState, StateGraph

    builder = StateGraph(MessagesState).add_node("idle", lambda _: {}).set_entry_point("idle")
    page.execute(builder=builder, Order=Reply)
    with page.Saver(".outlast") as saver:
        state = builder.compile(checkpointer=saver).get_state({"configurable": {"thread_id": "t1"}})
    assert state.values["messages"][0].text == "Hello"


@runs("docs/how-to/deep-agents.md")
def test_the_deep_agent_asks_before_it_publishes(page, model):
    def publish(title: str) -> str:
        """Publishes a report."""
        return "published"

    model.script = calling("publish", title="Tides")
    result, calls = finish(page.execute(publish=publish).report("tides"))
    assert result == "Done."
    assert calls.index("approval") < calls.index("publish")


@runs("docs/how-to/openai-agents.md")
def test_the_openai_agent_asks_before_it_refunds(page, model):
    class Bank:
        async def refund(self, order, key):
            return "refunded"

    page.execute(Bank=Bank)
    assert finish(page.settle("A17")) == ("Done.", ["clerk.model"])

    async def settle():
        with page.durable():
            await page.Runner.run(page.agent.clone(tools=[page.refund]), "A17", context=Bank())

    model.script = calling("refund", order="A17")
    calls = finish_call(settle)
    assert calls.index("approval") < calls.index("refund")


@needs_sandbox
@runs("docs/reference/sandbox.md")
def test_a_command_reaches_the_pages_service(page):
    assert '"GET / HTTP/1.1" 200' in outlast.run(page.execute().preview())


@runs("docs/how-to/testing.md")
def test_the_scratch_clients_example_passes(page, capsys):
    page.execute().test_a_refund_is_paid_once_it_is_approved()
    assert capsys.readouterr().out == "Paid 20\n"


@runs("docs/how-to/limits.md")
def test_the_limited_ticket_is_answered(page):
    page.execute()

    with outlast.sync.connect() as client:
        state = client.get("ticket-1").state()
    assert (state.status, state.priority) == ("done", 10)
