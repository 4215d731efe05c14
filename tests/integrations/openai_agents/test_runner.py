"""A user's own agents on the OpenAI Agents SDK, inside `durable()`."""

import asyncio
import os
from functools import partial

import pytest
from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

import outlast
from outlast.integrations._common.tools import DENIED
from outlast.integrations.openai_agents import durable
from outlast.integrations.openai_agents.mcp_servers import raising_errors
from tests.integrations.openai_agents import app
from tests.support.fixtures import world as world
from tests.support.model_server import KEY, Call, ModelServer, Refusal, Reply, replies
from tests.support.sdk_workers import warm_workers as warm_workers
from tests.support.world import needs_sandbox

DONE = Reply("All done now.")
IN_DOUBT = "may or may not have happened"


def calling(*calls):
    return Reply(calls=list(calls))


def set_environment(variables):
    os.environ.update(variables)


class Scene:
    def __init__(self, world, server):
        self.world, self.server, self.count = world, server, world.trace.count

    def start(self, job, *script):
        self.server.script = replies(*script, DONE)
        self.run = self.world.queue(job)

    def worker(self, env=None, **options):
        prepare = partial(set_environment, self.server.env | (env or {}))
        return self.world.worker(self.run, prepare=prepare, **options)

    def kill_at(self, point):
        self.worker(kill_at=point).work_until_killed()

    def finish(self, **env):
        assert self.worker(env).result() == DONE.text

    def wait_for_approval(self):
        """Leaves the run with no worker."""
        worker = self.worker()
        state = self.run.wait_for("waiting", worker)
        worker.kill()
        [wait] = [call for call in state.pending if call.status == "waiting"]
        return wait

    @property
    def results(self):
        return self.server.requests[-1].results

    @property
    def effects(self):
        return [(effect.name, effect.status) for effect in self.run.state().effects]


@pytest.fixture
def scene(world):
    with ModelServer(None) as server:
        yield Scene(world, server)


@pytest.mark.long
@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_after_a_kill_no_reply_is_asked_for_twice_and_each_result_has_its_call(
    scene, streamed, chat
):
    first = Reply("Let me see.", [Call("pay", order="A"), Call("print_receipt", order="A")])
    scene.start(app.clerk(streamed, chat), first, calling(Call("look", order="A")))

    scene.kill_at("look A")
    scene.finish()

    assert [request.turn for request in scene.server.requests] == [0, 1, 2]
    before, after = (request.messages for request in scene.server.requests[1:])
    assert after[: len(before)] == before
    assert scene.results == ["receipt for A", "Receipt(order='A')", "A is late"]
    assert [scene.count(point) for point in ("pay A", "print", "look A")] == [1, 1, 2]
    assert sorted(scene.effects) == [("pay", "done"), ("print_receipt", "done")]
    spent = scene.run.state().budget.spent
    assert spent == {"tokens": 330, "usd": pytest.approx(3 * (100 * 2.5 + 10 * 10) / 1e6)}
    roles = [message.role for message in scene.run.handle.conversation()]
    assert " ".join(roles) == "system user assistant tool tool assistant tool assistant"


@pytest.mark.long
def test_tokens_are_emitted_once_and_a_replay_streams_the_same_text(scene):
    scene.start(app.clerk(streamed=True))

    scene.kill_at("end")
    scene.finish()

    assert scene.world.trace.values("heard") == [DONE.text] * 2
    tokens = [line.value for line in scene.run.handle.log() if line.name == "token"]
    assert tokens == ["All", " done", " now."]


@pytest.mark.long
def test_run_sync_resumes_in_a_def_task(scene):
    scene.start(app.blocking_clerk(), calling(Call("pay", order="A"), Call("refund", order="B")))

    wait = scene.wait_for_approval()
    scene.run.handle.approve(wait.call)
    scene.finish()

    assert (scene.count("pay A"), len(scene.server.requests)) == (1, 2)
    assert scene.results == ["receipt for A", "refunded"]


