import json
import re
from contextlib import contextmanager, suppress
from datetime import timedelta

import httpx
import pytest

from outlast.testing import ScratchClient
from tests.examples.support_agent import declare, gateway, serve
from tests.support.worker import PATIENCE_S

THREAD = "/customers/c1/threads/t1"


@contextmanager
def visit(server):
    def listening():
        return re.search(r"Listening on port (\d+)\n", server.stderr)

    server.wait_until(listening, "it listened")
    url = f"http://127.0.0.1:{listening()[1]}"
    with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as http:
        yield http


def say(http, id, text):
    reply = http.post(THREAD, json={"id": id, "text": text}).raise_for_status()
    return [json.loads(line) for line in reply.iter_lines()]


def outbox(world):
    path = world.directory / "outbox.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line.split(" ", 1)[1]) for line in lines]


@pytest.fixture
def scratch():
    declare()
    with ScratchClient() as client:
        client.mock(gateway.answer, lambda messages, recalled: "Noted.")
        yield client


@pytest.mark.stores
def test_a_repeated_message_gets_the_one_reply_that_a_kill_cut_short(world):
    first = world.process(serve, hold_at="token recalled:")
    message = {"id": "m1", "text": "Hello"}
    with visit(first) as http, http.stream("POST", THREAD, json=message) as reply:
        assert json.loads(next(reply.iter_lines())) == {"token": "Noted, "}
        first.wait_at("token recalled:").kill()

    with visit(world.process(serve, lease=1)) as http:
        lines = say(http, "m1", "Hello")
        tokens = [line["token"] for line in lines[lines.index({"void": True}) + 1 : -1]]
        assert "".join(tokens) == lines[-1]["reply"] == "Noted, with 0 recalled: Hello "

        assert say(http, "m2", "Hello again")[-1] == {
            "reply": "Noted, with 1 recalled: Hello again "
        }
        assert say(http, "m3", gateway.CLOSE) == [{"status": "done"}]


def test_a_refund_is_decided_by_a_named_person_and_paid_once_through_a_kill(world):
    first = world.process(serve, kill_at="Paid")
    with visit(first) as http:
        say(http, "m1", "A refund, please")
        first.wait_until(lambda: http.get("/team/questions").json(), "it asked")
        first.wait_until(lambda: outbox(world), "it told the team")
        [question] = http.get("/team/questions").json()
        answer = {"run": question["run"], "call": question["call"], "by": "night shift"}
        assert "whole number" in http.post("/team/answers", json=answer | {"amount": "x"}).text
        with suppress(httpx.HTTPError):
            http.post("/team/answers", json=answer | {"amount": 20})
    first.exit_code()

    with visit(world.process(serve)) as http:
        refund = world.client.get("c1:t1/refund-m1")
        assert refund.result() == 20
        assert [run["task"] for run in http.get("/customers/c1/runs").json()] == [
            "thread",
            "refund",
        ]
        assert http.get("/customers/c2/runs").json() == []

    page, payment = outbox(world)
    assert ("How much shall we refund c1?" in page, payment) == (True, "Paid 20 to c1")
    [decision] = [line.value for line in refund.log() if line.name == "call.resolved"]
    assert decision["by"] == "night shift"


def test_one_customers_refunds_take_turns_and_one_that_nobody_answers_is_reported(scratch):
    told = []
    scratch.mock(gateway.tell_team, told.append)
    scratch.mock(gateway.count_open_refunds, lambda: 0)
    first, second, other = (scratch.start(gateway.refund(c, "Broken")) for c in ("a", "a", "b"))
    scratch.run_until_idle()
    assert [bool(run.state().pending) for run in (first, second, other)] == [True, False, True]

    scratch.advance(timedelta(days=3))

    assert [run.state().status for run in (first, second)] == ["failed", "waiting"]
    assert sum(text.startswith(f"{first.id} is failed") for text in told) == 1
    assert sum(text.startswith("Refunds that wait") for text in told) == 3
