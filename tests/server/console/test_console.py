"""Chromium walks through the console, as a person would."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.server.console.driving import button, card, grant, killed_in, link, payments, start
from tests.server.process import route

HOSTILE = "<img src=x onerror=window.ran=1><script>window.ran=1</script>\u202egpj.exe\u200f"


def status(page):
    return page.get_by_role("main").get_by_role("status")


def finished(server, id):
    start(server, "settle", id, {"order": id})
    grant(server, id)
    return server.wait_for(id, "done")


@pytest.mark.long
def test_a_server_killed_in_an_effect_comes_back_and_the_doubt_is_resolved(page, server):
    start(server, "settle", "doubt", {"order": "D1"})
    page.goto(link(server, "runs/doubt"))
    with killed_in(server, "refund"):
        button(page, "Grant").click()
    expect(page.locator("#trouble")).to_contain_text("not answering")

    server.start()

    doubt, [key] = page.get_by_role("article", name="Effect in doubt"), payments(server, "D1")
    expect(doubt).to_contain_text(key)
    expect(doubt).to_contain_text('"order": "D1"')
    expect(page.locator("#trouble")).to_be_hidden()
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text(re.compile("The worker crashed.*Resumed from checkpoint 7"))

    doubt.get_by_label("It happened").check()
    doubt.get_by_label("Its result").fill("Seen at the bank")
    button(doubt, "Record it as done").click()

    expect(status(page)).to_have_text("done")
    assert server.wait_for("doubt", "done")["result"] == "Seen at the bank"
    assert payments(server, "D1") == [key]


@pytest.mark.long
def test_a_rewind_is_previewed_and_leaves_its_branch_on_the_timeline(page, server):
    finished(server, "back")
    page.goto(link(server, "runs/back"))
    page.locator("[data-checkpoint='3']").click()
    expect(page.get_by_role("heading", name="Checkpoint 3")).to_be_visible()
    button(page, "Rewind…").click()

    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile("deletedreply.txt.*modifiedshop/cart.py.*refund"))
    assert server.http.get(route("back")).json()["status"] == "done"
    dialog.get_by_role("textbox").fill("Check the tax too")
    button(dialog, "Rewind").click()

    expect(page.locator(".is-rewound")).to_contain_text("Rewound to checkpoint 3Check the tax too")
    expect(page.locator(".is-left.is-effect")).to_contain_text("not taken back")
    button(page, "Grant").click()
    expect(status(page)).to_have_text("done")
    assert len(payments(server, "back")) == 1


@pytest.mark.long
def test_a_fork_opens_the_new_run(page, server):
    finished(server, "trunk")
    page.goto(link(server, "runs/trunk?at=1"))
    button(page, "Fork…").click()
    button(page.get_by_role("dialog"), "Fork").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("trunk-fork")
    expect(page.locator(".is-rewound")).to_contain_text("Forked from trunk at checkpoint 1")


@pytest.mark.long
def test_a_checkpoint_is_explored_by_keyboard_alone(page, server):
    finished(server, "keys")
    page.goto(link(server, "runs/keys?at=4"))
    panel = page.get_by_role("tabpanel")

    page.locator("a.row[aria-current]").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(panel.locator(".plus")).to_contain_text("item.price * item.count")

    page.get_by_role("tab", selected=True).focus()
    page.keyboard.press("ArrowRight")
    expect(panel).to_contain_text("The total ignores quantities.")
    expect(panel).not_to_contain_text("owed")
    page.keyboard.press("ArrowRight")
    expect(panel).to_contain_text('"checkpoint": 5')
    page.keyboard.press("ArrowRight")
    for name in "shop", "cart.py":
        panel.locator("summary", has_text=name).press("Enter")
    expect(panel).to_contain_text("def total(items)")
    expect(panel).not_to_contain_text("reply.txt")


@pytest.mark.long
def test_runs_that_need_a_person_come_first_and_a_budget_is_raised(page, server):
    page.goto(link(server, "?search=thrift"))
    start(server, "settle", "thrift-old", {"order": "T"}, budget={"usd": 0.01})
    start(server, "count", "thrift-new", {"calls": 1})
    expect(page.locator("td.status")).to_have_text(["parked: budget", "done"])

    page.get_by_role("link", name="thrift-old").click()
    page.get_by_label("New total, in usd").fill("5")
    button(page, "Raise and resume").click()

    expect(page.locator(".figures")).to_contain_text("of $5.00")
    expect(status(page)).to_have_text("needs an answer")


@pytest.mark.long
def test_what_a_model_wrote_stays_text_in_the_page_and_in_a_download(page, server):
    start(server, "echo", "<b>echo", {"text": HOSTILE}, goal=HOSTILE)
    shown = HOSTILE.replace("\u202e", "\\u202e").replace("\u200f", "\\u200f")
    page.goto(link(server, "runs/%3Cb%3Eecho"))
    expect(page.locator(".question")).to_have_text(shown)
    button(page, "Grant").click()
    expect(page.locator(".notice")).to_contain_text(shown)

    for tab in "Conversation", "State", "Files":
        page.get_by_role("tab", name=tab).click()
        if tab == "Files":
            page.locator("summary", has_text="page.html").click()
        expect(page.get_by_role("tabpanel")).to_contain_text(shown)
        assert page.locator("main img, main script, main b").count() == 0
    with page.expect_download() as download:
        button(page, "Download").click()

    assert download.value.path().read_text() == HOSTILE
    assert page.evaluate("window.ran") is None


@pytest.mark.long
def test_a_long_run_opens_at_its_end_and_shows_earlier_calls(page, server):
    start(server, "count", "long", {"calls": 300})
    server.wait_for("long", "done")
    page.goto(link(server, "runs/long"))
    expect(page.locator("[data-checkpoint='300']")).to_be_in_viewport()

    button(page, "Show earlier").click()

    expect(page.locator("a.row")).to_have_count(301)


def test_it_asks_for_a_token_and_the_reading_one_offers_no_action(page, server):
    start(server, "settle", "watched", {"order": "W"})
    page.goto(f"{server.url}/#/runs/watched")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not take")

    page.get_by_label("Token").fill(server.read_token)
    page.keyboard.press("Enter")

    expect(page.locator(".question")).to_contain_text("Refund $14.00")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


@pytest.mark.long
def test_every_page_fits_a_phone_in_the_dark(page, server):
    start(server, "audit", "a-rather-long-name-for-a-run/" * 2, {"orders": ["P1"]})
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    run = "runs/" + "a-rather-long-name-for-a-run%2F" * 2
    for name, ready in ("", "td.id"), ("inbox", ".need"), (run, "td.id"), (f"{run}?at=1", "pre"):
        page.goto(link(server, name))
        expect(page.locator(ready).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 20)")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 248)")


@pytest.mark.long
def test_a_run_with_a_huge_budget_is_drawn_again_after_an_error(page, server):
    start(server, "settle", "rich", {"order": "R"}, budget={"tokens": 1e18})
    server.wait_for("rich", "waiting")
    page.goto(link(server, "runs/rich"))
    expect(page.locator(".figures")).to_contain_text("of 1,000,000,000,000,000,000")

    page.route("**/timeline", lambda request: request.fulfill(status=500))
    expect(page.get_by_text("This run cannot be shown")).to_be_visible()
    page.unroute("**/timeline")

    expect(page.locator(".question")).to_be_visible()


@pytest.mark.long
def test_a_checkpoint_whose_files_were_pruned_still_shows_its_result(page, server):
    finished(server, "pruned")
    places = "--store", server.store, "--workdir", server.workdir
    subprocess.run([sys.executable, "-m", "outlast", "gc", "--keep", "1", *places], check=True)

    page.goto(link(server, "runs/pruned?at=5"))

    changes = page.get_by_role("tabpanel")
    expect(changes).to_contain_text("Wrote shop/cart.py")
    expect(changes).to_contain_text("have been pruned")
    expect(changes.get_by_role("alert")).to_have_count(0)


@pytest.mark.long
def test_a_stale_page_does_not_resume_a_run_that_was_paused_again(page, server):
    start(server, "settle", "again", {"order": "P1"})
    server.wait_for("again", "waiting")
    server.http.post(route("again", "pause")).raise_for_status()
    page.goto(link(server, "runs/again"))
    expect(status(page)).to_contain_text("paused")
    page.route("**/timeline*", lambda asked: asked.abort())
    for verb in "resume", "pause":
        server.http.post(route("again", verb)).raise_for_status()

    with page.expect_response("**/resume") as reply:
        button(page, "Resume").click()

    assert reply.value.status == 400


@pytest.mark.long
def test_a_failed_run_is_in_the_inbox_until_it_is_cancelled(page, server):
    start(server, "echo", "broken", {"text": "out of stock"})
    grant(server, "broken")
    page.goto(link(server, "inbox"))
    expect(card(page, "Failed", "broken")).to_contain_text("ValueError: out of stock")
    server.http.post(route("broken", "cancel"), json={}).raise_for_status()
    expect(card(page, "Failed", "broken")).to_have_count(0)