def test_after_a_cancel_each_call_has_one_result_which_says_that_it_was_interrupted(scene):
    scene.start(app.chat(), calling(Call("look", order="A"), Call("refund", order="A")), DONE)
    worker = scene.worker(hold_at="look A").wait_at("look A")
    scene.run.handle.cancel()
    with pytest.raises(outlast.RunCancelled):
        worker.result()

    scene.run.handle.signal("message", "Leave that.")
    scene.finish()

    assert ["interrupted" in result for result in scene.results] == [True, True]
    assert "Leave that." in scene.server.requests[-1].text
    assert (scene.count("look A"), scene.count("refund A")) == (1, 0)


@pytest.mark.parametrize("streamed", [False, True])
def test_signed_reasoning_goes_back_unchanged_and_in_order(scene, streamed):
    summary = [{"type": "summary_text", "text": "Hm."}]
    thinking = [
        {"type": "reasoning", "id": f"rs_{n}", "summary": summary, "encrypted_content": f"sig{n}"}
        for n in (2, 1)
    ]
    scene.start(app.clerk(streamed), Reply(calls=[Call("look", order="A")], thinking=thinking))

    scene.kill_at("look A")
    scene.finish()

    assert scene.server.requests[-1].messages[1:3] == thinking


def test_a_call_id_used_in_two_turns_gives_two_calls(scene):
    scene.start(app.clerk(), *(calling(Call("pay", id="same", order=order)) for order in "AB"))

    scene.kill_at("end")
    scene.finish()

    assert scene.results == ["receipt for A", "receipt for B"]
    assert (scene.count("pay A"), scene.count("pay B")) == (1, 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("deny", "result", "streamed"), [(False, "refunded", True), (True, DENIED, False)]
)
def test_of_three_parallel_calls_only_the_one_that_waited_goes_on(scene, deny, result, streamed):
    calls = Call("refund", order="C"), Call("pay", order="A"), Call("tip", amount=1)
    scene.start(app.clerk(streamed), calling(*calls))
    wait = scene.wait_for_approval()
    assert sorted(scene.effects) == [("pay", "done"), ("tip", "done")]

    scene.run.handle.approve(wait.call, deny=deny)
    scene.finish()

    assert scene.results[:2] == [result, "receipt for A"]
    assert [scene.count(point) for point in ("pay A", "tip 1", "refund C")] == [1, 1, not deny]


@pytest.mark.parametrize("edit", [{"LIMIT": "100"}, {"FREE": "1"}])
def test_a_denied_call_stays_denied_under_a_laxer_rule_or_none(scene, edit):
    turns = calling(Call("tip", amount=50)), calling(Call("look", order="A"))
    scene.start(app.clerk(tools="guarded"), *turns)
    scene.run.handle.approve(scene.wait_for_approval().call, deny=True)
    scene.kill_at("look A")

    scene.finish(**edit)

    assert (scene.results[0], scene.count("tip 50")) == (DENIED, 0)


@pytest.mark.long
def test_a_call_that_ran_is_not_asked_about_once_its_rule_says_so(scene):
    scene.start(app.clerk(), calling(Call("tip", amount=5)))
    scene.kill_at("end")

    scene.finish(LIMIT="1")

    assert scene.count("tip 5") == 1


@pytest.mark.long
def test_a_tool_with_an_output_schema_can_be_refused_and_be_in_doubt(scene):
    scene.start(app.clerk(tools="typed"), *(calling(Call("typed", order=o)) for o in "ABC"))
    scene.run.handle.approve(scene.wait_for_approval().call, deny=True)
    scene.run.handle.approve(scene.wait_for_approval().call)
    scene.kill_at("typed")
    scene.run.handle.approve(scene.wait_for_approval().call)

    scene.finish()

    refused, cut_off, done = scene.results
    assert (DENIED in refused, IN_DOUBT in cut_off, done) == (True, True, '{"order":"C"}')


def test_a_payment_that_was_cut_off_is_not_made_again_under_a_new_call_id(scene):
    scene.start(app.clerk(), *[calling(Call("pay", order="A"))] * 2)

    scene.kill_at("pay A")
    scene.finish()

    assert ([IN_DOUBT in text for text in scene.results], scene.count("pay A")) == ([True] * 2, 1)


