import operator
import pickle
import random
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from outlast.integrations.langgraph import Saver
from outlast.state.data import thaw
from outlast.store.thread_pieces import Pieces, nodes_in
from tests.integrations.langgraph.saver.graphs import THREAD
from tests.integrations.langgraph.saver.history import values


@dataclass
class Order:
    id: str


def put(saver, **channels):
    return saver.put(THREAD, empty_checkpoint() | {"channel_values": channels}, {}, {})


def read_afresh(store, **options):
    with Saver(store, **options) as saver:
        return values(saver)


def conversation(length):
    return [
        AIMessage(f"{n} " * 100, id=str(n), additional_kwargs={"a": [1], "b": [], "o": {}})
        for n in range(length)
    ]


def stored(world):
    """Every note and piece of the thread."""
    with closing(world.open_store()) as store:
        thread = store.threads.find("thread")
        view = store.threads.view(thread.key, thread.head)
        notes = view.all_notes()
        pieces = Pieces(view.pieces).needed_by([n for note in notes for n in nodes_in(note)])
    return [item.data for item in (*notes, *pieces)]


CHANGES = {
    "content": lambda m: setattr(m, "content", "new"),
    "id": lambda m: setattr(m, "id", "new"),
    "extra field": lambda m: setattr(m, "mood", "new"),
    "nested list": lambda m: m.additional_kwargs["a"].append(2),
    "empty dict": lambda m: m.additional_kwargs["o"].update(k=1),
    "equal value": lambda m: operator.setitem(m.additional_kwargs["a"], 0, True),
    "moved item": lambda m: m.additional_kwargs["b"].append(m.additional_kwargs["a"].pop()),
    "key": lambda m: m.additional_kwargs.update(p=m.additional_kwargs.pop("o")),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_message_changed_in_place_is_saved(saver, store_location, change):
    messages = conversation(10)
    first = put(saver, messages=messages)
    for changed in (messages, values(saver)["messages"]):
        put(saver, messages=changed)
        change(changed[3])
        put(saver, messages=changed)
        assert repr(read_afresh(store_location)["messages"]) == repr(changed)
        put(saver, messages=conversation(10))
    assert saver.get_tuple(first).checkpoint["channel_values"]["messages"] == conversation(10)


def test_an_object_that_is_not_plain_data_is_saved_each_time(saver, store_location):
    orders = [Order(str(n)) for n in range(10)]
    put(saver, orders=orders)
    orders[3].id = "new"
    put(saver, orders=orders)

    assert read_afresh(store_location, allow=[Order]) == {"orders": orders}


@pytest.mark.stores
def test_a_list_survives_any_edits(saver, store_location):
    dice, items, saved = random.Random(1), conversation(12), []
    for turn in range(120):
        at = dice.randrange(len(items) + 1)
        new = [dice.choice([HumanMessage(f"turn {turn}"), turn, "same", *items[:1]])]
        items[at : at + dice.choice([0, 0, 1, 2])] = new
        saved.append((put(saver, items=items), list(items)))

    with Saver(store_location) as reader:
        for config, then in reversed(saved):
            assert reader.get_tuple(config).checkpoint["channel_values"] == {"items": then}


def test_only_new_messages_are_serialised_and_a_step_stores_no_more_later(
    saver, world, monkeypatch
):
    messages, dumped, dumps = conversation(401), [], saver.serde.dumps_typed
    monkeypatch.setattr(saver.serde, "dumps_typed", lambda v: dumped.append(v) or dumps(v))
    costs = []
    for length in (20, 400):
        put(saver, messages=messages[:length])
        before = sum(map(len, stored(world))), len(dumped)
        put(saver, messages=messages[: length + 1])
        costs.append((sum(map(len, stored(world))) - before[0], len(dumped) - before[1]))

    assert costs[0][1] == costs[1][1] == 2
    assert costs[1][0] < costs[0][0] + 32


def test_a_text_is_stored_once_wherever_it_turns_up(saver, world):
    inner = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [AIMessage("ok")]})
    builder = StateGraph(MessagesState).add_node("inner", inner.add_edge(START, "reply").compile())
    graph = builder.add_conditional_edges(START, lambda s: [Send("inner", s)]).compile(saver)

    for turn in range(6):
        state = graph.invoke({"messages": [("user", f"<{turn}>" + "." * 200)]}, THREAD)

    everything = repr([thaw(data) for data in stored(world)])
    assert [everything.count(f"<{turn}>") for turn in range(6)] == [1] * 6
    assert read_afresh(world.store)["messages"] == state["messages"]


def test_only_allowed_classes_are_rebuilt(saver, store_location):
    put(saver, order=Order("A17"))

    assert read_afresh(store_location) == {"order": {"id": "A17"}}
    assert read_afresh(store_location, allow=[Order]) == {"order": Order("A17")}


def test_nothing_is_pickled_or_unpickled(saver, store_location, monkeypatch):
    with pytest.raises(TypeError, match="not msgpack serializable"):
        put(saver, span=range(3))
    dumps = saver.serde.dumps_typed
    monkeypatch.setattr(
        saver.serde, "dumps_typed", lambda v: ("pickle", pickle.dumps(v)) if v == 7 else dumps(v)
    )
    put(saver, number=7)

    with pytest.raises(NotImplementedError, match="pickle"):
        read_afresh(store_location)


@pytest.mark.stores
def test_a_write_after_another_process_deleted_the_thread_is_whole(saver, store_location):
    messages = conversation(12)
    put(saver, messages=messages[:11])
    with Saver(store_location) as other:
        other.delete_thread("thread")

    put(saver, messages=messages)

    assert read_afresh(store_location) == {"messages": messages}


def test_pruning_keeps_what_a_delta_channel_is_made_of(saver):
    def extend(old, writes):
        return [*old, *(item for write in writes for item in write)]

    class State(TypedDict):
        log: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]

    builder = StateGraph(State).add_node("note", lambda state: {"log": [len(state["log"])]})
    graph = builder.add_edge(START, "note").compile(saver)
    for _ in range(7):
        state = graph.invoke({"log": ["in"]}, THREAD)

    saver.prune(["thread"])

    assert graph.get_state(THREAD).values == state
    assert 1 < len(list(saver.list(THREAD))) < 10
