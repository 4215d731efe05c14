"""How long Chromium takes to open the console on a large store, and on a long run."""

import tempfile
import time
from contextlib import closing
from functools import partial

import apsw
from playwright.sync_api import Browser

from benchmarks.long_runs import COPY
from benchmarks.measure import report, sample
from tests.server.console.driving import APP, chromium, link, start
from tests.server.process import Served

RUNS, CALLS, ROUNDS = 100_000, (100, 100_000), 7


def opening(browser: Browser, url: str, shown: str) -> float:
    """In a new profile each time, so nothing is cached."""
    with closing(browser.new_page()) as page:
        began = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.evaluate(_UNTIL_PAINTED, shown)
        return time.perf_counter() - began


_UNTIL_PAINTED = """async (selector) => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)) await frame();
    await frame();
}"""


def fill(server: Served) -> None:
    start(server, "count", "short", {"calls": 1})
    server.wait_for("short", "done")
    with closing(apsw.Connection(str(server.store / "store.db"))) as database:
        database.set_busy_timeout(10_000)
        database.execute(COPY, {"copies": RUNS})
    for calls in CALLS:
        start(server, "count", f"calls-{calls}", {"calls": calls})
        while not server.http.get(f"/v1/runs?status=done&search=calls-{calls}").json()["runs"]:
            time.sleep(1)


def first_opening(server: Served, browser: Browser, page: str, shown: str) -> float:
    """On a server that has just started, and so has read nothing of the run."""
    server.kill()
    server.start()
    opening(browser, link(server, "runs/short"), ".figures")
    return opening(browser, link(server, page), shown)


def main() -> None:
    with tempfile.TemporaryDirectory() as home, Served(home, APP) as server, chromium() as browser:
        fill(server)
        pages = {
            f"the list of {RUNS:,} runs": ("", "td.id"),
            "a search that reads them all": ("?search=short", "td.id"),
        }
        trials = {
            name: partial(opening, browser, link(server, page), shown)
            for name, (page, shown) in pages.items()
        }
        report("From the link to the painted page. Target: 1,000 ms.", sample(trials, ROUNDS))
        trials = {}
        for calls in CALLS:
            opens = partial(first_opening, server, browser, f"runs/calls-{calls}")
            trials[f"the rows of {calls:,} calls"] = partial(opens, f"[data-checkpoint='{calls}']")
            trials[f"the state of {calls:,} calls"] = partial(opens, ".figures")
        report("Target: the long timeline within twice the short.", sample(trials, ROUNDS))


if __name__ == "__main__":
    main()