@pytest.mark.parametrize(
    ("call", "point", "said"),
    [
        (Call("pay", order="lost"), "pay lost", "error occurred"),
        (Call("pay_slowly"), "slow", "timed"),
    ],
)
def test_a_payment_whose_error_the_sdk_would_swallow_is_not_made_again(scene, call, point, said):
    scene.start(app.clerk(), calling(call), calling(call))

    scene.finish()

    assert (said in scene.results[0], IN_DOUBT in scene.results[1]) == (True, True)
    assert scene.count(point) == 1


def test_a_call_with_bad_arguments_did_not_happen(scene):
    scene.start(app.clerk(), *[calling(Call("pay", wrong=1))] * 2)

    scene.finish()

    assert scene.results == ["An error occurred while running the tool."] * 2
    assert scene.effects == [("pay", "not_done")]


def test_a_marked_effect_in_doubt_parks_the_run(scene):
    scene.start(app.clerk(), calling(Call("wire", order="A")))
    scene.kill_at("wire")

    with pytest.raises(outlast.RunParked, match="resolve"):
        scene.finish()
    assert (scene.effects, scene.count("wire")) == ([("wire", "in_doubt")], 1)


def test_a_marked_tool_that_would_be_matched_by_its_context_fails_the_run_with_advice(scene):
    scene.start(app.clerk(), calling(Call("with_context", order="A")))

    with pytest.raises(Exception, match=r"match=\(\.\.\.\)"):
        scene.finish()


def test_unmarked_sets_another_default(scene):
    scene.start(app.clerk(steps=True), calling(Call("pay", order="A")))

    scene.kill_at("pay A")
    scene.finish()

    assert (scene.results, scene.count("pay A"), scene.effects) == (["receipt for A"], 2, [])


@pytest.mark.long
def test_a_new_prompt_and_model_do_not_strand_a_run(scene):
    scene.start(app.clerk(), calling(Call("pay", order="A"), Call("refund", order="A")))
    scene.run.handle.approve(scene.wait_for_approval().call)

    scene.finish(PROMPT="Be kind.", MODEL="gpt-4.1")

    asked = [(r.body["instructions"], r.body["model"]) for r in scene.server.requests]
    assert (asked, scene.count("pay A")) == ([("Be brief.", "gpt-4o"), ("Be kind.", "gpt-4.1")], 1)


def test_an_outage_is_retried_as_one_step(scene):
    scene.start(app.clerk())
    answers = [Refusal(429), DONE]
    scene.server.script = lambda request: answers.pop(0)

    scene.finish()

    assert [output.name for output in scene.run.state().outputs] == ["clerk.model"]
    assert answers == []


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_that_the_model_refused_fails_and_resumes_from_there(scene, streamed):
    scene.start(app.clerk(streamed), calling(Call("pay", order="A")), Refusal(400, "No credit."))
    scene.worker().exit_code()
    assert (scene.run.state().status, scene.run.state().error.type) == ("failed", "BadRequestError")

    scene.server.script = lambda request: DONE
    scene.finish()

    assert (scene.results, scene.count("pay A")) == (["receipt for A"], 1)


def test_handoffs_there_and_back_are_durable(scene):
    there, back = calling(Call("transfer_to_billing")), calling(Call("transfer_to_clerk"))
    scene.start(app.clerk(), there, calling(Call("pay", order="A")), back)

    scene.kill_at("end")
    scene.finish()

    names = [output.name for output in scene.run.state().outputs]
    assert names == ["clerk.model", "billing.model", "pay", "billing.model", "clerk.model"]
    assert (scene.count("pay A"), len(scene.server.requests)) == (1, 4)


