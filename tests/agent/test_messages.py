"""The agent's user talks to it: questions, steering, further messages, cancels and approvals."""

import os
import threading

import pytest

from outlast.agent import coding_agent
from outlast.runtime.declaring.task import defined_tasks
from outlast.state.errors import UsageError
from tests.agent import app
from tests.agent.forking import Forked
from tests.support.model_server import OPENAI, Call, Refusal, Reply
from tests.support.worker import wait_until


def write(name):
    return Call("write_file", path=name, content=name)


def say(world, message):
    world.ask("signal", "message", message)


def waiting(world):
    return world.server.requests and world.state().status == "waiting"


def hanging(world):
    return world.outside and ("hang", "requested") not in pending(world)


def pending(world):
    return [(call.name, call.status) for call in world.state().pending]


def cancel_when(world, condition, killed):
    """With its worker up, or else after that has been killed."""
    world.start()
    if killed:
        world.kill_when(condition)
    else:
        wait_until(condition, "the moment to act")
    world.ask("cancel")
    world.worker.wait()
    assert world.state().status == "cancelled"


def replays_the_same(world):
    """One more message has the whole conversation replayed, and sent again."""
    before = world.server.requests[-1].messages
    world.in_order(Reply("Again."))
    say(world, "Once more.")
    assert world.run() == "Again."
    assert world.server.requests[-1].messages[: len(before)] == before
    assert world.state().pending == []


def test_only_the_plain_agent_can_be_made_again_from_its_settings(world):
    plain = coding_agent(OPENAI, network=True, env=["HANG"])

    assert plain.name == coding_agent(**plain._settings).name == "outlast.agent"
    assert plain._settings == {"model": OPENAI, "network": True, "env": ["HANG"]}
    assert "outlast.agent" not in [task.name for task in defined_tasks()]
    assert coding_agent(OPENAI, [app.pay]).name == "agent"
    assert coding_agent(OPENAI, name="mine")._settings == {}
    with pytest.raises(UsageError, match="Choose another"):
        coding_agent(OPENAI, [app.pay], name="outlast.agent")


def test_a_question_is_put_once_and_waits_for_its_answer_with_no_worker(world):
    world.script(Reply(calls=[Call("ask_user", question="Which port?")]), Reply("Done."))
    world.start()
    world.kill_when(lambda: waiting(world))
    state = world.state()
    assert state.values["question"] == "Which port?"
    assert [call.name for call in state.pending] == ["receive"]

    say(world, "Take 8123.")

    assert world.run() == "Done."
    assert world.server.requests[-1].text.count("Take 8123.") == 1
    assert len(world.log("question")) == 1
    replays_the_same(world)


def test_a_question_has_a_pending_entry_that_resolve_answers(world):
    world.script(Reply(calls=[Call("ask_user", question="Which port?")]), Reply("Done."))
    world.start()
    world.kill_when(lambda: waiting(world))
    [asked] = world.state().pending
    assert (asked.question, asked.schema) == ("Which port?", {"type": "string"})

    world.ask("resolve", asked.call, done="Take 8123.")

    assert world.run() == "Done."
    assert world.server.requests[-1].text.count("Take 8123.") == 1


def test_messages_reach_the_next_turn_once_and_in_order(world):
    world.script(Reply(calls=[write("a")]), Reply(calls=[write("b")]), Reply("Done."))
    world.on_request(0, lambda: [say(world, message) for message in ("Use tabs.", {"é": 1})])

    assert world.run() == "Done."

    _, second, third = world.server.requests
    told = second.messages[-1]
    assert told["role"] == "user"
    assert told["content"].index("Use tabs.") < told["content"].index('{"é": 1}')
    assert third.text.count("Use tabs.") == 1
    replays_the_same(world)


def test_a_message_sent_during_the_last_reply_is_answered(world):
    world.script(Reply("Done."), Reply("That too."))
    world.on_request(0, lambda: say(world, "And the docs."))

    assert world.run() == "That too."
    assert world.server.requests[-1].text.count("And the docs.") == 1


def test_a_finished_run_goes_on_with_its_conversation_and_files(world):
    world.script(Reply(calls=[write("a")]), Reply("Done."), Reply(calls=[write("b")]), Reply("Ok."))
    assert world.run() == "Done."

    say(world, "Now b.")

    assert world.state().status == "queued"
    assert world.run() == "Ok."
    assert [request.turn for request in world.server.requests] == [0, 1, 2, 3]
    assert world.files() == {"a": b"a", "b": b"b"}
    replays_the_same(world)


