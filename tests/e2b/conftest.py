"""These tests use E2B's own SDKs, against real servers."""

import subprocess
import sys
from contextlib import ExitStack

import e2b
import httpx
import pytest

from tests.server.process import Served
from tests.support.sandboxes import make_tiny_root, require

KEY = "e2b_0123456789abcdef"


class Server(Served):
    def __init__(self, directory, store=None, *flags, backend="bubblewrap"):
        directory.mkdir(exist_ok=True)
        flags = "--e2b", "--no-worker", "--sandbox", require(backend), *flags
        super().__init__(directory, None, store, *flags, token=KEY)

    def variables(self):
        """Every address that an SDK has is set, so that none is left at E2B's own."""
        urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), self.url)
        return urls | {"E2B_API_KEY": KEY, "E2B_DOMAIN": "localhost"}

    def use(self, monkeypatch):
        for name, value in self.variables().items():
            monkeypatch.setenv(name, value)
        return self

    def outlast(self, *words):
        command = [sys.executable, "-m", "outlast", *words, "--store", str(self.store)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def request(self, sandbox, method, path, port=49983, token=None, **options):
        token = sandbox.traffic_access_token if token is None else token
        headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)}
        headers |= {"X-Access-Token": token} | options.pop("headers", {})
        return httpx.request(method, self.url + path, headers=headers, timeout=120, **options)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    root = make_tiny_root(tmp_path_factory.mktemp("tiny"))
    (root / "home/user").mkdir(parents=True)
    (root / "home/user/from-the-image").touch()
    return "--template", f"base={root}"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, tiny):
    with Server(tmp_path_factory.mktemp("server"), None, *tiny) as server:
        yield server


@pytest.fixture
def server(shared_server, monkeypatch):
    return shared_server.use(monkeypatch)


@pytest.fixture
def start_server(tmp_path, tiny, monkeypatch):
    """Starts a server of the test's own, which the SDK then uses."""
    with ExitStack() as cleanup:

        def start(name="server", store=None, *flags, **options):
            server = Server(tmp_path / name, store, *(flags or tiny), **options)
            server.environment["OUTLAST_LEASE"] = "2"
            return cleanup.enter_context(server).use(monkeypatch)

        yield start


@pytest.fixture
def sandbox(server):
    sandbox = e2b.Sandbox.create()
    yield sandbox
    sandbox.kill()