@pytest.mark.long
def test_parallel_sub_agents_keep_their_own_turns_and_may_wait_for_approval(scene):
    scene.start(app.clerk(), calling(Call("ask", input="pay"), Call("ask", input="refund")))
    clerk = scene.server.script

    def script(request):
        if request.body["instructions"] != "You help.":
            return clerk(request)
        job = request.messages[0]["content"]
        return Reply(request.results[0]) if request.turn else calling(Call(job, order="A"))

    scene.server.script = script
    scene.run.handle.approve(scene.wait_for_approval().call)
    scene.finish()

    assert (scene.results, len(scene.server.requests)) == (["receipt for A", "refunded"], 6)
    assert scene.effects == [("pay", "done"), ("refund", "done")]


def test_an_agent_in_a_guardrail_is_recorded_beside_the_one_it_guards(scene):
    scene.start(app.guarded())

    scene.kill_at("end")
    scene.finish()

    names = sorted(output.name for output in scene.run.state().outputs)
    assert (names, len(scene.server.requests)) == (["clerk.model", "guard.model"], 2)


def native(number, kind, **fields):
    """A call of one of the Responses API's own tools."""
    call = {"type": kind, "id": f"item_{number}", "call_id": f"call_{number}"}
    return {**call, "status": "completed", **fields}


def patch(number, kind, path, **fields):
    operation = {"type": f"{kind}_file", "path": path, **fields}
    return native(number, "apply_patch_call", operation=operation)


def one_by_one(*calls):
    def script(request):
        done = sum(item.get("type", "").endswith("_output") for item in request.messages)
        return Reply(thinking=[calls[done]]) if done < len(calls) else DONE

    return script


@pytest.mark.long
@needs_sandbox
def test_shell_commands_and_patches_change_the_workspace_once(scene):
    scene.start(app.clerk(tools="workspace"))
    scene.server.script = one_by_one(
        patch(0, "create", "a", diff="+one\n+two\n"),
        native(1, "shell_call", action={"commands": ["echo ran >> log", "cp a b; cat log"]}),
        patch(2, "update", "/workspace/a", diff="@@\n-one\n+1\n two\n", move_to="d/c"),
        patch(3, "delete", "b"),
        patch(4, "create", "../out", diff="+x\n"),
    )

    scene.kill_at("end")
    scene.world.lose_working_copies()
    scene.finish()

    assert (scene.run.files(), scene.effects) == ({"d/c": "1\ntwo", "log": "ran\n"}, [])
    outputs = scene.server.requests[-1].messages[2::2]
    assert outputs[1]["output"][1]["stdout"] == "ran\n"
    assert outputs[4]["status"] == "failed"


@pytest.mark.long
def test_a_users_own_executors_are_effects(scene):
    scene.start(app.clerk(tools="own"))
    scene.server.script = one_by_one(
        patch(0, "create", "a", diff="+one\n"),
        native(1, "custom_tool_call", name="shout", input="hi"),
        native(2, "shell_call", action={"commands": ["deploy"]}),
    )
    scene.run.handle.approve(scene.wait_for_approval().call)

    scene.kill_at("own shell")
    scene.finish()

    assert [scene.count(point) for point in ("own editor", "custom", "own shell")] == [1, 1, 1]
    assert scene.effects == [("apply_patch", "done"), ("shout", "done"), ("shell", "in_doubt")]
    assert all(words in scene.server.requests[-1].text for words in ("Made.", "HI", IN_DOUBT))


@pytest.mark.long
def test_a_denied_command_stays_denied_once_its_tool_needs_no_approval(scene):
    scene.start(app.clerk(tools="own"))
    scene.server.script = one_by_one(
        native(0, "shell_call", action={"commands": ["deploy"]}),
        native(1, "custom_tool_call", name="shout", input="hi"),
    )
    scene.run.handle.approve(scene.wait_for_approval().call, deny=True)
    scene.kill_at("end")

    scene.finish(FREE="1")

    assert [scene.count(point) for point in ("own shell", "custom")] == [0, 1]


