import shlex
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from e2b import NotFoundException, Sandbox

from outlast.sandbox.interpreter import START, in_a_sandbox
from outlast.state.data import thaw
from outlast.state.entries import Event
from outlast.store.store import Store
from outlast.workspace.working_copy import SMALL_TREE
from tests.support.worker import wait_until

pytestmark = pytest.mark.long
COUNTER = "n=0; while read line; do echo $((++n)); done"
WRITE_THROUGH_A_MAP = """
import mmap, os, sys
file = os.open("mapped", os.O_RDWR)
print("open", flush=True)
sys.stdin.readline()
with mmap.mmap(file, 3) as memory:
    memory[:] = b"new"
if sys.argv[1] == "closed":
    os.close(file)
sys.stdin.readline()
"""


def destroy(server):
    server.kill()
    shutil.rmtree(server.workdir)


def reconnect(sandbox):
    """Through the server that the SDK now uses."""
    return Sandbox.connect(sandbox.sandbox_id)


@pytest.mark.parametrize("last", ["write", "command", "move"])
def test_whatever_was_acknowledged_survives_the_server_and_its_disk(start_server, last):
    server = start_server()
    sandbox = Sandbox.create()
    sandbox.files.write("/etc/a", "first")
    {
        "write": lambda: sandbox.files.write("/etc/b", "first"),
        "command": lambda: sandbox.commands.run("cat /etc/a >/etc/b"),
        "move": lambda: sandbox.files.rename("/etc/a", "/etc/b"),
    }[last]()
    destroy(server)
    server.start()

    assert sandbox.files.read("/etc/b") == "first"


def test_a_running_commands_writes_are_saved_and_it_is_reported_lost(start_server):
    server = start_server()
    sandbox = Sandbox.create()
    before = server.wait_for(sandbox.sandbox_id, "running")["checkpoint"]
    command = sandbox.commands.run("echo once >>a; sleep 600", background=True)
    server.wait_until(lambda: server.wait_for(sandbox.sandbox_id, "running")["checkpoint"] > before)
    wait_until(
        lambda: "once" in server.http.get(f"/v1/runs/{sandbox.sandbox_id}/file?path=a").text,
        "a save",
    )
    destroy(server)
    server.start()

    later = [sandbox.commands.run("sleep 600", background=True).pid for _ in range(command.pid)]
    assert command.pid not in later
    with pytest.raises(NotFoundException, match=r"echo once.*was lost"):
        sandbox.commands.connect(command.pid)
    assert sandbox.files.read("a") == "once\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "gvisor"])
@pytest.mark.parametrize("file", ["kept open", "closed"])
def test_a_write_through_a_map_that_is_gone_at_once_is_saved(start_server, backend, file):
    server = start_server(backend=backend)
    sandbox = Sandbox.create()
    # In a smaller tree every file is looked at, and no event is waited for.
    sandbox.commands.run(f"for n in {{0..{SMALL_TREE}}}; do : >$n; done")
    sandbox.files.write("mapped", "old")
    argv, env, _ = in_a_sandbox()  # The image has no Python, so this borrows the supervisor's.
    script = shlex.join([*argv[: argv.index(START)], WRITE_THROUGH_A_MAP, file])
    writer = sandbox.commands.run(script, envs=env, background=True, stdin=True)
    assert next(iter(writer))[0].startswith("open")
    time.sleep(3)  # A file that has just been written is looked at again in any case.
    writer.send_stdin("\n")

    saved = f"/v1/runs/{sandbox.sandbox_id}/file?path=mapped"
    wait_until(lambda: server.http.get(saved).text == "new", "a save")


@pytest.mark.parametrize("stop", ["pause", "deploy"])
def test_a_stop_in_the_middle_of_an_upload_saves_no_half_of_a_file(start_server, stop):
    server = start_server()
    sandbox = Sandbox.create()
    sandbox.files.write("uploaded", "old")
    [on_disk], size = server.workdir.rglob("uploaded"), 400 << 20
    with ThreadPoolExecutor() as pool:
        pool.submit(server.request, sandbox, "POST", "/files?path=uploaded", content=bytes(size))
        wait_until(lambda: on_disk.stat().st_size != 3, "the upload's first bytes")
        if stop == "pause":
            sandbox.pause()
        else:
            server.process.terminate()
            server.process.wait()
    destroy(server)
    server.start()

    assert reconnect(sandbox).files.get_info("uploaded").size == size


def test_a_command_that_starts_as_another_ends_is_never_left_out_of_the_log(server, sandbox):
    with ThreadPoolExecutor(8) as pool:
        for number in range(30):
            pool.submit(sandbox.commands.run, f"echo >{number}")
            pool.submit(sandbox.commands.run, f"sleep {600 + number}", background=True)
    with closing(Store(server.store)) as store:
        entries = store.entries(store.run(sandbox.sandbox_id), 0, 10_000)
        lists = [thaw(one.value)["running"] for one in entries if isinstance(one, Event)]

    sleeping = [{text for text in one.values() if "sleep" in text} for one in lists]
    assert all(earlier <= later for earlier, later in pairwise(sleeping))
    assert len(sleeping[-1]) == 30


def test_an_idle_sandbox_is_not_parked_for_its_servers_crashes(start_server):
    server = start_server()
    sandbox = Sandbox.create()
    for _ in range(6):
        server.kill()
        server.start()
        assert sandbox.is_running()


@pytest.mark.stores("postgres")
def test_either_server_answers_and_one_takes_over_from_the_other(start_server, store_location):
    first = start_server("first", store_location)
    sandbox = Sandbox.create()
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    start_server("second", store_location)
    through_second = reconnect(sandbox)
    through_second.commands.send_stdin(cat.pid, "the same process")
    through_second.commands.close_stdin(cat.pid)
    assert cat.wait().stdout == "the same process"
    for number in range(20):
        through_second.files.write(f"d/{number}", str(number))

    destroy(first)

    assert [through_second.files.read(f"d/{n}") for n in range(20)] == [*map(str, range(20))]


@pytest.mark.stores("postgres")
def test_a_server_that_has_lost_its_sandbox_acknowledges_nothing(start_server, store_location):
    first = start_server("first", store_location)
    sandbox = Sandbox.create()
    second = start_server("second", store_location)
    first.process.send_signal(signal.SIGSTOP)
    second.wait_until(lambda: second.wait_for(sandbox.sandbox_id, "running")["recoveries"])
    first.process.send_signal(signal.SIGCONT)

    reply = first.request(sandbox, "POST", "/files?path=a", content=b"late")
    assert (reply.status_code == 200) == reconnect(sandbox).files.exists("a")


@pytest.mark.parametrize("stop", ["pause", "deploy", "pause without memory"])
def test_on_gvisor_processes_go_on_after_a_pause_or_a_deploy(start_server, stop):
    server = start_server(backend="gvisor")
    sandbox = Sandbox.create()
    counter = sandbox.commands.run(COUNTER, background=True, stdin=True)
    counter.send_stdin("\n")
    assert next(iter(counter))[0] == "1\n"
    if stop == "deploy":
        server.process.terminate()
        server.process.wait()
    else:
        sandbox.pause(keep_memory=stop == "pause")
    destroy(server)
    server.start()
    sandbox = reconnect(sandbox)

    if stop == "pause without memory":
        assert sandbox.commands.list() == []
        return
    counter = sandbox.commands.connect(counter.pid)
    counter.send_stdin("\n")
    counter.close_stdin()
    assert (counter.wait().stdout, sandbox.commands.run("id -un; sudo id -u").stdout) == (
        "2\n",
        "user\n0\n",
    )
