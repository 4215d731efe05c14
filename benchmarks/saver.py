"""A plain message list under outlast's `Saver` and LangGraph's SQLite saver, both synced.

At 1,000 turns LangGraph's saver writes several gigabytes to the temporary directory.
"""

import argparse
import random
import sqlite3
import statistics
import string
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

from benchmarks.measure import report
from outlast.integrations.langgraph import Saver

OURS, THEIRS = "outlast's Saver", "LangGraph's SqliteSaver"
MAX_STORED = 3

Shape = Callable[[Any, list[str]], Iterator[Any]]


def texts(count: int, size: int) -> list[str]:
    """Made-up words, which compress less well than prose."""
    dice = random.Random(0)
    letters = string.ascii_lowercase
    words = ["".join(dice.choices(letters, k=dice.randint(2, 9))) for _ in range(5000)]
    return [" ".join(dice.choices(words, k=size))[:size] for _ in range(count)]


def config(said: list[str]) -> Any:
    return {"configurable": {"thread_id": "thread"}, "recursion_limit": len(said) + 10}


def agent(saver: Any, said: list[str]) -> Iterator[Any]:
    """One invocation, in which each step adds a message."""

    def speak(state: MessagesState) -> Any:
        return {"messages": [AIMessage(said[len(state["messages"])])]}

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    builder.add_conditional_edges(
        "speak", lambda state: "speak" if len(state["messages"]) < len(said) else END
    )
    yield from builder.compile(saver).stream({"messages": []}, config(said), durability="sync")


def chat(saver: Any, said: list[str]) -> Iterator[Any]:
    """An invocation for each question and its answer: a read, and three checkpoints."""

    def answer(state: MessagesState) -> Any:
        return {"messages": [AIMessage(said[len(state["messages"])])]}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(saver)
    for question in said[::2]:
        yield graph.invoke({"messages": [HumanMessage(question)]}, config(said), durability="sync")


def race(shape: Shape, said: list[str], top: Path) -> dict[str, list[float]]:
    """The savers take turns, so a change in the machine's load reaches both alike."""
    seconds: dict[str, list[float]] = {OURS: [], THEIRS: []}
    (top / THEIRS).mkdir()
    connection = sqlite3.connect(top / THEIRS / "store.db", check_same_thread=False)
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    with closing(connection), Saver(top / OURS) as saver:
        steps = {OURS: shape(saver, said), THEIRS: shape(SqliteSaver(connection), said)}
        while steps:
            for name in list(steps):
                began = time.perf_counter()
                if next(steps[name], None) is None:
                    del steps[name]
                else:
                    seconds[name].append(time.perf_counter() - began)
    return seconds


def measure(title: str, shape: Shape, said: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as top:
        seconds = race(shape, said, Path(top))
        sizes = {name: sum(f.stat().st_size for f in Path(top, name).iterdir()) for name in seconds}
    report(title, seconds)
    raw = sum(map(len, said))
    for name, size in sizes.items():
        print(f"{name} stores {size / 1e6:,.1f} MB: {size / raw:,.2f} times the raw text.")
    ratio = statistics.median(seconds[OURS]) / statistics.median(seconds[THEIRS])
    met = sizes[OURS] <= MAX_STORED * raw and ratio <= 1
    print(f"It takes {ratio:.2f} times as long as LangGraph's saver.")
    print(f"Targets: {MAX_STORED} times the text, and no slower. {'Met' if met else 'MISSED'}.\n")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000, help="each adds two messages")
    parser.add_argument("--bytes", type=int, default=1000, help="of text in a message")
    options = parser.parse_args()
    said = texts(2 * options.turns, options.bytes)
    size = f"{options.turns:,} turns of two {options.bytes:,}-byte messages"
    met = [
        measure(f"A step of one long invocation: {size}", agent, said),
        measure(f"An invocation for each turn: {size}", chat, said),
    ]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