@pytest.mark.long
def test_a_local_shell_command_that_was_cut_off_is_not_run_again(scene):
    def command(number, word):
        action = {"type": "exec", "command": [word], "env": {}}
        return native(number, "local_shell_call", action=action)

    scene.start(app.clerk(tools="local"))
    scene.server.script = one_by_one(command(0, "deploy"), command(1, "deploy"), command(2, "ls"))

    scene.kill_at("own shell")
    scene.kill_at("end")
    scene.finish()

    outputs = [item["output"] for item in scene.server.requests[-1].messages if "output" in item]
    assert [IN_DOUBT in output for output in outputs] == [True, True, False]
    assert (outputs[2], scene.count("own shell")) == ("ran", 2)
    assert scene.effects == [("local_shell", "in_doubt"), ("local_shell", "done")]


@pytest.mark.long
@pytest.mark.parametrize("deny", [False, True])
def test_a_hosted_mcp_approval_is_a_wait_and_its_answer_is_sent_once(scene, deny):
    asking = {"type": "mcp_approval_request", "id": "ask_0", "server_label": "bank"}
    asking |= {"name": "pay", "arguments": '{"order": "A"}'}
    scene.start(app.clerk(tools="hosted"))
    scene.server.script = lambda r: DONE if "ask_0" in r.text else Reply(thinking=[asking])

    scene.run.handle.approve(scene.wait_for_approval().call, deny=deny)
    scene.kill_at("end")
    scene.finish()

    _, answered = scene.server.requests
    answer = answered.messages[-1]
    assert (answer["approval_request_id"], answer["approve"]) == ("ask_0", not deny)
    assert answer.get("reason") == (DENIED if deny else None)
    roles = [message.role for message in scene.run.handle.conversation()]
    assert " ".join(roles) == "system user assistant assistant"


def test_an_mcp_server_that_retries_by_itself_is_refused():
    with pytest.raises(outlast.OutlastError, match="max_retry_attempts to 0"):
        raising_errors(MCPServerStdio({"command": "true"}, max_retry_attempts=1))


@pytest.mark.long
def test_mcp_tools_go_by_their_hints_and_an_error_result_is_no_success(scene):
    jammed = calling(Call("pay", order="jammed"))
    hinted = [calling(Call(tool, account="a")) for tool in ("balance", "freeze")]
    scene.start(app.banker(), jammed, jammed, *hinted)

    scene.kill_at("balance")
    scene.kill_at("freeze")
    scene.finish()

    assert [scene.count(tool) for tool in ("pay", "balance", "freeze")] == [1, 2, 2]
    assert ("jammed" in scene.results[0], IN_DOUBT in scene.results[1]) == (True, True)
    assert scene.effects == [("pay", "in_doubt"), ("freeze", "done")]


@pytest.mark.long
def test_an_mcp_servers_approvals_are_waits(scene):
    scene.start(app.banker("always"), calling(Call("pay", order="A")))
    wait = scene.wait_for_approval()
    assert scene.effects == []

    scene.run.handle.approve(wait.call)
    scene.finish()

    assert (scene.effects, scene.count("pay")) == ([("pay", "done")], 1)


@pytest.mark.long
def test_a_session_gets_each_item_once(scene):
    scene.start(app.remembering("session.db"), DONE)

    scene.kill_at("added")
    scene.kill_at("end")

    assert scene.worker().result() == ["user", "assistant"] * 2
    assert [len(request.messages) for request in scene.server.requests] == [1, 3]


def test_a_session_in_memory_is_refused(scene):
    scene.start(app.remembering(":memory:"))

    with pytest.raises(outlast.OutlastError, match="empty after a restart"):
        scene.finish()


def test_outside_a_run_nothing_changes(scene):
    scene.server.script = replies(calling(Call("send")))

    @function_tool(needs_approval=True)
    def send() -> str:
        return "sent"

    async def main():
        async with AsyncOpenAI(base_url=f"{scene.server.url}/v1", api_key=KEY) as client:
            agent = Agent("plain", model=OpenAIResponsesModel("gpt-4o", client), tools=[send])
            with durable():
                result = await Runner.run(agent, "Go.")
        return result.last_agent is agent, [item.name for item in result.interruptions]

    assert asyncio.run(main()) == (True, ["send"])
