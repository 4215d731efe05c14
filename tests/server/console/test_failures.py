"""The console explains a failure, and a checkpoint can be read."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.console.driving import link, start
from tests.server.process import Served, route

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    app = Path(__file__).with_name("troubles.py")
    with Served(tmp_path_factory.mktemp("troubles"), app) as served:
        yield served


def visit(page, server, task, id, status, query="", **input):
    """Opens a new run once it has this status, and gives the checkpoint's panel."""
    start(server, task, id, input)
    server.wait_for(id, status)
    page.goto(link(server, f"runs/{id}{query}"))
    return page.get_by_role("tabpanel")


def test_a_failure_shows_its_line_its_call_and_what_to_do(page, server):
    panel, notice = visit(page, server, "bill", "b", "failed", "?at=0"), page.locator(".notice")

    expect(notice).to_contain_text(re.compile(r"troubles.py:\d+ in price_of"))
    expect(notice).to_contain_text("outlast resume b")
    notice.get_by_text("Traceback", exact=True).click()
    expect(notice.get_by_text('return item["unit_price"]')).to_be_visible()

    notice.get_by_role("link", name="total(").click()
    expect(panel).to_contain_text(
        re.compile("KeyError: 'unit_price'.*In the middle.*Earlier att", re.S)
    )
    server.wait_until(lambda: 'return item["unit_price"]' in server.stderr)


def test_a_parent_counts_its_children_and_leads_to_the_one_that_failed_it(page, server):
    visit(page, server, "invoices", "all", "failed")

    expect(page.locator(".child-counts a")).to_have_text(["2 done", "1 failed"])
    page.locator(".notice").get_by_role("link", name="all/2", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("all/2")


@pytest.mark.parametrize(
    ("status", "shown"), [("failed", '"type": "KeyError"'), ("done", '"result": 14')]
)
@pytest.mark.parametrize("at", ["", "1"])
def test_the_state_of_a_run_that_has_ended_says_how(page, server, status, shown, at):
    query, fails = f"?tab=State&at={at}", status == "failed"
    panel = visit(page, server, "bill", f"{status}{at}", status, query, fails=fails)

    expect(panel).to_contain_text(f'"status": "{status}"')
    expect(panel).to_contain_text(shown)


def test_a_tools_output_is_shown_as_lines_though_the_next_model_call_failed(page, server):
    panel = visit(page, server, "chat", "chat", "failed", "?tab=Conversation")
    output = re.compile('^1 passed\n1 "failed"\n$')
    expect(panel.locator(".from-tool pre")).to_have_text(output)

    page.goto(link(server, "runs/chat?at=2&tab=Changes"))
    expect(panel).to_contain_text(re.compile("Result of test.*exit code 1"))
    expect(panel.locator("pre")).to_have_text(output)


def test_no_large_file_hides_the_diff_of_another_and_names_and_line_ends_are_plain(page, server):
    patches = visit(page, server, "edits", "edits", "done").locator(".patch")

    expect(patches.locator("h4")).to_have_text(["a.png", "b.lock", "größe.py", "mixed.txt"])
    expect(patches.nth(0)).to_contain_text("Not text")
    expect(patches.nth(1)).to_contain_text("It goes on.")
    expect(patches.nth(2).locator(".plus")).to_have_text(["+size = 1", "+unit = 2"])
    expect(patches.nth(3).locator(".plus")).to_have_text(["+one CRLF", "+two"])


def test_next_checkpoint_stays_under_the_pointer_and_keeps_the_focus(page, server):
    visit(page, server, "pages", "steps", "waiting", "?at=0", count=12)
    expect(page.get_by_role("heading", name="Checkpoint 0")).to_be_visible()
    arrow = page.get_by_role("link", name="Next checkpoint")
    arrow.scroll_into_view_if_needed()
    box = arrow.bounding_box()

    for at in range(1, 12):
        if at < 11:
            page.mouse.click(box["x"] + 2, box["y"] + box["height"] / 2)
        else:
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=f"Checkpoint {at}", exact=True)).to_be_visible()
    assert arrow.bounding_box() == box


def test_a_live_panel_stands_still_while_it_is_read(page, server):
    panel = visit(page, server, "pages", "live", "waiting", count=1)
    expect(panel).to_contain_text("page 0")
    panel.hover()

    server.http.post(route("live", "signals/more")).raise_for_status()

    expect(page.get_by_role("main").get_by_role("status")).to_have_text("done")
    expect(page.get_by_role("button", name="Show the latest")).to_be_visible()
    expect(page.get_by_role("heading", name="Checkpoint 1")).to_be_visible()
    expect(panel).to_contain_text("page 0")
    page.mouse.move(0, 0)
    expect(panel).to_contain_text("page 1")