def test_read_and_unread_messages_survive_compaction_word_for_word(world):
    full = Reply(calls=[write("b")], input_tokens=200_000)
    world.in_order(Reply(calls=[write("a")]), full, Reply("Notes."), Reply("Done."))
    world.on_request(1, lambda: say(world, "Second."))
    world.on_request(0, lambda: say(world, "First."))

    assert world.run() == "Done."

    fresh = world.server.requests[-1]
    assert (fresh.turn, fresh.text.count("First."), fresh.text.count("Second.")) == (0, 1, 1)
    replays_the_same(world)


def test_a_rewind_gives_a_message_back(world):
    world.script(Reply(calls=[write("a")]), Reply("Done."))
    world.on_request(0, lambda: say(world, "Use tabs."))
    world.run()

    world.ask("rewind", 0)

    assert world.run() == "Done."
    assert [request.text.count("Use tabs.") for request in world.server.requests] == [0, 1, 1, 1]


@pytest.mark.long
@pytest.mark.parametrize("killed", [False, True])
def test_after_a_cancel_each_tool_call_has_one_result(world, killed):
    later = [write("b"), Call("pay", order="A"), Call("rewind", checkpoint=0, note="No.")]
    world.script(Reply(calls=[write("a"), Call("hang"), *later]), Reply("Stopped."))
    cancel_when(world, lambda: hanging(world), killed)

    say(world, "Leave that.")

    assert world.run() == "Stopped."
    written, cut_off, *not_begun = world.results
    assert written == "Created a."
    assert "hang was interrupted" in cut_off
    assert ["was not begun" in result for result in not_begun] == [True] * 3
    assert (world.outside, world.files()) == (["hanging"], {"a": b"a"})
    assert [request.text.count("Leave that.") for request in world.server.requests] == [0, 1]
    replays_the_same(world)


def test_a_users_own_agent_goes_on_after_a_cancel(world):
    world.kind = "chat"
    calls = [Call("hang"), Call("generate", path="a")]
    world.script(Reply(calls=calls), Reply("Cut off."), Reply("Stopped."))
    cancel_when(world, lambda: world.outside, killed=False)

    say(world, "Leave that.")

    assert world.run() == "Stopped."
    assert ["interrupted" in result for result in world.results] == [True, True]
    assert (world.outside, world.files()) == (["hanging"], {})


@pytest.mark.parametrize("killed", [False, True])
def test_after_a_cancel_during_a_reply_the_model_is_asked_again_with_the_message(world, killed):
    over = threading.Event()
    world.server.script = lambda request: over.wait(60) and Refusal(500)
    cancel_when(world, lambda: world.server.requests, killed)
    over.set()
    world.script(Reply("Stopped."))

    say(world, "Leave that.")

    assert world.run() == "Stopped."
    assert [request.text.count("Leave that.") for request in world.server.requests] == [0, 1]
    replays_the_same(world)


def test_a_question_that_was_cancelled_is_interrupted_and_the_next_reply_acts(world):
    question = Reply(calls=[Call("ask_user", question="Which port?")])
    world.script(question, Reply(calls=[write("a")]), Reply("Done."))
    cancel_when(world, lambda: waiting(world), killed=False)

    say(world, "Never mind.")

    assert world.run() == "Done."
    assert "interrupted" in world.results[0]
    assert world.files() == {"a": b"a"}
    replays_the_same(world)


def test_only_the_call_that_waited_for_approval_goes_on_after_a_restart(world):
    calls = [Call("pay", order="A"), Call("pay_if_approved", order="B"), Call("pay", order="C")]
    world.script(Reply(calls=calls), Reply("Done."))
    world.start()
    world.kill_when(lambda: waiting(world))
    assert sorted(world.outside) == ["paid A", "paid C"]

    [approval] = [call for call in world.state().pending if call.name == "approval"]
    world.ask("approve", approval.call)

    assert world.run() == "Done."
    assert world.outside[2:] == ["paid B"]
    assert world.results == [f"receipt for {order}" for order in "ABC"]
    assert len(world.server.requests) == 2


def test_a_message_during_recovery_is_handled_once_by_one_of_two_workers(world):
    def script(request):
        if request.turn == 0:
            return Reply(calls=[Call("pay", order="A")])
        if "Pay B." in request.text and "receipt for B" not in request.text:
            return Reply(calls=[Call("pay", order="B")])
        wait_until(lambda: "sent" in world.outside, "the message")
        return Reply("Done.")

    world.server.script = script
    world.crash_at("tool to model")
    world.worker = Forked("rivals", [world.model], dict(os.environ))
    wait_until(lambda: world.outside.count("ready") == 2, "the second worker")

    app.happen("go")
    say(world, "Pay B.")
    app.happen("sent")

    assert world.worker.wait() == 0
    assert world.state().status == "done"
    assert [line for line in world.outside if "paid" in line] == ["paid A", "paid B"]
    assert world.server.requests[-1].text.count("Pay B.") == 1
    turns = [request.turn for request in world.server.requests]
    assert turns == list(range(len(turns)))
    assert len(world.log("resumed")) == 1
