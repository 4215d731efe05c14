"""What every back end promises of a service."""

import socket
import urllib.request

import pytest
from pydantic import SecretStr

from outlast.state.errors import ServiceFailed, UsageError
from outlast.state.sandbox import ResourceLimits
from tests.sandbox.conftest import WEB, Machine, either, isolated
from tests.support.sandboxes import as_ordinary_user, require
from tests.support.worker import wait_until

GET = r"exec 3<>/dev/tcp/{}; printf 'GET /page HTTP/1.0\r\n\r\n' >&3; tail -1 <&3"


@pytest.fixture
def port():
    """Free on the host too, whose network a service may have."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@either
@pytest.mark.parametrize("service_online", [False, True])
def test_commands_and_the_worker_reach_a_services_port(machine, port, service_online):
    web = machine.start("my web", WEB.format(port), port, network=service_online)
    (machine.copy.path / "page").write_text("hello")

    assert machine.run(GET.format(f"127.0.0.1/{port}")).stdout == "hello"
    assert machine.run(GET.format("${OUTLAST_SERVICE_MY_WEB/://}"), network=True).stdout == "hello"
    assert (
        urllib.request.urlopen(f"http://127.0.0.1:{web.port_on_worker()}/page").read() == b"hello"
    )
    wait_until(lambda: web.output().count("GET /page") == 3, "its output")


@isolated
def test_services_reach_each_other_whichever_network_each_has(machine, port):
    machine.start(
        "early",
        f"until ({GET.format(f'127.0.0.1/{port}')}) | grep hello; do sleep 0.05; done; sleep 60",
    )
    (machine.copy.path / "page").write_text("hello")
    machine.start("web", WEB.format(port), port, network=True)

    wait_until(lambda: "hello" in machine.services.get("early").output(), "its request")


@either
def test_a_stop_ends_a_services_daemons_and_no_other_service(machine):
    beat = "while :; do echo >>{0}; sleep 0.01; done"
    machine.start("other", beat.format("other"))
    daemon = f"trap 'echo bye; exit' TERM; {beat.format('daemon')}"
    service = machine.start("daemon", f'setsid bash -c "{daemon}" &')
    wait_until((machine.copy.path / "daemon").exists, "the daemon")
    assert service.is_alive

    machine.services.stop("daemon")

    machine.run("rm -f daemon other; until [ -e other ]; do sleep 0.01; done; sleep 0.1")
    assert not (machine.copy.path / "daemon").exists()
    assert (service.output().split()[-1], machine.exits) == ("bye", [])
    assert [spec.name for spec in machine.services.specs()] == ["other"]


@either
def test_a_service_that_dies_says_so_with_the_end_of_its_output(machine):
    command = "until [ -e go ]; do sleep 0.01; done; seq 9000; echo $KEY >&2; exit 3"
    machine.start("doomed", command, env={"KEY": SecretStr("hunter2")})
    machine.run("touch go")

    [message] = wait_until(lambda: machine.exits, "its end")
    assert message.startswith("The service 'doomed' has exited with code 3.")
    assert ("9000" in message, "\n17\n" in message, "hunter2" in message) == (True, False, False)
    assert machine.services.specs() == ()


def test_services_that_take_too_much_memory_are_killed_and_say_so(machines):
    machine = machines(limits=ResourceLimits(memory=100 << 20))
    machine.start("hog", "until [ -e go ]; do sleep 0.01; done; tail /dev/zero")
    machine.run("touch go")

    assert "more than 100 MiB" in wait_until(lambda: machine.exits, "its end")[0]
    wait_until(machine.services.get("hog").process.sandbox.ended.done, "its sandbox to end")
    assert machine.start("next", "sleep 60").is_alive


@pytest.mark.parametrize(
    ("command", "timeout", "why"),
    [("echo oops; exit 2", 60, "exited with code 2"), ("echo oops; sleep 60", 1, "did not answer")],
)
def test_a_service_that_is_never_ready_fails_with_its_output(machine, command, timeout, why):
    with pytest.raises(ServiceFailed, match=f"(?s){why}.*oops"):
        machine.start("web", command, 8000, ready_timeout=timeout)
    assert (machine.services.specs(), machine.exits) == ((), [])


def test_a_port_is_one_services_until_that_is_replaced(machine):
    first = machine.start("web", WEB.format(8000), 8000)
    with pytest.raises(UsageError, match="'web' has port 8000"):
        machine.start("other", WEB.format(8000), 8000)

    second = machine.start("web", WEB.format(8000), 8000)
    assert (first.is_alive, second.is_alive, machine.exits) == (False, True, [])


def test_a_stranger_on_its_port_is_not_taken_for_the_service(machine):
    with (
        socket.create_server(("127.0.0.1", 0)) as stranger,
        pytest.raises(ServiceFailed, match="else"),
    ):
        machine.start("web", "sleep 60", stranger.getsockname()[1], network=True)


WRITER = """exec python3 -c '
import itertools, mmap, os
plain, mapped = (os.open(name, os.O_RDWR | os.O_CREAT) for name in ("plain", "mapped"))
os.ftruncate(mapped, 8)
memory = mmap.mmap(mapped, 8)
for turn in itertools.count():
    memory[:] = turn.to_bytes(8, "big")
    os.pwrite(plain, bytes([turn % 251]) * (4 << 20), 0)
'"""


@either
def test_a_capture_of_frozen_services_has_no_half_write_and_misses_no_mapped_one(bench, machine):
    path = machine.copy.path
    machine.run("touch $(seq 300)")  # Enough for events, which a mapped write does not raise.
    machine.start("writer", WRITER)
    wait_until(lambda: (path / "plain").exists() and (path / "plain").stat().st_size, "a write")
    for _ in range(5):
        capture = machine.copy.capture(machine.services.freeze())
        turn = (path / "mapped").read_bytes()
        bench.commit(capture.staged)
        machine.services.thaw()
        machine.copy.committed(capture)

        saved = bench.open(capture.snapshot).path
        assert len(set((saved / "plain").read_bytes())) == 1
        assert (saved / "mapped").read_bytes() == turn
        wait_until(lambda turn=turn: (path / "mapped").read_bytes() != turn, "another turn")


@isolated
def test_it_all_works_for_a_user_who_is_not_root(backend):
    def scenario(bench):
        machine = Machine(backend, bench.open())
        machine.start("web", WEB.format(8000), 8000)
        assert machine.run(f"echo -n hello >page; {GET.format('127.0.0.1/8000')}").stdout == "hello"
        machine.services.freeze()
        if backend == "gvisor":
            machine.services.save_memory(bench.outside)
            machine.services.restore(machine.services.specs(), bench.outside)
        machine.services.thaw()
        assert machine.run(GET.format("127.0.0.1/8000")).stdout == "hello"
        machine.close()

    require(backend)
    as_ordinary_user(scenario)
