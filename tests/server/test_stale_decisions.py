"""A decision carries the mark of what was seen, and is refused once that has changed."""

from pathlib import Path

import pytest

from tests.server.process import Served, route

APP = """
import asyncio
from pathlib import Path

import outlast

@outlast.effect(timeout=0.01)
async def pay(busy):
    with open("other bank" if busy else "bank", "a") as bank:
        bank.write("$")
    await asyncio.Event().wait()

@outlast.task
async def doubtful(busy: bool = False):
    await asyncio.gather(pay(busy), *[outlast.step(asyncio.Event().wait)()] if busy else [])

@outlast.task
async def asks(question: str):
    return await outlast.approval(question)

@outlast.task
async def listens():
    return [await outlast.receive("word") for _ in range(2)]

@outlast.task
async def impatient():
    try:
        await outlast.receive("word", timeout=3600)
    except Exception:
        return await outlast.receive("word")

@outlast.effect(timeout=0.01)
async def refund():
    with open("refunds", "a") as bank:
        bank.write("$")
    await asyncio.Event().wait()

@outlast.task
async def sorry():
    await asyncio.gather(refund(), outlast.receive("go"))

@outlast.task
async def spender():
    for _ in range(2):
        outlast.step(lambda: outlast.spend(usd=1), name="buy")()
    await outlast.receive("go")

@outlast.task
async def spenders():
    await (await outlast.spawn(spender(), id="0")).result()

@outlast.task
async def renews():
    await mail("Once.")
    await outlast.continue_with(listens())

@outlast.effect
async def mail(body: str): ...

@outlast.task
async def mails():
    await mail(f"{'Dear customer. ' * 9}{Path('owed').read_text()}{' Regards.' * 9}")
    await outlast.receive("go")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (app := tmp_path_factory.mktemp("stale") / "app.py").write_text(APP)
    with Served(app.parent, app) as served:
        yield served


def start(server, task, id, **input):
    server.http.post("/v1/runs", json={"task": task, "id": id, "input": input}).raise_for_status()


def looked_at(server, id, ready):
    def look():
        timeline = server.http.get(route(id, "timeline")).json()
        return ready(timeline) and timeline

    return server.wait_until(look)


def decide(server, id, verb, seen, **body):
    reply = server.http.post(route(id, verb), json=body, headers={"If-Match": seen})
    return "done" if reply.is_success else reply.json()["error"]["message"].partition(",")[0]


STALE = "That has changed since you saw it"


def test_a_second_verdict_on_the_same_doubt_does_not_send_the_effect_a_third_time(server):
    start(server, "doubtful", "twice")
    first = looked_at(server, "twice", lambda timeline: timeline["doubts"])
    call = first["doubts"][0]["effect"]["call"]
    retry = {"verb": "resolve", "seen": first["seen"][call], "call": call, "retry": True}

    assert decide(server, "twice", **retry) == "done"
    looked_at(server, "twice", lambda now: now["doubts"] and len(now["doubts"][0]["sent"]) == 2)

    assert decide(server, "twice", **retry) == STALE
    assert Path(server.directory, "bank").read_text() == "$$"


def test_a_verdict_is_stale_though_the_effect_was_sent_again_on_another_branch(server):
    def doubt(sent, other_than=None):
        def ready(now):
            calls = [(d["effect"]["call"], len(d["sent"])) for d in now["doubts"]]
            parked = now["state"]["status"] == "parked"
            return parked and any(call != other_than and n == sent for call, n in calls)

        now = looked_at(server, "branches", ready)
        return now["doubts"][0]["effect"]["call"], now

    def act(verb, **body):
        assert decide(server, "branches", verb, "", **body) == "done"

    start(server, "sorry", "branches")
    doubt(sent=1)
    act("signals/go")
    act("resume")
    looked_at(server, "branches", lambda now: now["state"]["checkpoint"] == 1)
    first, page = doubt(sent=1)
    act("rewind", checkpoint=0)
    second, _ = doubt(sent=1, other_than=first)
    act("resolve", call=second, retry=True)
    doubt(sent=2)
    act("rewind", checkpoint=1)
    doubt(sent=2, other_than=second)

    verdict = decide(server, "branches", "resolve", page["seen"][first], call=first, retry=True)

    assert verdict == STALE
    assert Path(server.directory, "refunds").read_text() == "$$"


def test_a_doubt_needs_a_person_while_its_run_is_still_busy_and_once_it_is_cancelled(server):
    def needy():
        return server.http.get("/v1/runs?needs_person=true&search=busy").json()["runs"]

    start(server, "doubtful", "busy", busy=True)
    assert server.wait_until(needy)[0]["status"] == "running"
    server.http.post(route("busy", "cancel")).raise_for_status()
    server.wait_for("busy", "cancelled")
    assert needy()[0]["status"] == "cancelled"

    call = looked_at(server, "busy", bool)["doubts"][0]["effect"]["call"]
    assert decide(server, "busy", "resolve", "", call=call, fail=True) == "done"
    assert needy() == []


def test_an_approval_is_not_granted_on_the_strength_of_another_runs(server):
    for id in "small", "large":
        start(server, "asks", id, question=id)
    small, large = (looked_at(server, id, lambda t: t["questions"]) for id in ("small", "large"))
    call = large["questions"][0]["call"]

    assert decide(server, "large", "approve", small["seen"][call], call=call) == STALE
    assert decide(server, "large", "approve", large["seen"][call], call=call) == "done"


def test_an_answer_does_not_go_to_the_next_question(server):
    start(server, "listens", "ear")
    seen = looked_at(server, "ear", lambda t: "signal word" in t["seen"])["seen"]["signal word"]

    answers = [decide(server, "ear", "signals/word", seen, value=word) for word in ("no", "yes")]

    assert answers == ["done", STALE]


def test_an_answer_does_not_go_to_the_question_after_one_that_ended_without_it(server):
    start(server, "impatient", "late")
    page = looked_at(server, "late", lambda t: "signal word" in t["seen"])
    call = page["state"]["pending"][0]["call"]
    assert decide(server, "late", "resolve", "", call=call, fail=True) == "done"

    assert decide(server, "late", "signals/word", page["seen"]["signal word"]) == STALE


def test_a_mark_may_be_in_quotes_as_http_has_it(server):
    start(server, "listens", "quoted")
    seen = looked_at(server, "quoted", lambda t: "signal word" in t["seen"])["seen"]["signal word"]

    assert decide(server, "quoted", "signals/word", f'"{seen}"') == "done"


def test_a_resume_is_not_made_stale_by_what_it_does_itself(server):
    body = {"task": "spenders", "id": "family", "budget": {"usd": 1}}
    server.http.post("/v1/runs", json=body).raise_for_status()
    server.wait_for("family/0", "parked")
    page = looked_at(server, "family", lambda t: t["blocker"] is None and "child" in t["why"])
    mark = page["seen"]["resume"]

    assert decide(server, "family", "resume", mark, budget={"usd": 9}) == "done"
    assert decide(server, "family", "resume", mark, budget={"usd": 99}) == STALE
    server.wait_for("family/0", "waiting")


@pytest.mark.long
def test_diverging_effects_are_compared_whole_and_accepted_as_seen(server):
    (owed := server.directory / "owed").write_text("$10")
    start(server, "mails", "post")
    before = looked_at(server, "post", lambda timeline: timeline["state"]["status"] == "waiting")
    owed.write_text("$99")
    server.http.post(route("post", "signals/go")).raise_for_status()
    parked = looked_at(server, "post", lambda timeline: timeline["compared"])

    recorded, asked = (arguments["body"] for arguments in parked["compared"])
    assert ("$10" in recorded, "$99" in asked) == (True, True)
    assert decide(server, "post", "resume", before["seen"]["resume"], accept=True) == STALE
    assert decide(server, "post", "resume", parked["seen"]["resume"], accept=True) == "done"


def test_a_marked_signal_is_still_dropped_by_its_key_and_refused_by_an_ended_run(server):
    def seen():
        return looked_at(server, "keyed", lambda t: "signal word" in t["seen"])["seen"][
            "signal word"
        ]

    start(server, "listens", "keyed")
    for _ in range(2):
        assert decide(server, "keyed", "signals/word", seen(), key="one") == "done"
    last = seen()
    server.http.post(route("keyed", "cancel")).raise_for_status()

    assert len(server.wait_for("keyed", "cancelled")["outputs"]) == 1
    assert decide(server, "keyed", "signals/word", last) == STALE


def test_a_mark_lets_a_rewind_go_behind_a_fresh_start(server):
    start(server, "renews", "again")
    seen = looked_at(server, "again", lambda t: "signal word" in t["seen"])["seen"]["rewind"]

    assert decide(server, "again", "rewind", seen, checkpoint=1) == "done"
