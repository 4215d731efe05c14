"""A finished node never runs again, whatever it did and whatever happens to its run."""

import asyncio
import itertools
import operator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict
from zoneinfo import ZoneInfo

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import UntrackedValue
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt

import outlast
from outlast.integrations.langgraph import Saver, ainvoke, astream, invoke
from outlast.state.errors import RunParked
from tests.integrations.langgraph.nodes.refunds import THREAD, Refund, chain


@dataclass
class Money:
    dollars: int


class Shop:
    """Its `decide` gives 20, then 40, and so on."""

    def __init__(self):
        self.decided, self.paid = [], []
        self.pay = outlast.effect(lambda amount: self.paid.append(amount), name="pay")

    def sample(self):
        self.decided.append(20 * len(self.decided) + 20)
        return self.decided[-1]

    def decide(self, _):
        return {"amount": self.sample()}

    def confirm(self, state):
        if interrupt(f"Refund {state['amount']}?"):
            self.pay(state["amount"])


@pytest.fixture
def shop():
    return Shop()


def job(body):
    return outlast.task(lambda: body(), name="job")()


def refund(graph, request="A17", config=THREAD):
    return job(lambda: invoke(graph, {"request": request}, config)["amount"])


def wait(_=None):
    outlast.sync.receive("go")


def warnings_in(world, id="run"):
    return [line.value for line in world.client.log(id) if line.name == "outlast.warning"]


def leave_waiting(world, job):
    """Executes the job until it waits, and gives its handle."""

    async def work():
        async with outlast.connect(world.store, workdir=world.workdir) as client:
            handle = await client.start(job, id="run")
            working = asyncio.create_task(client.work(job._task))
            while (await handle.state()).status != "waiting":
                await asyncio.sleep(0.01)
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    asyncio.run(work())
    return world.client.get("run")


def test_the_amount_that_was_approved_is_paid(world, drive, shop):
    assert drive(refund(chain(shop.decide, shop.confirm))) == 20
    assert (shop.decided, shop.paid, warnings_in(world)) == ([20], [20], [])


def test_a_node_that_rewords_its_question_keeps_the_answer_and_the_log_warns(world, drive, shop):
    def both(_):
        return {"amount": interrupt(f"Refund {shop.sample()}?")}

    assert drive(refund(chain(both))) == "answer to Refund 20?"
    [warning] = warnings_in(world)
    assert f"asked 'Refund 20?', and gives the answer to 'Refund {shop.decided[-1]}?'" in warning


def test_an_edge_is_part_of_its_node(drive, shop):
    builder = StateGraph(Refund).add_node("first", wait).add_node("second", lambda _: {"amount": 0})
    builder.add_conditional_edges(START, lambda _: "first" if shop.sample() == 20 else "second")

    assert drive(job(lambda: invoke(builder.compile(), {"amount": 1}))) == {"amount": 1}


def test_a_finished_task_of_the_functional_api_keeps_its_value_and_its_classes(drive, shop):
    decide = task(lambda: (Money(shop.sample()), {1, 2}), name="decide")

    @entrypoint(checkpointer=Saver())
    def flow(_):
        decided = decide().result()
        wait()
        return repr(decided)

    assert drive(job(lambda: invoke(flow, "", THREAD))) == "(Money(dollars=20), {1, 2})"


def test_messages_keep_their_ids_so_that_a_finished_node_can_remove_one(drive):
    graph = chain(
        say=lambda _: {"messages": [("ai", "one"), AIMessage("two")]},
        trim=lambda state: {"messages": [RemoveMessage(m.id) for m in state["messages"][:2]]},
        wait=wait,
        state=MessagesState,
    )

    def body():
        return [m.text for m in invoke(graph, {"messages": [("user", "hi")]}, THREAD)["messages"]]

    assert drive(job(body)) == ["two"]


def test_a_failure_that_the_graph_has_handled_stands(drive, shop):
    def flaky(_):
        if shop.sample() == 20:
            raise ValueError("first try")

    def handler(_):
        return Command(update={"amount": "handled"}, goto="wait")

    builder = StateGraph(Refund).add_node("flaky", flaky, error_handler=handler).add_node(wait)

    assert drive(refund(builder.add_edge(START, "flaky").compile())) == "handled"
    assert shop.decided == [20]


def test_a_node_that_failed_the_run_runs_again_and_those_before_it_do_not(drive, shop):
    tries = itertools.count()
    graph = chain(shop.decide, flaky=lambda _: {"request": str(1 / next(tries))})
    with pytest.raises(ZeroDivisionError):
        drive(refund(graph))

    assert drive(refund(graph)) == 20


