"""Chromium answers every kind of request, and a few also on two servers and behind a TLS proxy."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.console.driving import button, card, diverge, grant, payments, start
from tests.server.console.tls_proxy import HOST, tls_proxy
from tests.server.process import Served, route

APP = Path(__file__).with_name("asking.py")

pytestmark = pytest.mark.long

SETUPS = ["one_server", "two_servers_on_postgres", "tls_proxy"]
IN_EVERY_SETUP = (
    "test_approvals_are_granted_or_denied_in_the_inbox_under_a_name",
    "test_deny_after_anothers_grant_leaves_a_lasting_notice",
    "test_no_single_click_sends_an_effect_in_doubt_again",
)


def pytest_generate_tests(metafunc):
    setups = SETUPS if metafunc.function.__name__ in IN_EVERY_SETUP else SETUPS[:1]
    metafunc.parametrize("server", setups, indirect=True, scope="module")


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    """The server that a test speaks to. The browser goes to its `console`, which may be another."""
    home = tmp_path_factory.mktemp("decisions")
    store, flags = None, ("--allow-host", HOST) if request.param == "tls_proxy" else ()
    if request.param == "two_servers_on_postgres":
        (postgres := request.getfixturevalue("postgres")).empty()
        store = postgres.url

    def serve(workdir):
        served = Served(home, APP, store, *flags)
        served.workdir = home / workdir
        served.environment["PYTHONPATH"] = str(request.config.rootpath)
        return stack.enter_context(served)

    with ExitStack() as stack:
        served = serve("work")
        served.console = serve("other-work").url if store else served.url
        if flags:
            served.console = stack.enter_context(tls_proxy(home, served.url))
        yield served


@pytest.fixture
def origin(server):
    return server.console


@pytest.fixture
def visit(page, server):
    return lambda place: page.goto(
        f"{server.console}/#/{place}{'&' if '?' in place else '?'}token={server.token}"
    )


def box(within, name):
    return within.get_by_role("textbox", name=name)


def result(server, id):
    return server.wait_for(id, "done")["result"]


def decisions(server, id):
    log = server.http.get(route(id, "log"), params={"follow": False}).text
    return [line for line in log.splitlines() if '"call.resolved"' in line]


def grant_as(server, id, **signature):
    call = server.wait_for(id, "waiting")["pending"][0]["call"]
    server.http.post(route(id, "approve"), json={"call": call, **signature}).raise_for_status()


def test_approvals_are_granted_or_denied_in_the_inbox_under_a_name(page, server, visit):
    visit("inbox")
    for id in "shop/yes", "shop/no":
        start(server, "settle", id, {"order": id})
    yes, no = card(page, "Approval", "shop/yes"), card(page, "Approval", "shop/no")

    box(yes, "Your name").fill("day shift")
    box(yes, "Comment").fill("Receipt seen")
    box(yes, "Comment").press("Enter")
    assert decisions(server, "shop/yes") == []
    button(yes, "Grant").click()
    expect(yes).to_have_count(0)
    button(no, "Deny").click()

    assert (result(server, "shop/yes"), result(server, "shop/no")) == ("Refunded $14.00", "denied")
    assert re.search("day shift.*Receipt seen", *decisions(server, "shop/yes"))
    assert "day shift" in decisions(server, "shop/no")[0]
    expect(no).to_have_count(0)
    expect(page.locator(".decided")).to_have_count(0)
    assert "token" not in page.url


@pytest.mark.parametrize("place", ["inbox", "runs/raced-runs"])
def test_deny_after_anothers_grant_leaves_a_lasting_notice(page, server, visit, place):
    id = f"raced-{place[:4]}"
    start(server, "settle", id, {"order": id})
    visit(place)

    def after_the_other(deny):
        grant_as(server, id, by="night shift", comment="Receipt seen")
        server.wait_for(id, "done")
        deny.continue_()

    page.route("**/approve", after_the_other)
    button(card(page, "Approval", id), "Deny").click()

    notice = page.get_by_role("alert", name="Granted by night shift")
    expect(notice).to_contain_text(re.compile(f"{id}\\?.*Receipt seen.*Your answer was not taken"))
    expect(notice).to_be_in_viewport()
    expect(card(page, "Approval", id)).to_have_count(0)
    for _ in range(2):  # It outlasts the page's next looks at the server.
        page.wait_for_event("response", lambda reply: reply.url.endswith("/v1/server"))
    button(notice, "Dismiss").click()
    expect(notice).to_have_count(0)


def test_a_request_that_another_decides_leaves_a_notice_without_a_click(page, server, visit):
    start(server, "settle", "taken", {"order": "taken"})
    visit("inbox")
    expect(card(page, "Approval", "taken")).to_be_visible()

    grant_as(server, "taken", by="night shift", deny=True)

    expect(page.get_by_role("region", name="Denied by night shift")).to_contain_text("order taken")


def test_two_questions_get_their_own_answers_and_a_misfit_keeps_its_card(page, server, visit):
    start(server, "asks", "two", {"kinds": ["int", "mixed"]})
    visit("runs/two")
    whole, mixed = card(page, "Question", "Which int?"), card(page, "Question", "Which mixed?")

    for misfit in "forty", "4.5", "":
        box(whole, "Your answer").fill(misfit)
        button(whole, "Send").click()
        expect(whole.get_by_role("alert")).to_have_text("This needs a whole number.")
    box(whole, "Your answer").fill("12345678901234567891")
    mixed.get_by_role("combobox", name="Kind").select_option(label="text")
    box(mixed, "text").fill("7")
    mixed.get_by_role("combobox", name="Item 2").select_option(index=2)
    button(mixed, "Send").click()
    expect(mixed).to_have_count(0)
    button(whole, "Send").click()

    assert result(server, "two") == [12345678901234567891, ["7", "1"]]


def test_a_model_is_answered_in_a_form_made_from_its_schema(page, server, visit):
    start(server, "asks", "model", {"kinds": ["parcel"]})
    visit("runs/model")
    form = card(page, "Question", "Which parcel?")

    def refusal():
        button(form, "Send").click()
        return expect(form.get_by_role("alert"))

    refusal().to_have_text("to.street needs text.")
    box(form, "Street").fill("1 Quay")
    form.get_by_role("combobox", name="Speed").select_option(label="courier")
    refusal().to_have_text("fragile needs a choice.")
    form.get_by_role("combobox", name="Fragile").select_option(label="No")
    for n, kilos in enumerate(("9", "1.5", "2"), 1):
        button(form, "Add to Kilos").click()
        box(form, f"Item {n}").fill(kilos)
    button(form, "Remove").first.click()
    for n in 1, 2:
        button(form, "Add to Stock").click()
        box(form, f"Key {n}").fill("mugs")
        box(form, f"Value {n}").fill(str(n))
    refusal().to_have_text('stock has the key "mugs" twice.')
    box(form, "Key 2").fill("__proto__")
    box(form, "Note").clear()
    form.get_by_label("Inner").check()
    refusal().to_have_text("inner.to.street needs text.")
    form.get_by_label("Inner").first.uncheck()
    button(form, "Send").click()

    assert result(server, "model") == [
        {
            "to": {"street": "1 Quay", "floor": None},
            "speed": "courier",
            "fragile": False,
            "kilos": [1.5, 2],
            "stock": {"mugs": 1, "__proto__": 2},
            "copies": 1,
            "note": None,
            "inner": None,
        }
    ]


def test_an_answer_that_the_server_or_the_worker_refuses_can_be_corrected(page, server, visit):
    start(server, "asks", "even", {"kinds": ["even"]})
    visit("runs/even")
    form = card(page, "Question", "Which even?")
    form.get_by_label("Type JSON instead").check()
    box(form, "as JSON").fill("[]")
    button(form, "Send").click()
    expect(form.get_by_role("alert")).to_contain_text("nothing has changed")

    box(form, "as JSON").fill('{"number": 3}')
    button(form, "Send").click()
    expect(form).to_contain_text("it is odd")
    expect(box(form, "Number")).to_have_value("3")
    box(form, "Number").fill("4")
    button(form, "Send").click()

    assert result(server, "even") == [{"number": 4}]


def test_a_typed_signal_has_a_form_too(page, server, visit):
    start(server, "listens", "ear")
    visit("runs/ear")
    box(page, "Street").fill("2 Quay")
    button(page, "Send it").click()

    assert result(server, "ear") == "2 Quay"


def test_an_interrupt_gets_what_was_typed_or_a_grant_or_a_denial(page, server, visit):
    pytest.importorskip("langgraph")
    cases = [
        ("250", "Send", "250"),
        ("go on", "Send", "'go on'"),
        ("", "Grant", "True"),
        ("", "Deny", "False"),
    ]
    for n, (typed, pressed, wanted) in enumerate(cases):
        start(server, "interrupted", f"graph{n}")
        visit(f"runs/graph{n}")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"graph{n}")
        form = card(page, "Question", "Which limit?")
        box(form, "Your answer").fill(typed)
        if typed:
            expect(button(form, "Grant")).to_be_disabled()
        else:
            button(form, "Send").click()
            expect(form.get_by_role("alert")).to_contain_text("needs text")
        button(form, pressed).click()

        assert result(server, f"graph{n}") == wanted


def test_a_doubt_shows_its_cause_and_is_given_only_a_result_that_fits(page, server, visit):
    start(server, "wires", "seen", {"order": "seen"})
    visit("runs/seen")
    doubt = card(page, "Effect in doubt", "First find out")
    doubt.get_by_text("Traceback", exact=True).click()
    expect(doubt.locator(".traceback")).to_contain_text("TimeoutError")
    doubt.get_by_label("It happened").check()
    box(doubt, "Its result").fill("paid")
    button(doubt, "Record it as done").click()
    expect(doubt.get_by_role("alert")).to_have_text("This needs a whole number.")
    assert decisions(server, "seen") == []

    box(doubt, "Its result").fill("77")
    button(doubt, "Record it as done").click()

    assert (result(server, "seen"), len(payments(server, "seen"))) == (77, 1)


def test_a_doubt_that_failed_its_run_can_be_settled(page, server, visit):
    start(server, "telexes", "raised")
    server.wait_for("raised", "failed")
    visit("inbox")
    doubt = card(page, "Effect in doubt", "raised")
    doubt.get_by_label("It happened").check()
    button(doubt, "Record it as done").click()
    expect(doubt).to_have_count(0)

    button(card(page, "Failed", "raised"), "Resume").click()

    server.wait_for("raised", "done")


def test_resuming_after_an_effect_raised_sends_nothing_and_shows_that_error(page, server, visit):
    start(server, "faxes", "cut", {"order": "cut"})
    server.wait_for("cut", "failed")
    visit("runs/cut")

    button(page, "Resume").click()

    doubt = card(page, "Effect in doubt", "First find out")
    expect(doubt).to_contain_text(re.compile(r"<b>The line went dead.*asking.py:\d+ in fax"))
    assert len(payments(server, "cut")) == 1


def test_no_single_click_sends_an_effect_in_doubt_again(page, server, visit):
    start(server, "wires", "lost", {"order": "lost"})
    visit("runs/lost")
    doubt = card(page, "Effect in doubt", "First find out")
    expect(doubt).to_be_visible()
    expect(doubt.get_by_role("button")).to_have_count(0)
    doubt.get_by_label("It did not happen").check()
    for verdict in "Run it again", "Fail it":
        button(doubt, verdict).click()
        expect(doubt.get_by_role("alert")).to_contain_text("Say how you know")
    assert decisions(server, "lost") == []

    box(doubt, "How do you know?").fill("The bank has no such key")
    button(doubt, "Run it again").click()

    assert result(server, "lost") == 2
    assert "no such key" in decisions(server, "lost")[0]


@pytest.mark.parametrize("status", ["done", "waiting"])
def test_a_childs_card_raises_the_budget_of_a_parent_that_does_not_wait(
    page, server, visit, status
):
    id = f"owner-{status}"
    start(server, "delegates", id, {"order": id, "stays": status != "done"}, budget={"usd": 0.01})
    server.wait_for(id, status)
    visit("inbox")
    reached = card(page, "Budget reached", f"{id}/child")
    expect(reached).to_contain_text(f"The budget is that of {id},")
    reached.get_by_label("New total, in usd").fill("0.02")
    button(reached, "Raise and resume").click()
    expect(reached.get_by_role("alert")).to_contain_text("already spent")

    reached.get_by_label("New total, in usd").fill("5")
    button(reached, "Raise and resume").click()

    expect(card(page, "Approval", f"{id}/child")).to_be_visible()
    assert server.wait_for(id, status)["budget"]["limit"] == {"usd": 5}


def test_a_childs_card_extends_the_deadline_of_a_parent_that_is_done(page, server, visit):
    start(server, "delegates", "due", {"order": "due"}, budget={"usd": 0.01})
    server.wait_for("due", "done")
    server.wait_for("due/child", "parked")
    limits = {"budget": {"usd": 5}, "deadline": "2001-01-01T00:00:00Z"}
    server.http.post(route("due", "resume"), json=limits).raise_for_status()
    visit("inbox")

    button(card(page, "Deadline passed", "due/child"), "Extend and resume").click()

    expect(card(page, "Approval", "due/child")).to_be_visible()


def test_a_divergence_shows_both_calls_and_no_single_click_accepts_it(page, server, visit):
    diverge(server, "parcel")
    visit("inbox")

    diverged = card(page, "Divergence", "parcel")
    expect(diverged.locator("mark")).to_have_text(["post", "courier"])
    button(diverged, "Accept the change").click()
    expect(diverged.get_by_role("alert")).to_contain_text("tick the box")
    assert server.http.get(route("parcel")).json()["status"] == "parked"

    diverged.get_by_label("safe for both").check()
    button(diverged, "Accept the change").click()

    assert server.wait_for("parcel", "done")["outputs"][-1]["name"] == "receive"


@pytest.mark.parametrize("payer", ["itself", "child"])
@pytest.mark.parametrize("verb", ["Rewind", "Fork"])
def test_an_effect_since_the_preview_refuses_a_rewind_or_a_fork(page, server, visit, verb, payer):
    id = f"late-{verb}-{payer}"
    task, paying = ("settle", id) if payer == "itself" else ("delegates", f"{id}/child")
    start(server, task, id, {"order": id})
    server.wait_for(paying, "waiting")
    visit(f"runs/{id}?at=1")
    button(page, f"{verb}…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Effects that will not be taken backNone")
    expect(dialog.get_by_text("both can pay")).to_have_count(int(verb == "Fork"))
    grant(server, paying)
    server.wait_for(paying, "done")

    button(dialog, verb).click()

    expect(dialog.get_by_role("alert")).to_contain_text("has changed since you saw it")
    assert server.http.get(route(id)).json()["status"] == "done"
    assert server.http.get(route(f"{id}-fork")).status_code == 404

    button(dialog, "Close").click()
    button(page, f"{verb}…").click()
    expect(dialog).to_contain_text("refund")
    expect(dialog.get_by_text("both can pay")).to_have_count(0)
    button(dialog, verb).click()
    expect(page.locator(".is-rewound")).to_be_visible()
