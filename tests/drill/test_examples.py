"""The examples pass the drill."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from examples import monitor, research
from tests.examples.drilling import drill_strictly, every_scenario
from tests.examples.support_agent import declare, gateway

pytestmark = pytest.mark.long


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.statuses.pop(0))
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@every_scenario
def test_the_monitor_through_one_incident(scenarios, api):
    api.statuses = [503, 503, 200]
    job = monitor.monitor(f"http://127.0.0.1:{api.server_port}", checks=3)

    # Canned, so that the incident falls on the same checks in every trial.
    report = drill_strictly(job, scenarios, seed=1, world=monitor.world, canned=["probe"])

    assert api.statuses == []
    assert report.trials[0].effects_checked == ["page"]


@every_scenario
def test_a_thread_of_the_gateway_until_it_is_closed(scenarios):
    declare()
    texts = enumerate(["Hello", gateway.CLOSE])
    signals = [("message", {"id": f"m{n}", "text": text}) for n, text in texts]
    drill_strictly(gateway.thread("c1", []), scenarios, seed=1, signals=signals)


@every_scenario
def test_a_refund_of_the_gateway(scenarios):
    declare()
    report = drill_strictly(gateway.refund("c1", "Broken"), scenarios, seed=1, world=gateway.world)
    assert report.trials[0].effects_checked == ["pay"]


@every_scenario
def test_the_research_and_its_children(scenarios):
    drill_strictly(research.research("tides"), scenarios, seed=1, canned=["ask"])
