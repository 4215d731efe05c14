import secrets
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from tests.crashes.tasks.commands import command
from tests.support.worker import PATIENCE_S, wait_until
from tests.support.world import needs_sandbox

pytestmark = pytest.mark.stores


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        yield server


def kill_after_its_request(world, server, idempotent):
    script = f"echo sent >> log.txt; : > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; linger"
    run = world.start(command(script, network=True, idempotent=idempotent))
    first = world.worker(run)
    server.accept()[0].close()
    first.kill()
    return run


def further_requests(server):
    server.setblocking(False)
    count = 0
    with suppress(BlockingIOError):
        while True:
            server.accept()[0].close()
            count += 1
    return count


@needs_sandbox
def test_a_network_command_cut_short_returns_interrupted(world, server):
    run = kill_after_its_request(world, server, idempotent=False)

    assert world.worker(run).result()["interrupted"]
    assert further_requests(server) == 0
    assert run.files() == {}


@needs_sandbox
def test_an_idempotent_network_command_cut_short_runs_again(world, server):
    run = kill_after_its_request(world, server, idempotent=True)

    assert world.worker(run).result() == {"interrupted": False, "exit_code": 0}
    assert further_requests(server) == 1
    assert run.files() == {"log.txt": "sent\n"}


@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=needs_sandbox), "none"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
def test_nothing_that_a_command_started_outlives_its_worker(world, sandbox, number):
    name = f"straggler-{secrets.token_hex(8)}"
    script = f"""
        (exec -a {name} sleep 100) &
        (trap '' HUP TERM; exec -a {name} sleep 100) &
        setsid --fork bash -c 'exec -a {name} sleep 100' > /dev/null 2>&1
        linger
    """
    worker = world.worker(world.start(command(script)), sandbox=sandbox, grace=0)
    worker.wait_until(lambda: count_processes(name) == 3, "the command had started them")

    worker.signal(number)

    assert worker.exit_code() in (-number, 128 + number)
    wait_until(lambda: count_processes(name) == 0, "them to go")


def count_processes(name):
    count = 0
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            count += (path / "cmdline").read_bytes().startswith(name.encode())
    return count
