"""The lists of runs, schedules and limits, and signing in and out."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.console.driving import link, start
from tests.server.process import Served, route

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    app = Path(__file__).with_name("office.py")
    with Served(tmp_path_factory.mktemp("office"), app, token=None) as served:
        yield served


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_runs_are_filtered_by_task_and_label_and_spaces_do_not_count(page, server):
    start(server, "report", "found-report", labels={"team": "a"})
    start(server, "ticket", "found-ticket", {"customer": "f"}, labels={"team": "b"})
    page.goto(link(server))
    ids = page.locator("td.id")

    page.get_by_label("Search IDs").fill("  found- ")
    expect(ids).to_have_text(["found-ticket", "found-report"])
    page.get_by_label("Task", exact=True).fill("report")
    expect(ids).to_have_text(["found-report"])
    page.get_by_label("Task", exact=True).fill("")
    page.get_by_label("Label").fill("team")
    expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    expect(ids).to_have_count(0)
    page.get_by_label("Label").fill("team=b")
    expect(ids).to_have_text(["found-ticket"])


def test_a_list_leads_back_to_each_newer_page(page, server):
    for number in range(101):
        start(server, "report", f"paged-{number}", start_at="2999-01-01T00:00Z")
    page.goto(link(server, "?search=paged"))

    for name, first in ("Older", 50), ("Older", 0), ("Newer", 50), ("Newer", 100):
        page.get_by_role("link", name=f"{name} runs").click()
        expect(page.locator("td.id").first).to_have_text(f"paged-{first}")
    expect(page.get_by_role("link", name="Newer runs")).to_have_count(0)


def test_the_inbox_leads_back_too(page, server):
    for number in range(21):
        start(server, "consults", f"asks-{number}")
    server.wait_until(lambda: server.http.get("/v1/server").json()["need_person"] == 21)
    page.goto(link(server, "inbox"))

    for name, cards in ("Older", 1), ("Newer", 20):
        page.get_by_role("link", name=f"{name} requests").click()
        expect(page.get_by_role("article")).to_have_count(cards)


def test_a_schedule_is_paused_and_triggered(page, server):
    page.goto(link(server, "schedules"))
    card = page.get_by_role("article", name="leap day")
    expect(card).to_contain_text("None yet")

    button(card, "Pause").click()
    expect(card).to_contain_text("Not while it is paused")
    assert server.http.get("/v1/schedules").json()[0]["paused"]
    button(card, "Resume").click()
    expect(button(card, "Pause")).to_be_visible()
    button(card, "Run now…").click()
    button(page.get_by_role("dialog"), "Run now").click()

    expect(page.get_by_role("heading", level=1)).to_contain_text("leap day")
    page.go_back()
    card.get_by_role("link", name="All its runs").click()
    expect(page.locator("td.status")).to_have_text(["done"])


def test_run_now_starts_one_run_though_its_reply_is_lost_and_it_is_pressed_again(page, server):
    def lose_the_reply(request):
        request.fetch()
        request.abort()

    def runs():
        return server.http.get("/v1/runs", params={"label": "schedule=leap day"}).json()["runs"]

    before, dialog = len(runs()), page.get_by_role("dialog")
    page.goto(link(server, "schedules"))
    page.route("**/trigger", lose_the_reply, times=1)
    button(page.get_by_role("article", name="leap day"), "Run now…").click()
    button(dialog, "Run now").click()
    expect(dialog.get_by_role("alert")).to_contain_text("may or may not have reached it")
    button(dialog, "Run now").click()

    expect(page.get_by_role("heading", level=1)).to_have_text(runs()[0]["id"])
    assert len(runs()) == before + 1


def test_a_limit_lists_what_waits_for_it_until_there_is_room(page, server):
    start(server, "ticket", "holder", {"customer": "a"})
    server.wait_for("holder", "waiting")
    start(server, "ticket", "behind", {"customer": "a"})
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(link(server, "limits"))
    card = page.get_by_role("article", name="customers")

    expect(card).to_contain_text("It allows 1 for each customer")
    expect(card.get_by_role("link")).to_have_text(["behind"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    server.http.post(route("holder", "signals/close")).raise_for_status()
    expect(card.get_by_role("link")).to_have_count(0)


def test_the_token_outlasts_a_stale_link_and_a_restart_but_not_signing_out(page, server):
    page.goto(link(server))
    expect(page.locator("#tasks option").first).to_be_attached()
    page.goto(link(server, "limits", token="a-stale-token"))
    expect(page.get_by_role("article", name="customers")).to_be_visible()

    server.kill()
    expect(page.locator("#trouble")).to_be_visible()
    server.start()
    expect(page.locator("#trouble")).to_be_hidden()
    page.reload()
    expect(page.get_by_role("article", name="customers")).to_be_visible()

    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()
