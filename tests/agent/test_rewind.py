"""The model's own rewinds, and a person's."""

import re

import pytest

from outlast.agent import coding_agent
from outlast.agent.model import ModelFailed
from tests.agent import app
from tests.support.model_server import ANTHROPIC, OPENAI, Call, Refusal, Reply
from tests.support.world import needs_sandbox

NOTE = "The parser was not the cause."
DONE = Reply("Done.")


def write(path, **options):
    return Reply(calls=[Call("write_file", path=path, content=path)], **options)


def rewind(checkpoint, note=NOTE):
    return Reply(calls=[Call("rewind", checkpoint=checkpoint, note=note)])


def shown(request):
    return [int(number) for number in re.findall(r"\[checkpoint (\d+)\]", request.text)]


def assert_replays_the_same(world, *answers):
    """The first execution stops at a refusal after these answers. The second asks again."""
    world.in_order(*answers, Refusal(401), DONE)
    with pytest.raises(ModelFailed, match="refused the key"):
        world.run()
    assert world.run() == "Done."
    *_, before, after = world.server.requests
    assert before.body == after.body
    return after


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC])
def test_the_model_goes_on_from_the_earlier_files_and_conversation_with_its_note(world, model):
    world.model = model

    last = assert_replays_the_same(
        world, write("good"), write("mistaken"), rewind(3), write("better")
    )

    assert shown(world.server.requests[2]) == [0, 3, 6]
    assert shown(last) == [0, 3, 12]
    assert (last.text.count(NOTE), "mistaken" in last.text) == (1, False)
    assert set(world.files()) == {"good", "better"}
    assert world.state().notes == [NOTE]


@pytest.mark.long
@pytest.mark.parametrize("point", ["rewind asked for", "rewound", 3, 4])
def test_a_kill_around_a_rewind_neither_loses_nor_doubles_it(world, point):
    def script(request):
        if len(world.server.requests) - 1 == point:
            world.worker.kill()
        if NOTE in request.text:
            return [None, write("better"), DONE][request.turn]
        bad = Reply(calls=[*write("mistaken").calls, Call("pay", order="A")])
        return [write("good"), bad, rewind(3)][request.turn]

    world.server.script = script

    world.crash_at(str(point))
    world.lose_working_copy()

    assert world.run() == "Done."
    requests = world.server.requests
    assert (world.state().notes, requests[-1].text.count(NOTE)) == ([NOTE], 1)
    assert (set(world.files()), world.outside) == ({"good", "better"}, ["paid A"])
    if isinstance(point, int):
        assert requests[point].body == requests[point + 1].body
    else:
        assert len(requests) == 5


@needs_sandbox
def test_the_model_is_told_what_was_not_taken_back_and_cannot_pay_twice(world):
    pay = Call("pay", order="A")
    bad = Reply(calls=[pay, Call("shell", command="echo pushed")])
    never = Call("pay", order="never")
    world.in_order(bad, Reply(calls=[*rewind(0).calls, never]), Reply(calls=[pay]), DONE)

    world.run(coding_agent(OPENAI, [app.pay], network=True))

    told = world.server.requests[2].messages[-1]["content"]
    assert all(text in told for text in ('pay {"order": "A"}', "echo pushed"))
    assert (world.outside, world.results) == (["paid A"], ["receipt for A"])


@pytest.mark.long
# The start, a boundary, a reply, a tool's result, the next boundary, and the answer.
@pytest.mark.parametrize("checkpoint", range(6))
def test_a_persons_note_reaches_the_next_request_once_from_any_checkpoint(world, checkpoint):
    world.in_order(write("first"), DONE)
    world.run()

    world.ask("rewind", checkpoint, note=NOTE)
    last = assert_replays_the_same(world, write("second"))

    assert world.server.requests[2].text.count(NOTE) == last.text.count(NOTE) == 1
    assert ("first" in world.files()) == (checkpoint >= 2)


def test_a_fork_is_told_of_the_effects_that_it_inherits(world):
    world.in_order(Reply(calls=[Call("pay", order="A")]), DONE)
    world.run()

    world.ask("fork", 1, "other")
    world.id = "other"
    last = assert_replays_the_same(world, write("second"))

    assert last.text.count("These calls were not taken back") == 1


@pytest.mark.parametrize("checkpoint", [-1, 2, 4, 5, 99])
def test_a_checkpoint_that_the_model_was_not_shown_is_refused(world, checkpoint):
    assert_replays_the_same(world, write("kept"), rewind(checkpoint))

    assert "The latest that you were: 0, 3." in world.results[-1]
    assert world.state().notes == []


def test_a_rewind_reaches_back_across_a_compaction(world):
    full = write("mistaken", input_tokens=100_000)

    last = assert_replays_the_same(world, write("good"), full, Reply("Summary."), rewind(3))

    assert "Summary." in world.server.requests[3].text
    assert (last.turn, last.text.count(NOTE), "Summary." in last.text) == (1, 1, False)
    assert set(world.files()) == {"good"}


def test_a_note_that_arrives_at_a_full_context_goes_whole_into_the_next(world):
    world.in_order(write("big", input_tokens=100_000), Reply("Summary."), DONE)
    world.run()

    world.ask("rewind", 3, note=NOTE)
    last = assert_replays_the_same(world, Reply("Summary."))

    assert (last.turn, last.text.count(NOTE)) == (0, 1)


def test_a_model_that_only_rewinds_keeps_its_notes_is_refused_and_fails_the_run(world):
    world.server.script = lambda request: rewind(0, f"Try {len(world.server.requests)}.")

    with pytest.raises(ModelFailed, match="rewind"):
        world.run()

    assert world.state().notes == ["Try 1.", "Try 2.", "Try 3."]
    assert re.findall(r"Try \d", world.server.requests[3].text) == ["Try 1", "Try 2", "Try 3"]
    assert "as often as you may" in world.results[-1]
