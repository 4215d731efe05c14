"""What every back end promises of a live sandbox's streams, terminals and signals."""

import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlast.sandbox.arguments import shell_argv
from outlast.sandbox.sandbox import SandboxEnded
from outlast.supervisor.jobs import STDIN, STDOUT
from tests.sandbox.conftest import either
from tests.support.worker import wait_until


@pytest.fixture
def start(machine):
    sandbox = machine.host.open()

    def start(command, cwd=machine.host.workspace, **options):
        return sandbox.start(shell_argv(command), machine.host.environment(), cwd, **options)

    return start


def read_until(stream, wanted):
    text = b""
    while wanted not in text:
        more = stream.recv(4096)
        assert more, text
        text += more
    return text


def send_and_end(stream, data):
    stream.sendall(data)
    stream.shutdown(socket.SHUT_WR)


@either
def test_a_stream_that_nobody_reads_holds_up_no_other(start):
    start("yes")
    data, cat = random.Random(0).randbytes(5 << 20), start("cat", stdin=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(send_and_end, cat.streams[STDIN], data)

        assert cat.streams[STDOUT].makefile("rb").read() == data
    assert cat.exit.result() == 0


@either
def test_a_signal_reaches_a_process(start):
    process = start("trap 'exit 7' USR1; echo ready; while :; do sleep 0.01; done")
    read_until(process.streams[STDOUT], b"ready")
    process.signal(signal.SIGUSR1)

    assert process.exit.result() == 7


@either
def test_a_terminal_has_a_size_and_job_control_that_no_freeze_disturbs(start):
    shell = start("PS1= exec bash --norc -i", terminal=(24, 80))
    terminal = shell.streams[STDOUT]
    shell.resize(30, 100)
    terminal.sendall(b"stty size; sed -u 's/^/got /; 2q'\nbefore\n")
    assert b"30 100" in read_until(terminal, b"got before")

    shell.sandbox.freeze()
    shell.sandbox.thaw()

    terminal.sendall(b"after\n")
    assert b"Stopped" not in read_until(terminal, b"got after")
    terminal.sendall(b"exit 5\n")
    assert shell.exit.result() == 5


@either
def test_a_process_cannot_start_in_a_directory_that_is_not_there(start):
    with pytest.raises(FileNotFoundError):
        start("true", cwd="/no/such/place")
    assert start("true").exit.result() == 0


def test_the_end_of_a_sandbox_ends_its_processes_and_refuses_requests(start):
    process = start("sleep 60")
    process.sandbox.close()

    assert (process.exit.result(), process.streams[STDOUT].recv(1)) == (137, b"")
    with pytest.raises(SandboxEnded):
        start("true")


@pytest.mark.parametrize("backend", ["gvisor"])
def test_memory_is_saved_and_restored_while_the_channel_is_full(machine, start, tmp_path):
    flood = start("while :; do echo 0123456789; done", note="flood")
    cat = start("cat", stdin=True, note="cat")
    sandbox, sent = flood.sandbox, random.Random(0).randbytes(20 << 20)
    with ThreadPoolExecutor() as pool:
        pool.submit(flood.streams[STDOUT].makefile("rb").read)
        pool.submit(send_and_end, cat.streams[STDIN], sent)
        first = cat.streams[STDOUT].recv(1000)
        rest = pool.submit(cat.streams[STDOUT].makefile("rb").read)
        sandbox.freeze()
        sandbox.backend.save_memory(tmp_path / "image")
        sandbox.thaw()
        assert first + rest.result() == sent
        sandbox.close()

    restored = machine.host.open(memory_image=tmp_path / "image")
    again = {process.note: process for process in restored.restored}
    assert (again["flood"].pid, again["cat"].pid) == (flood.pid, cat.pid)
    read_until(again["flood"].streams[STDOUT], b"0123456789\n" * 1000)
    with ThreadPoolExecutor() as pool:
        pool.submit(send_and_end, again["cat"].streams[STDIN], b"the end")
        assert again["cat"].streams[STDOUT].makefile("rb").read().endswith(b"the end")
    wait_until(again["cat"].exit.done, "cat to exit")
