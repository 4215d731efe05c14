"""A graph that release 0.1.0 left waiting goes on, and the run's later graphs are recorded."""

from pathlib import Path

import pytest

from tests.integrations.langgraph.first_release import graphs
from tests.integrations.langgraph.nodes.conftest import drive as drive
from tests.support.fixtures import world as world


@pytest.mark.parametrize("name", graphs.NAMES)
def test_it_keeps_its_answer_and_makes_only_the_payments_that_were_left(world, drive, name):
    world.client.import_(Path(__file__).with_name(f"{name}.outlast"))
    graphs.paid.clear()
    graphs.started.clear()
    asked = []

    def answer(handle, call):
        asked.append(call.question)
        handle.resolve(call.call, done=f"answer to {call.question}")

    said = drive(graphs.graphs(name), answer)

    assert said == [w for n in "abc" for w in (f"paid {n}", f"answer to {n}?", f"paid {n}")]
    # Nodes that stop together go on together, once all of them have their answers.
    assert sorted(graphs.paid) == list("abcc" if name == "sends" else "bcc")
    assert (asked, graphs.started.count("later")) == (["b?", "c?"], 1)
