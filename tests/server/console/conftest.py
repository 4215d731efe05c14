import pytest
from playwright.sync_api import expect

from tests.server.console.driving import APP, CHROMIUM, chromium
from tests.server.process import Served

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("console"), APP) as served:
        yield served


# Not for longer than a module: Playwright keeps an event loop running on this thread.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed.")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def origin(server):
    """Where the browser finds the console."""
    return server.url


@pytest.fixture
def page(browser, origin):
    """Fails its test if a script throws, the policy stops anything, or another host is asked."""
    faults = []
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: origin in r.url or faults.append(r.url))
        yield page
    assert faults == []
