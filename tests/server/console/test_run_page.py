"""A run's page, and its timeline, in Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.console.driving import link, start
from tests.server.process import Served, route

pytestmark = pytest.mark.long

APP = Path(__file__).with_name("workshop.py")
PLACE_IN_LIST = "row => row.parentElement.offsetTop - row.closest('.scroller').scrollTop"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("run_page"), APP) as served:
        yield served


@pytest.fixture(scope="module")
def long_run(server):
    start(server, "make", "long", {"calls": 1500, "gates": ["."]})
    server.wait_for("long", "done")
    return "runs/long"


def row(page, checkpoint):
    return page.locator(f"[data-checkpoint='{checkpoint}']")


def status(page):
    return page.locator(".heading").get_by_role("status")


def test_a_step_with_many_inner_calls_is_seen_to_end_and_the_rows_stay_put(page, server):
    start(server, "make", "many", {"calls": 400, "gates": ["many", "."]})
    page.goto(link(server, "runs/many"))
    expect(row(page, 400)).to_be_in_viewport()
    for _ in range(2):
        with page.expect_response(re.compile("before=")):
            page.get_by_role("button", name="Show earlier").click()
        page.locator(".history .scroller").evaluate("list => list.scrollTop = 0")
    outer = page.locator("li.is-step", has_text="batch").first
    expect(outer).to_contain_text("running")
    row(page, 30).scroll_into_view_if_needed()
    place = row(page, 30).evaluate(PLACE_IN_LIST)

    (server.directory / "many").touch()

    expect(status(page)).to_have_text("done")
    expect(outer).to_contain_text("made 400")
    expect(outer).not_to_contain_text("running")
    expect(row(page, 30)).to_be_in_viewport()
    assert row(page, 30).evaluate(PLACE_IN_LIST) == place


def test_at_its_end_the_timeline_follows_the_run(page, server):
    start(server, "make", "followed", {"calls": 150, "gates": ["followed", "."]})
    page.goto(link(server, "runs/followed"))
    expect(row(page, 150)).to_be_in_viewport()
    (server.directory / "followed").touch()
    expect(page.locator(".is-turn.is-done")).to_be_in_viewport()


def test_the_timeline_goes_to_the_slider_to_a_number_and_back(page, server, long_run):
    page.goto(link(server, f"{long_run}?at=700"))
    expect(row(page, 700)).to_be_in_viewport()

    page.get_by_role("slider").fill("300")
    expect(row(page, 300)).to_be_in_viewport()
    page.get_by_role("button", name="Show later").click()
    expect(row(page, 590)).to_be_attached()

    page.get_by_label("Go to checkpoint").fill("1501")  # The outer step's, whose row is the first.
    page.keyboard.press("Enter")
    expect(row(page, 1501)).to_be_in_viewport()
    expect(row(page, 1501)).to_have_attribute("aria-current", "true")

    page.get_by_role("link", name="Latest", exact=True).click()
    expect(row(page, 1500)).to_be_in_viewport()
    expect(page.locator(".day")).to_be_in_viewport()
    expect(page.locator(".day")).to_contain_text(re.compile(r"\b20\d\d\b"))


def test_the_rows_do_not_wait_for_the_state(page, server, long_run):
    page.route(re.compile(r"/v1/.*/timeline(?!.*rows_only)"), lambda asked: asked.abort())
    page.goto(link(server, long_run))
    expect(row(page, 1500)).to_be_in_viewport()


def test_a_pause_is_shown_while_it_waits_for_a_call(page, server):
    start(server, "make", "slow", {"calls": 1, "gates": ["slow", "never"]})
    page.goto(link(server, "runs/slow"))
    expect(page.locator("li.is-running")).to_be_visible()

    page.get_by_role("button", name="Pause").click()

    expect(status(page)).to_have_text("running pause requested")
    (server.directory / "slow").touch()
    expect(status(page)).to_have_text("paused")


def test_units_labels_a_limit_and_who_decided_are_shown_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    start(server, "buy", "first")
    call = server.wait_for("first", "waiting")["pending"][0]["call"]
    start(server, "buy", "second", labels={"team": "east"}, priority=5)
    page.goto(link(server, "runs/second"))
    expect(page.locator(".notice")).to_have_text("It waits for room under the limit bench.")
    expect(page.locator(".settings .chip")).to_have_text(["team=east", "priority 5"])

    decision = {"call": call, "by": "finance", "comment": "Within <b>policy"}
    server.http.post(route("first", "approve"), json=decision).raise_for_status()
    expect(page.locator(".notice")).to_have_count(0)
    page.goto(link(server, "runs/first"))

    expect(page.locator(".decision")).to_have_text("Decided by finance: Within <b>policy")
    expect(page.locator(".figures")).to_contain_text(
        re.compile(r"\$1.50.*tokens20.*volts4.*widgets3")
    )
    expect(row(page, 1).locator("time")).to_be_visible()
    expect(row(page, 1).get_by_text("$1.50")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_command_is_shown_as_it_runs_beside_the_services(page, server):
    start(server, "build", "build")
    page.goto(link(server, "runs/build"))
    expect(page.get_by_label("Output so far")).to_have_text("<b>compiling")
    expect(page.get_by_role("region", name="Services")).to_contain_text("watchersleep 600")
    server.http.post(route("build", "cancel"), json={}).raise_for_status()
    expect(page.get_by_label("Output so far")).to_have_count(0)


def test_a_command_that_has_ended_shows_its_exit_code_and_last_line(page, server):
    start(server, "check", "check")
    page.goto(link(server, "runs/check"))
    expect(row(page, 1).locator(".detail")).to_have_text("Exit 3: broken")


def test_counts_that_continue_with_has_begun_again_say_so(page, server):
    start(server, "shifts", "shifts", {"left": 2})
    server.wait_for("shifts", "done")
    page.goto(link(server, "runs/shifts"))

    expect(page.locator(".is-continued")).to_have_count(2)
    expect(page.locator(".figures")).to_contain_text("1 call since it started afresh")
    expect(page.locator(".figures")).to_contain_text("never interrupted since it started afresh")
