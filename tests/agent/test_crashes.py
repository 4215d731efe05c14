"""The built-in agent in real processes, stopped by real signals."""

import signal
import threading

import pytest

from tests.support.model_server import ANTHROPIC, OPENAI, RESPONSES, Call, Reply
from tests.support.world import needs_sandbox


def pending(world):
    return [(call.name, call.status) for call in world.state().pending]


@pytest.mark.long
def test_calls_that_the_model_asked_for_are_pending_after_a_crash_and_then_run_once(world):
    calls = [Call("pay_strict", order="A"), Call("write_file", path="a.txt", content="a")]
    world.script(Reply(calls=calls), Reply("Done."))

    world.crash_at("model to tool")
    assert pending(world) == [("bank.strict", "requested"), ("write_file", "requested")]
    assert world.outside == []

    assert world.run() == "Done."
    assert [request.turn for request in world.server.requests] == [0, 1]
    assert world.outside == ["paid A"]
    assert pending(world) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("boundary", "result"),
    [("tool to write", "receipt for A"), ("write to confirmation", "found the receipt for A")],
)
def test_an_effect_cut_off_on_either_side_of_its_write_happens_once(world, boundary, result):
    world.script(Reply(calls=[Call("pay_checked", order="A")]), Reply("Done."))

    world.crash_at(boundary)

    assert world.run() == "Done."
    assert world.outside == ["paid A"]
    assert world.results == [result]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["coding", "plain"])
def test_a_result_recorded_just_before_a_crash_stays_with_its_call(world, kind):
    world.kind = kind
    world.script(*(Reply(calls=[Call("pay", order=order)]) for order in "AB"), Reply("Done."))

    world.crash_at("tool to model")
    assert (world.outside, len(world.server.requests)) == (["paid A"], 1)

    assert world.run() == "Done."
    assert (world.outside, len(world.server.requests)) == (["paid A", "paid B"], 3)
    opening = 2 if kind == "coding" else 1  # The goal, after the built-in agent's instructions.
    sent = world.server.requests[-1].messages[opening:]
    ids = [m.get("tool_call_id") or [call["id"] for call in m["tool_calls"]] for m in sent]
    assert ids == [["call_0_0"], "call_0_0", ["call_1_0"], "call_1_0"]
    messages = world.ask("conversation")[opening:]
    assert [(m.role, m.tool_call_id or [c.id for c in m.tool_calls]) for m in messages] == [
        ("assistant", ["call_0_0"]),
        ("tool", "call_0_0"),
        ("assistant", ["call_1_0"]),
        ("tool", "call_1_0"),
        ("assistant", []),
    ]
    assert world.results == ["receipt for A", "receipt for B"]


def reasoning(turn):
    return [
        {"type": "thinking", "thinking": f"First,\r\n{turn} \u2603", "signature": f"sig/{turn}=="},
        {"type": "redacted_thinking", "data": f"sealed-{turn}"},
        {"type": "thinking", "thinking": "", "signature": f"empty/{turn}"},
        {"type": "thinking", "thinking": " then this. ", "signature": f"last/{turn}"},
    ]


@pytest.mark.long
@pytest.mark.parametrize("model", [ANTHROPIC, OPENAI, RESPONSES])
def test_after_a_crash_the_model_gets_the_very_same_request(world, model):
    world.model = model
    turns = [
        Reply(f"Turn {n}.", [Call("write_file", path=f"{n}.txt", content="é")], reasoning(n))
        for n in range(4)
    ]
    world.script(*turns, Reply("Done."))
    world.on_request(4, lambda: world.worker.kill())

    world.start()
    world.wait_until_killed()

    assert world.run() == "Done."
    *_, before, after = world.server.requests
    assert (before.turn, len(world.server.requests)) == (4, 6)
    assert after.body == before.body
    assert [line.value for line in world.log("says")] == [turn.text for turn in turns]
    if model == ANTHROPIC:
        sent = [m["content"][:4] for m in after.messages if m["role"] == "assistant"]
        assert sent == [reasoning(n) for n in range(4)]


@pytest.mark.long
@needs_sandbox
def test_a_crash_in_the_third_call_of_a_turn_keeps_two_results_and_no_half_file(world):
    (world.source / "log.txt").write_text("start\n")
    calls = [
        Call("shell", command="echo shell >> log.txt; echo appended"),
        Call("edit_file", path="log.txt", old="start", new="start edited"),
        Call("generate", path="log.txt"),
    ]
    world.script(Reply(calls=calls), Reply("Done."))

    world.crash_at("half written")
    assert any("first half" in file.read_text() for file in world.workdir.rglob("log.txt"))
    assert world.files() == {"log.txt": b"start edited\nshell\n"}
    assert pending(world) == [("generate", "interrupted")]

    assert world.run() == "Done."
    assert world.files() == {"log.txt": b"start edited\nshell\nfirst half\nsecond half\n"}
    assert world.results == [
        "exit code 0\nstdout:\nappended",
        "Edited log.txt at line 1.",
        "generated",
    ]
    assert [recovery.interrupted for recovery in world.state().recoveries] == [["generate"]]


@pytest.mark.long
def test_sigterm_during_a_model_call_leaves_the_run_for_another_worker(world):
    world.script(Reply(calls=[Call("pay", order="A")]), Reply("Done."))
    stopped = threading.Event()
    world.on_request(1, lambda: (world.worker.terminate(), stopped.wait()))

    world.start(OUTLAST_GRACE="0.2")
    assert world.worker.wait() == 128 + signal.SIGTERM
    stopped.set()
    assert world.state().status == "queued"

    assert world.run() == "Done."
    assert world.outside == ["paid A"]
    assert world.state().budget.spent["tokens"] == 220