def test_a_cached_result_is_kept_though_the_cache_is_lost(drive, shop):
    cache = InMemoryCache()
    builder = StateGraph(Refund).add_node("decide", shop.decide, cache_policy=CachePolicy())
    builder.add_edge(START, "decide").compile(cache=cache).invoke({"request": "A17"})
    builder.add_node("lose", lambda _: cache.clear()).add_node(wait)
    builder.add_edge("decide", "lose").add_edge("lose", "wait")

    assert drive(refund(builder.compile(cache=cache))) == 20


def test_a_subgraph_that_remembers_its_turns_still_does_after_a_replay(drive, shop):
    class Memory(TypedDict):
        amounts: Annotated[list, operator.add]

    inner = chain(add=lambda _: {"amounts": [shop.sample()]}, state=Memory, checkpointer=True)
    graph = chain(turn=lambda _: {"amount": inner.invoke({})["amounts"]}, wait=wait)

    def body():
        return [invoke(graph, {"request": ""}, THREAD)["amount"] for _ in range(2)]

    assert drive(job(body)) == [[20], [20, 40]]


def test_an_untracked_value_is_made_again_and_never_stored_while_the_rest_stands(drive, shop):
    class Connected(Refund):
        token: Annotated[str, UntrackedValue(str)]

    graph = chain(
        connect=lambda _: {"amount": shop.sample(), "token": f"token {len(shop.decided)}"},
        wait=lambda state: wait() or {"request": state["token"]},
        state=Connected,
    )

    state = drive(job(lambda: invoke(graph, {"request": ""}, THREAD)))

    assert (state["amount"], state["request"]) == (20, "token 2")


@pytest.mark.parametrize("changes", [False, True])
def test_a_value_that_cannot_be_stored_is_made_again_and_must_not_change(drive, shop, changes):
    @dataclass
    class Local:
        dollars: int

    graph = chain(
        decide=lambda _: {"amount": Local(shop.sample() if changes else 20)},
        wait=wait,
        checkpointer=False,
    )
    run = job(lambda: invoke(graph, {"request": ""})["amount"].dollars)

    if changes:
        with pytest.raises(RunParked, match=r"decide ran again.*'amount'"):
            drive(run)
    else:
        assert drive(run) == 20


@dataclass
class Visit:
    at: datetime
    rooms: tuple[int, ...]


MORNING = datetime(2026, 10, 24, 8, 30, tzinfo=ZoneInfo("Europe/Oslo"))


@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize("value", [MORNING, {"next": [Visit(MORNING, (1, 2))]}])
def test_a_replay_gives_the_next_node_the_very_value_that_was_written(drive, shop, value, sent):
    def decide(_):
        shop.sample()
        update = {"amount": value}
        return Command(goto=Send("use", update)) if sent else Command(goto="use", update=update)

    def use(state):
        outlast.sync.receive("go")
        return {"request": repr(state["amount"])}

    graph = StateGraph(Refund).add_node(decide).add_node(use).add_edge(START, "decide").compile()

    assert drive(job(lambda: invoke(graph, {"request": ""})["request"])) == repr(value)
    assert shop.decided == [20]


class Basket(TypedDict):
    items: list[int]
    prices: dict[str, int]
    total: Money
    added: Annotated[list[int], operator.add]


@pytest.mark.parametrize("together", [False, True])
def test_what_a_finished_node_changed_in_place_is_still_changed(drive, shop, together):
    def fill(state):
        state["items"].append(shop.sample())
        state["prices"]["tea"] = state["total"].dollars = state["items"][-1]

    def add(state):
        state["added"].append(1)
        return {"added": [2]}

    builder = StateGraph(Basket).add_node(fill).add_node(add).add_edge(START, "fill")
    graph = builder.add_edge(START if together else "fill", "add").compile()

    def body():
        basket = invoke(graph, {"items": [], "prices": {}, "total": Money(0), "added": []})
        outlast.sync.receive("go")
        return basket

    filled = {"items": [20], "prices": {"tea": 20}, "total": Money(20), "added": [1, 2]}
    assert drive(job(body)) == filled
    assert shop.decided == [20]


def test_a_replay_streams_what_the_finished_nodes_streamed(drive):
    model = GenericFakeChatModel(messages=iter(["the only reply"]))

    async def say(state):
        get_stream_writer()("thinking")
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = chain(say, ask=lambda _: interrupt("Well?") and None, state=MessagesState)

    @outlast.task
    async def listen() -> list:
        heard, modes = (
            {"messages": "", "custom": "", "updates": ""},
            ["messages", "custom", "updates"],
        )
        async for mode, chunk in astream(graph, {"messages": ["hi"]}, THREAD, stream_mode=modes):
            heard[mode] += chunk[0].text if mode == "messages" else "".join(chunk)
        await outlast.receive("go")
        return [*heard.values()]

    assert drive(listen()) == ["the only reply", "thinking", "say__interrupt__ask"]


