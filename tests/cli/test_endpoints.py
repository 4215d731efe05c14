import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import apsw
import pytest
from prometheus_client.parser import text_string_to_metric_families

from outlast import connect
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.telemetry import metrics
from outlast.runtime.telemetry.endpoints import Endpoints
from outlast.state.errors import StoreError
from tests.cli.terminal import calls, finished, read_until, wait_for


class Served:
    """A worker's process, and what its port says."""

    def __init__(self, outlast, line, port=0):
        self.process = outlast.start(f"worker {line} --port {port}")
        read_until(self.process.stderr, "http://127.0.0.1:")
        self.port = int(read_until(self.process.stderr, "\n"))

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def until(self, status, words=""):
        wait_for(lambda: (reply := self.get("/readyz"))[0] == status and words in reply[1])
        return self

    def __getitem__(self, name):
        return samples(self.get("/metrics")[1]).get(name)


def samples(text):
    return {
        " ".join([sample.name.removeprefix("outlast_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.long
def test_the_port_ignores_a_variable_that_is_meant_for_other_servers(outlast, monkeypatch):
    monkeypatch.setenv("WEB_CONCURRENCY", "")
    assert Served(outlast, "").get("/healthz") == (200, "ok\n")


@pytest.mark.long
def test_a_worker_is_alive_but_not_ready_while_its_app_loads(outlast):
    Path("late.py").write_text("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)")
    worker = Served(outlast, "late.py")

    assert worker.get("/healthz") == (200, "ok\n")
    assert worker.get("/readyz") == (503, "The worker is starting.\n")
    assert worker["store_up"] == 0
    assert worker.get("/other")[0] == 404
    Path("go").touch()
    assert worker.until(200)["store_up"] == 1


def test_a_workers_port_is_served_without_loading_fastapi():
    script = (
        "import sys; from outlast.cli.worker import _serving_endpoints\n"
        "with _serving_endpoints('127.0.0.1', 0): print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "uvicorn" in loaded
    assert "fastapi" not in loaded


@pytest.mark.long
def test_it_answers_while_a_step_holds_the_event_loop_and_through_the_drain(outlast):
    for id in "abc":
        outlast(f"run app.py:held --id {id} --detach")
    worker = Served(outlast, "app.py --concurrency 1 --grace 120")
    wait_for(lambda: "holding" in calls())

    worker.until(200)
    assert (worker["queue_depth held"], worker["queue_depth squares"]) == (2, 0)
    assert worker["commit_seconds_count"] > 0 < worker["commit_seconds_sum"]
    worker.process.terminate()
    worker.until(503, "draining")
    assert worker.get("/healthz")[0] == 200
    assert worker["runs_executing"] == 1
    Path("go").touch()
    assert finished(worker.process).code == 143


@pytest.mark.long
def test_a_store_that_takes_no_write_fails_readiness_but_not_health(outlast):
    worker = Served(outlast, "app.py --lease 0.5").until(200)
    with closing(apsw.Connection(".outlast/store.db")) as rival:
        rival.set_busy_timeout(60_000)
        rival.execute("BEGIN IMMEDIATE")

        worker.until(503, "No heartbeat")
        assert worker.get("/healthz")[0] == 200
        assert worker["store_up"] == 0
    worker.until(200)


@pytest.mark.long
@pytest.mark.parametrize(
    ("stop", "cause"), [(signal.SIGKILL, "crash"), (signal.SIGTERM, "drain")], ids=["kill", "drain"]
)
def test_a_takeover_is_counted_with_the_work_that_it_redoes(outlast, stop, cause):
    outlast("run waits.py:slow --id a --detach")
    first = outlast.worker("waits.py --grace 0")
    wait_for(lambda: "hold" in [call["name"] for call in outlast.state("a")["pending"]])
    second = Served(outlast, "waits.py").until(200)
    assert second[f"takeovers_total {cause}"] == second["redone_calls_total"] == 0

    first.send_signal(stop)
    read_until(second.process.stderr, f"Run 'a' resumes at checkpoint 1 ({cause}).")
    [recovery] = outlast.state("a")["recoveries"]
    assert second[f"takeovers_total {cause}"] == second["redone_calls_total"] == 1
    assert second["redone_seconds_total"] == recovery["redone_s"] > 0


@pytest.mark.long
def test_the_gauges_count_runs_of_tasks_that_the_worker_does_not_know(outlast):
    worker = Served(outlast, "").until(200)
    assert worker["parked_runs budget"] == 0
    assert outlast("run app.py:squares --id a --budget usd=1").code == 3
    assert worker["parked_runs budget"] == 1

    other = outlast.start("run waits.py:slow --id b --lease 0.5")
    wait_for(lambda: "holding" in calls())
    other.kill()
    wait_for(lambda: worker["queue_depth slow"] == 1)


@pytest.mark.long
def test_a_reload_binds_the_same_port_again(outlast):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    worker = Served(outlast, "app.py", port).until(200)

    worker.process.send_signal(signal.SIGHUP)
    read_until(worker.process.stderr, f"http://127.0.0.1:{port}")
    assert worker.until(200)["store_up"] == 1


@pytest.mark.long
def test_a_port_in_use_is_refused_in_the_logs_own_format(outlast, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = f"worker --port {taken.getsockname()[1]}"
        outlast.in_a_process(line).refused("Cannot listen on 127.0.0.1:", "in use", "--port")
        monkeypatch.setenv("OUTLAST_LOG", "json")
        result = outlast.in_a_process(line)

    assert (result.code, json.loads(result.err)["level"]) == (2, "error")


@pytest.mark.long
def test_settings_that_make_no_sense_are_refused(outlast, monkeypatch):
    outlast.in_a_process("worker --host 127.0.0.1").refused("Add --port")
    monkeypatch.setenv("OUTLAST_LOG", "xml")
    outlast.in_a_process("worker").refused("text or json")


@pytest.fixture
def watched(tmp_path):
    """A worker in this process, and its endpoints."""
    with asyncio.Runner() as runner:
        connection, endpoints = connect(tmp_path / "store"), Endpoints()
        worker = runner.run(connection.__aenter__())._worker
        endpoints.watch(worker, TaskRegistry([]))
        yield worker, endpoints.routes
        runner.run(connection.__aexit__(None, None, None))


def test_a_scrape_outlasts_a_store_that_hangs_and_then_fails(watched, monkeypatch):
    (worker, routes), reads, thaw = watched, threading.Semaphore(0), threading.Event()

    def read(*_, **__):
        reads.release()
        thaw.wait()
        raise StoreError("It is away.")

    with monkeypatch.context() as patch:
        patch.setattr(metrics, "COUNT_TIMEOUT_S", 0.05)
        patch.setattr(worker.store.database, "read", read)
        scrapes = [routes["/metrics"](), routes["/metrics"]()]
        assert reads.acquire(timeout=60)
        assert not reads.acquire(blocking=False)
        thaw.set()
        scrapes.append(routes["/metrics"]())

    for scrape in scrapes:
        found = samples(scrape.body.decode())
        assert (scrape.status, found["store_up"], found["runs_executing"]) == (200, 0, 0)
        assert "parked_runs budget" not in found


def test_health_fails_once_the_workers_thread_has_died(watched):
    worker, routes = watched
    assert routes["/healthz"]().status == 200

    worker.watch(lambda: 1 / 0)
    wait_for(lambda: routes["/healthz"]().status == 503)
    assert b"thread has died" in routes["/healthz"]().body
