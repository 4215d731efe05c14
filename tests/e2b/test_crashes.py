import shutil
import signal

import pytest
from e2b import NotFoundException, Sandbox

from tests.support.worker import wait_until

pytestmark = pytest.mark.long
COUNTER = "n=0; while read line; do echo $((++n)); done"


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