def test_invoke_answers_interrupts_in_any_stream_mode(drive, shop):
    graph = chain(shop.decide, shop.confirm)

    def body():
        return [
            [*update] for update in invoke(graph, {"request": ""}, THREAD, stream_mode="updates")
        ]

    assert drive(job(body)) == [["decide"], ["__interrupt__"], ["confirm"]]


def test_a_graph_inside_a_step_keeps_its_finished_nodes(drive, shop):
    inside = outlast.step(
        lambda: refund(chain(shop.decide, shop.confirm))._task.fn(), name="inside"
    )

    assert (drive(job(inside)), shop.paid) == (20, [20])


def test_a_rewind_or_a_fork_to_the_question_asks_again_about_the_same_amount(world, drive, shop):
    run = refund(chain(shop.decide, shop.confirm))
    drive(run)
    handle = world.client.get("run")
    decided = next(o.checkpoint for o in handle.state().outputs if o.name == "question") - 1

    handle.fork(decided, "fork")
    handle.rewind(decided)

    assert [drive(run), drive(run, id="fork")] == [20, 20]
    assert (shop.decided, shop.paid) == ([20], [20])
    handle.rewind(decided - 1)
    with pytest.raises(RunParked, match=r"pay\(amount=40\)"):
        drive(run)


def test_each_generation_has_its_own_nodes(drive, shop):
    graph = chain(shop.decide, shop.confirm)

    @outlast.task
    def rounds(left: int) -> None:
        invoke(graph, {"request": "A17"}, THREAD)
        if left:
            outlast.sync.continue_with(rounds(left - 1))

    drive(rounds(1))

    assert shop.paid == [20, 40]


def test_a_child_that_a_finished_node_started_is_not_started_or_awaited_again(world, drive, shop):
    @outlast.task
    async def double(amount: int) -> int:
        return 2 * amount

    async def delegate(_):
        return {"amount": await (await outlast.spawn(double(20))).result()}

    @outlast.task
    async def parent() -> int:
        return (await ainvoke(chain(delegate, shop.confirm), {"request": ""}, THREAD))["amount"]

    assert (drive(parent()), shop.paid, len(world.client.list())) == (40, [40], 2)


def test_a_node_that_a_deploy_adds_behind_the_run_does_not_run(world, drive, shop):
    leave_waiting(world, refund(chain(shop.decide, shop.confirm)))
    deployed = chain(shop.decide, double=lambda _: {"amount": 0}, confirm=shop.confirm)

    assert (drive(refund(deployed)), shop.paid) == (20, [20])


def test_a_deploy_that_renames_a_finished_node_parks_the_run_until_it_is_back(world, drive, shop):
    before = refund(chain(shop.decide, shop.confirm))
    handle = leave_waiting(world, before)

    with pytest.raises(RunParked, match="took a way to 'decide'"):
        drive(refund(chain(choose=shop.decide, confirm=shop.confirm)))

    handle.resume()
    assert (drive(before), shop.paid) == (20, [20])


def test_once_a_new_path_is_accepted_the_old_answer_is_not_given_to_it_unseen(world, drive, shop):
    handle = leave_waiting(world, refund(chain(shop.decide, shop.confirm)))
    deployed = refund(chain(shop.decide, check=shop.confirm))
    with pytest.raises(RunParked, match="took a way to 'confirm'"):
        drive(deployed)

    handle.resume(accept=True)
    with pytest.raises(RunParked, match=r"check#1:1.*no longer for.*confirm#1:1"):
        drive(deployed)
    handle.resume(accept=True)

    assert (drive(deployed), shop.paid) == (20, [20])


def test_an_input_that_has_changed_keeps_the_finished_nodes_and_the_log_warns(world, drive, shop):
    graph = chain(shop.decide, shop.confirm)
    leave_waiting(world, refund(graph, "Monday's"))

    assert (drive(refund(graph, "Tuesday's")), shop.paid) == (20, [20])


def test_another_input_on_another_thread_is_not_given_the_old_result(world, drive, shop):
    graph = chain(shop.decide, shop.confirm)
    leave_waiting(world, refund(graph))

    with pytest.raises(RunParked, match="other input, and on another thread"):
        drive(refund(graph, "B2", {"configurable": {"thread_id": "other"}}))


@pytest.mark.parametrize(
    ("deployed", "amounts"), [("ba", [40, 20]), ("bc", [40, 60]), ("cab", None)]
)
def test_an_invocation_finds_its_own_record_in_a_new_order(world, drive, shop, deployed, amounts):
    graph = chain(shop.decide, checkpointer=False)

    def each(requests):
        def body():
            decided = [invoke(graph, {"request": request})["amount"] for request in requests]
            return wait() or decided

        return job(body)

    leave_waiting(world, each("ab"))

    if amounts:
        assert drive(each(deployed)) == amounts
    else:
        with pytest.raises(RunParked, match="has just given to another invocation"):
            drive(each(deployed))
