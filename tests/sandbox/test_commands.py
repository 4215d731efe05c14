"""What every back end promises of a command."""

import multiprocessing
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

from outlast import ShellResult
from outlast._processes import process_tree, read
from outlast.sandbox import Stop
from outlast.sandbox.output import MAX_LOGGED, MAX_OUTPUT
from outlast.state.errors import UsageError
from outlast.state.sandbox import ResourceLimits
from tests.sandbox.conftest import Machine, either, is_locked, isolated
from tests.support.sandboxes import as_ordinary_user, require
from tests.support.worker import wait_until

DAEMON = "setsid sh -c 'touch up; while :; do echo >>beats; sleep 0.01; done' & "
DAEMON += "until [ -e beats ]; do sleep 0.01; done"


def daemon_is_gone(machine):
    """It writes all the time, so it would make the file again."""
    return machine.run("rm beats; sleep 0.2; [ ! -e beats ]").exit_code == 0


@either
def test_a_command_gives_its_output_and_changes_the_workspace_and_home(machine):
    command = r"cat; echo 1 >a; echo 2 >~/b; yes | head -1; printf '\377' >&2; exit 3"

    assert machine.run(command) == ShellResult(exit_code=3, stdout="y\n", stderr="\ufffd")
    assert (machine.copy.path / "a").read_text() + (machine.copy.home / "b").read_text() == "1\n2\n"
    assert machine.run("kill $$").exit_code == 143


@either
def test_only_the_variables_asked_for_are_passed(machines, monkeypatch):
    monkeypatch.setenv("WORKER_KEY", "secret")
    lines = machines().run("env", env={"ASKED": "a=b c"}).stdout

    assert "ASKED=a=b c\n" in lines
    assert "WORKER_KEY" not in lines
    assert "PYTHONHOME" not in lines


@either
def test_daemons_are_gone_when_the_command_returns(machine):
    assert machine.run(DAEMON).exit_code == 0
    assert daemon_is_gone(machine)


@either
def test_a_stop_kills_everything_and_keeps_the_output(machine):
    stop = Stop()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(machine.run, f"echo so far; {DAEMON}; sleep 60", stop=stop)
        wait_until((machine.copy.path / "beats").exists, "the command to start")
        stop.set()
        result = running.result()

    assert (result.stdout, result.interrupted, result.timed_out) == ("so far\n", True, False)
    assert daemon_is_gone(machine)
    assert machine.run("touch late", stop=stop).interrupted
    assert not (machine.copy.path / "late").exists()


@either
def test_a_timeout_is_reported(machine):
    result = machine.run("trap '' TERM; sleep 60", timeout=0.05)

    assert (result.exit_code, result.timed_out, result.interrupted) == (137, True, False)


@either
@pytest.mark.parametrize("frozen", [False, True])
def test_nothing_outlives_a_killed_worker(bench, backend, frozen):
    require(backend)
    work = bench.root / "work"

    def be_a_worker():
        machine = Machine(backend, bench.open(uid="run"))
        machine.start("daemon", DAEMON)
        wait_until((machine.copy.path / "beats").exists, "the service to start")
        if frozen:
            machine.services.freeze()
        machine.run("touch running; sleep 60")

    worker = multiprocessing.get_context("fork").Process(target=be_a_worker)
    worker.start()
    wait_until((work / "run/0/workspace/running").exists, "the command to start")
    descendants = [*process_tree(worker.pid)][1:]
    worker.kill()
    worker.join()

    assert len(descendants) > 3
    wait_until(lambda: not any(read(pid, "cmdline") for pid in descendants), "them to end")
    wait_until(lambda: not is_locked(work / "run/0/outlast.lock"), "the lock")


@either
def test_long_output_keeps_its_start_and_end(machine):
    text = machine.run(f"echo start; head -c {MAX_OUTPUT} /dev/zero; echo end").stdout

    assert text.replace("\0", "").startswith("start\n\n[outlast left out 10 bytes")
    assert text.endswith("\0end\n")


def test_output_is_logged_while_the_command_runs_up_to_a_limit(machine):
    logged = []

    def log(stream, text):
        logged.append((stream, text))
        (machine.copy.path / "seen").touch()

    command = "echo early >&2; until [ -e seen ]; do sleep 0.01; done; yes é | head -c 3000000"
    machine.run(command, log=log)

    assert logged[0] == ("stderr", "early\n")
    text, note = "".join(text for _, text in logged[1:]).split("\n[outlast logs only")
    assert (set(text), len(text.encode()) > MAX_LOGGED - 3) == ({"é", "\n"}, True)
    assert "1 MiB" in note


