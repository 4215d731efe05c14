"""A real browser on a real server."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from bootstrap.packages import SERVERS, find
from tests.server.process import route

APP = Path(__file__).with_name("desk.py")
CHROMIUM = os.environ.get("CHROMIUM") or find("chromium")


@contextmanager
def chromium():
    # Playwright's driver needs libatomic, which may have been unpacked with Chromium.
    unpacked = next(SERVERS.glob("chromium/usr/lib/*/libatomic.so.1"), None)
    with ExitStack() as stack:
        with patch.dict(os.environ, {"LD_LIBRARY_PATH": str(unpacked.parent)} if unpacked else {}):
            playwright = stack.enter_context(sync_playwright())
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def start(server, task, id, input=None, **options):
    body = {"task": task, "id": id, "input": input or {}, **options}
    server.http.post("/v1/runs", json=body).raise_for_status()


def link(server, page="", token=None):
    return f"{server.url}/#/{page}{'&' if '?' in page else '?'}token={token or server.token}"


def card(page, title, text):
    return page.get_by_role("article", name=title).filter(has_text=text)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def grant(server, id):
    call = server.wait_for(id, "waiting")["pending"][0]["call"]
    server.http.post(route(id, "approve"), json={"call": call}).raise_for_status()


@contextmanager
def killed_in(server, place):
    """What happens inside leads a run to that place, where the server is then killed."""
    hold, reached = (server.directory / f"{name}-{place}" for name in ("hold", "at"))
    hold.touch()
    yield
    server.wait_until(reached.exists)
    server.kill()
    hold.unlink()
    reached.unlink()


def diverge(server, id):
    (carrier := server.directory / "carrier").write_text("post")
    start(server, "ship", id)
    server.wait_for(id, "waiting")
    carrier.write_text("courier")
    server.http.post(route(id, "signals/pickup")).raise_for_status()
    server.wait_for(id, "parked")


def payments(server, order):
    """The keys under which the bank has paid."""
    lines = (server.directory / "bank").read_text().splitlines()
    return [line.split()[-1] for line in lines if line.split()[0] == order]
