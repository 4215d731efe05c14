import pytest

import outlast
from outlast.integrations.langgraph import invoke
from outlast.state.errors import UsageError
from tests.integrations.langgraph.saver.graphs import ask_both, ship_both, two_questions
from tests.support.worker import wait_until


@pytest.mark.long
def test_each_of_two_parallel_nodes_gets_its_own_answer(world):
    run = world.queue(ask_both())
    worker = world.worker(run)

    def asked(question):
        def calls():
            return [call.call for call in run.state().pending if call.question == question]

        wait_until(calls, question)
        return calls()[0]

    run.handle.resolve(asked('{"ship": "é"}'), done={"by": "sea"})
    run.handle.approve(asked("Pay?"), deny=True)

    assert sorted(worker.result()) == [["a", {"by": "sea"}], ["b", False]]


def test_a_graph_that_could_not_go_on_is_refused_before_anyone_is_asked(world):
    @outlast.task
    def forgetful():
        invoke(two_questions(None), {"given": []})

    with pytest.raises(UsageError, match="needs a checkpointer"):
        world.client.run(forgetful())


def test_outside_a_run_an_interrupt_comes_back_as_it_always_does():
    assert len(invoke(two_questions(None), {"given": []})["__interrupt__"]) == 2


@pytest.mark.long
def test_a_node_pays_once_and_keeps_its_answer_through_every_replay(world):
    run = world.queue(ship_both())

    def answered_after_a_kill(answer):
        worker = world.worker(run)
        wait_until(lambda: [p for p in run.state().pending if p.status == "waiting"], "a wait")
        run.wait_for("waiting", worker)
        worker.kill()
        answer(run.state().pending[0].call)

    answered_after_a_kill(run.handle.approve)
    answered_after_a_kill(lambda call: run.handle.approve(call, deny=True))
    answered_after_a_kill(lambda _: run.handle.signal("go"))

    assert world.worker(run).result() == [["A", True], ["B", False]]
    assert sorted(world.bank.payments) == ["A", "B"]