@either
def test_a_secret_reaches_the_command_and_is_masked_from_then_on(machine):
    split = (
        'echo "$KEY" >kept; printf %s "${KEY:0:4}"; sleep 0.1; echo "${KEY:4}" $KEY; echo $KEY >&2'
    )
    result = machine.run(split, env={"KEY": SecretStr("hunter2-hunter3")})

    assert (result.stdout, result.stderr) == ("********** **********\n", "**********\n")
    assert (machine.copy.path / "kept").read_text() == "hunter2-hunter3\n"
    assert machine.run("cat kept; printf hunt").stdout == "**********\nhunt"


@either
def test_a_command_may_be_longer_than_one_argument(machine):
    command = f"wc -c <<'END'\n{'é' * 300_000}\nEND\necho $#"

    assert machine.run(command).stdout.split() == ["600001", "0"]


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("a\0", {}),
        ("\ud800", {}),
        ("#" * (2 << 20), {}),
        (":", {"A=": ""}),
        (":", {"A": "\0"}),
        (":", {"A": SecretStr("\ud800")}),
        (":", {"A": 1}),
    ],
    ids=["NUL", "surrogate", "too long", "name", "value", "secret", "number"],
)
def test_what_cannot_be_passed_to_a_shell_is_refused(machine, command, env):
    with pytest.raises(UsageError):
        machine.run(command, env=env)


@isolated
@pytest.mark.parametrize(
    ("trace", "is_gone"),
    [
        ("touch /tmp/a /var/tmp/b /dev/shm/c", '[ -z "$(find /tmp /var/tmp /dev/shm -type f)" ]'),
        ("chmod 500 /tmp", "touch /tmp/a"),
        (
            "python3 -c '{BIND}; s.listen(); c = create_connection(at); s.accept()[0].close()'",
            "python3 -c '{BIND}'",
        ),
    ],
    ids=["files", "mode", "port"],
)
def test_a_command_finds_no_trace_of_the_last(machine, trace, is_gone):
    bind = 'from socket import *; s = socket(); s.bind(at := ("127.0.0.1", 8000))'

    assert machine.run(trace.format(BIND=bind)).exit_code == 0
    assert machine.run(is_gone.format(BIND=bind)).exit_code == 0


@isolated
def test_a_command_that_kills_all_that_it_can_does_not_stop_the_next(machine):
    assert machine.run("kill -9 -1; pkill -f pytho[n]; echo alive").stdout == "alive\n"
    machine.run("kill -9 1")

    assert machine.run("echo next").stdout == "next\n"


@either
@pytest.mark.parametrize("hog", ["tail /dev/zero", "cat /dev/zero >/tmp/hog"])
def test_a_command_that_takes_too_much_memory_is_killed_and_told_so(machines, backend, hog):
    if backend == "none" and "/tmp" in hog:
        hog = "tail /dev/zero & wait"  # Its /tmp is the host's.
    machine = machines(limits=ResourceLimits(memory=200 << 20))
    result = machine.run(f"echo before; {hog}")

    assert (result.exit_code, result.stdout) == (137, "before\n")
    assert "more than 200 MiB" in result.stderr
    assert machine.run("echo next") == ShellResult(exit_code=0, stdout="next\n", stderr="")


@pytest.mark.parametrize("backend", ["gvisor"])
def test_gvisor_limits_processors_and_processes(machines):
    machine = machines(limits=ResourceLimits(cpus=1, processes=20))
    result = machine.run("nproc; sh -c 'for n in $(seq 30); do sleep 60 & done'")

    assert (result.stdout, "Cannot fork" in result.stderr) == ("1\n", True)


@isolated
@pytest.mark.parametrize("network", [False, True])
def test_the_workers_loopback_is_there_only_on_the_hosts_network(machine, backend, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = machine.run(f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}", network=network)

    assert (result.exit_code == 0) == (network and backend == "bubblewrap")


@pytest.mark.parametrize("user", ["the worker's", "ordinary"])
def test_a_command_starts_whatever_the_last_did_to_the_modes(bench, user):
    def scenario(bench):
        for change in ("chmod -R 644 . ~", "chmod 0 d/f d ~ .", "chmod 7000 . ~", "chmod 77 . ~"):
            first = Machine("bubblewrap", bench.open())
            first.run(f"mkdir d; echo 1 >d/f; echo 2 >~/f; {change}")
            for machine in (Machine("bubblewrap", bench.open(bench.checkpoint(first.copy))), first):
                result = machine.run("chmod -R u+rwX .; cat d/f ~/f")
                machine.close()
                assert result.stdout == "1\n2\n", (change, result)

    require("bubblewrap")
    as_ordinary_user(scenario) if user == "ordinary" else scenario(bench)


@either
def test_a_command_starts_after_the_workspace_was_removed(machine):
    machine.run("true")
    machine.copy.path.rmdir()

    assert machine.run("touch a ~/b").exit_code == 0
    assert (machine.copy.path / "a").exists()
