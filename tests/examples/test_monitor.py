"""A month of the monitor, on a clock that the test puts forward, with a real kill every day."""

import random
import threading
from contextlib import closing, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from signal import SIGKILL

import pytest

import outlast
from examples.monitor import monitor
from outlast.store.store import Store
from tests.examples.stand_ins import watch_the_pager
from tests.support.clock import DAY
from tests.support.worker import wait_until

DAYS, CHECKS_A_DAY = 30, 3
INCIDENTS = [range(4, 5), range(10, 18), range(31, 33), range(34, 35), range(57, 70), range(84, 86)]
"""The checks during which the API is down."""


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        if victim := vars(self.server).pop("victim", None):
            return victim.signal(SIGKILL)
        with suppress(ConnectionError):
            self.send_response(503 if self.server.down else 200)
            self.end_headers()
        return None

    def log_message(self, *arguments):
        pass


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.down = False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@outlast.task
async def count_incidents() -> int:
    return len(await outlast.memory("incidents").search("http", limit=100))


def plan_kills(chance):
    """For one check of each day, where its worker dies. No page is spared."""
    pages = {
        incident[0]: f"{'after' if number % 2 else 'before'} page {number}"
        for number, incident in enumerate(INCIDENTS, 1)
    }
    kills = {}
    for first in range(0, DAYS * CHECKS_A_DAY, CHECKS_A_DAY):
        checks = range(first, first + CHECKS_A_DAY)
        check = next((check for check in checks if check in pages), chance.choice(checks[1:]))
        kills[check] = pages.get(check) or chance.choice(["probing", "falling asleep", "asleep"])
    return kills


class Month:
    def __init__(self, world, clock, api):
        self.world, self.clock, self.api = world, clock, api
        url = f"http://127.0.0.1:{api.server_port}"
        self.run = world.queue(monitor(url, every_s=DAY / CHECKS_A_DAY))
        self.kills, self.wake_at = plan_kills(random.Random(0)), 0
        self.restart(after=-1)

    def restart(self, after):
        kill_at = next((where for check, where in self.kills.items() if check > after), None)
        prepare = partial(watch_the_pager, self.clock)
        self.worker = self.world.serve(monitor, prepare=prepare, kill_at=kill_at)

    def check(self, number):
        kill = self.kills.get(number)
        self.api.down = any(number in incident for incident in INCIDENTS)
        if kill == "probing":
            self.api.victim = self.worker
        self.clock.advance_to(self.wake_at + 1)
        if kill in ("falling asleep", "asleep"):
            self.worker.wait_until(self.next_sleep, "it slept")
            if kill == "asleep":
                self.run.wait_for("waiting", self.worker)
            self.worker.signal(SIGKILL)
        if kill:
            wait_until(lambda: "victim" not in vars(self.api), "the probe came")
            self.worker.work_until_killed()
            self.restart(after=number)
        self.worker.wait_until(self.next_sleep, f"check {number} was over")
        self.wake_at = self.next_sleep()

    def next_sleep(self):
        times = [call.wake_at.timestamp() for call in self.run.state().pending if call.wake_at]
        return next((time for time in times if time > self.wake_at), None)


@pytest.mark.soak
def test_a_month_of_daily_kills_pages_once_an_incident_and_keeps_replay_short(world, clock, api):
    began, month, pages = clock.now(), Month(world, clock, api), world.directory / "pages.txt"
    pages.touch()

    with closing(Store(world.store)) as store:
        for number in range(DAYS * CHECKS_A_DAY):
            month.check(number)
            begun = sum(incident[0] <= number for incident in INCIDENTS)
            assert len(pages.read_text().splitlines()) == begun
            assert len(store.history(store.run(month.run.id))) < 30

    assert month.wake_at - began >= DAYS * DAY
    assert len(world.workers) == DAYS + 1
    keys = world.trace.values("paging")
    assert (len(set(keys)), len(keys)) == (len(INCIDENTS), 2 * len(INCIDENTS))
    health = [line.value for line in month.run.handle.log() if line.name == "health"]
    assert len(health) == DAYS * CHECKS_A_DAY
    assert world.client.run(count_incidents()) == len(INCIDENTS)
