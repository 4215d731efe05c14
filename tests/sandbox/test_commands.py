import fcntl
import multiprocessing
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from outlast import ShellResult
from outlast.sandbox import Stop, bubblewrap, run_command, sandbox_problem
from outlast.sandbox.output import MAX_OUTPUT
from outlast.state.errors import SandboxError, UsageError
from tests.support.worker import wait_until
from tests.workspace.bench import as_ordinary_user, write

PROBLEM = sandbox_problem()
needs_bubblewrap = pytest.mark.skipif(PROBLEM is not None, reason=str(PROBLEM))
either = pytest.mark.parametrize(
    "sandbox", [pytest.param("bubblewrap", marks=needs_bubblewrap), "none"]
)
# The daemon holds a lock for as long as it lives.
DAEMON = "setsid flock held sh -c 'touch up; sleep 60' & until [ -e up ]; do sleep 0.01; done"


@pytest.fixture
def copy(bench):
    return bench.open()


def run(copy, command, sandbox="bubblewrap", **options):
    defaults = {"timeout": None, "network": False, "env": {}, "hide": [], "stop": Stop()}
    return run_command(command, sandbox=sandbox, copy=copy, **defaults | options)


def daemon_is_gone(copy):
    with (copy.path / "held").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@either
def test_a_command_gives_its_output_and_changes_the_workspace_and_home(copy, sandbox):
    command = r"cat; echo 1 >a; echo 2 >~/b; yes | head -1; printf '\377' >&2; exit 3"

    assert run(copy, command, sandbox) == ShellResult(exit_code=3, stdout="y\n", stderr="\ufffd")
    assert (copy.path / "a").read_text() + (copy.home / "b").read_text() == "1\n2\n"
    assert run(copy, "kill $$", sandbox).exit_code == 143


@either
def test_only_the_variables_asked_for_are_passed(copy, sandbox, monkeypatch):
    monkeypatch.setenv("WORKER_KEY", "secret")
    lines = run(copy, "env", sandbox, env={"ASKED": "a=b c"}).stdout

    assert "ASKED=a=b c\n" in lines
    assert "WORKER_KEY" not in lines


@either
def test_daemons_are_gone_when_the_command_returns(copy, sandbox):
    assert run(copy, DAEMON, sandbox).exit_code == 0
    assert daemon_is_gone(copy)


@either
def test_a_stop_kills_everything_and_keeps_the_output(copy, sandbox):
    stop = Stop()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, copy, f"echo so far; {DAEMON}; sleep 60", sandbox, stop=stop)
        wait_until((copy.path / "up").exists, "the command to start")
        stop.set()
        result = running.result()

    assert (result.stdout, result.interrupted, result.timed_out) == ("so far\n", True, False)
    assert daemon_is_gone(copy)
    assert run(copy, "touch late", sandbox, stop=stop).interrupted
    assert not (copy.path / "late").exists()


@either
def test_a_timeout_is_reported(copy, sandbox):
    result = run(copy, "trap '' TERM; sleep 60", sandbox, timeout=0.05)

    assert (result.exit_code, result.timed_out, result.interrupted) == (137, True, False)


@either
def test_nothing_outlives_a_killed_worker(copy, sandbox):
    arguments = (copy, f"{DAEMON}; sleep 60", sandbox)
    worker = multiprocessing.get_context("fork").Process(target=run, args=arguments)
    worker.start()
    wait_until((copy.path / "up").exists, "the command to start")
    assert not daemon_is_gone(copy)
    worker.kill()
    worker.join()

    wait_until(lambda: daemon_is_gone(copy), "the daemon to end")


@either
def test_long_output_keeps_its_start_and_end(copy, sandbox):
    text = run(copy, f"echo start; head -c {MAX_OUTPUT} /dev/zero; echo end", sandbox).stdout

    assert text.replace("\0", "").startswith("start\n\n[outlast left out 10 bytes")
    assert text.endswith("\0end\n")


@either
def test_a_command_may_be_longer_than_one_argument(copy, sandbox):
    command = f"wc -c <<'END'\n{'é' * 300_000}\nEND\necho $#"

    assert run(copy, command, sandbox).stdout.split() == ["600001", "0"]


@pytest.mark.parametrize(
    ("command", "env"),
    [("a\0", {}), ("\ud800", {}), ("#" * (2 << 20), {}), (":", {"A=": ""}), (":", {"A": "\0"})],
    ids=["NUL", "surrogate", "too long", "name", "value"],
)
def test_what_cannot_be_passed_to_a_shell_is_refused(copy, command, env):
    with pytest.raises(UsageError):
        run(copy, command, env=env)


@needs_bubblewrap
def test_the_sandbox_shows_the_workspace_and_a_read_only_system(bench, copy):
    unseen = [bench.root / "store", copy.path, Path(__file__)]
    command = f"pwd; ls -d {' '.join(map(str, unseen))}; for d in / /usr /etc /tmp; do "
    result = run(copy, command + "[ -w $d ] && echo $d; done", hide=[Path(__file__).parent])

    assert result.stdout.split() == ["/workspace", "/tmp"]


@needs_bubblewrap
def test_hidden_paths_stay_hidden_inside_a_system_directory(bench, copy, monkeypatch):
    system = bench.root / "system"
    write(system, {name: name for name in ("tool", "key", "store/packs/p", "home/.netrc")})
    monkeypatch.setattr(bubblewrap, "SYSTEM", (*bubblewrap.SYSTEM, str(system)))
    monkeypatch.setenv("HOME", str(system / "home"))
    hide = [system / name for name in ("key", "store", "store/packs", "absent")]

    assert run(copy, f"grep -rh . {system}", hide=hide).stdout == "tool\n"


@needs_bubblewrap
@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_there_only_when_asked_for(copy, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run(copy, f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}", network=network)

    assert (result.exit_code == 0) == network


@needs_bubblewrap
@pytest.mark.parametrize("user", ["the worker's", "ordinary"])
def test_a_command_starts_whatever_the_last_did_to_the_modes(bench, user):
    def scenario(bench):
        for change in ("chmod -R 644 . ~", "chmod 0 d/f d ~ .", "chmod 7000 . ~", "chmod 77 . ~"):
            copy = bench.open()
            run(copy, f"mkdir d; echo 1 >d/f; echo 2 >~/f; {change}")
            for place in (bench.open(bench.checkpoint(copy)), copy):
                result = run(place, "chmod -R u+rwX .; cat d/f ~/f")
                assert result.stdout == "1\n2\n", (change, result)

    as_ordinary_user(scenario) if user == "ordinary" else scenario(bench)


def test_a_command_starts_after_the_last_removed_the_workspace(copy):
    run(copy, 'rm -r ~ "$PWD"', "none")

    assert run(copy, "touch a ~/b", "none").exit_code == 0


@needs_bubblewrap
@pytest.mark.parametrize(
    "links",
    [
        {"etc/resolv.conf": "../run/dns/conf"},
        {"etc/resolv.conf": "{}/var/run/dns/conf", "var/run": "../run"},
        {"etc/resolv.conf": "resolvconf/run/conf", "etc/resolvconf/run": "{}/run/dns"},
        {"etc/resolv.conf": "{}/run/link", "run/link": "../etc/own"},
    ],
    ids=["direct", "through var-run", "through a directory in etc", "out and back"],
)
def test_the_resolver_is_seen_wherever_its_links_lead(copy, tmp_path, monkeypatch, links):
    host = tmp_path / "host"
    write(host, {"run/dns/conf": "servers", "etc/own": "servers", "run/dns/private": "secret"})
    for name, target in links.items():
        (host / name).parent.mkdir(exist_ok=True)
        (host / name).symlink_to(target.format(host))
    monkeypatch.setattr(bubblewrap, "SYSTEM", (*bubblewrap.SYSTEM, f"{host}/etc"))
    monkeypatch.setattr(bubblewrap, "RESOLVER_FILES", [f"{host}/etc/resolv.conf", f"{host}/none"])
    command = f"cat {host}/etc/resolv.conf {host}/run/dns/private"

    assert run(copy, command, network=True).stdout == "servers"


@pytest.mark.parametrize(
    ("why", "cure"),
    [
        ("not installed", "apt install bubblewrap"),
        ("bwrap: No permissions to create a new namespace", "allows user namespaces"),
        ("bwrap: setting up uid map: Permission denied", "bwrap-userns-restrict"),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "bwrap-userns-restrict"),
    ],
)
def test_an_unusable_bubblewrap_is_an_error_with_its_cure(copy, tmp_path, monkeypatch, why, cure):
    if installed := why.startswith("bwrap:"):
        write(tmp_path, {"bin/bwrap": f"#!/bin/sh\necho {why} >&2; exit 1"})
        os.chmod(tmp_path / "bin/bwrap", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    with pytest.raises(SandboxError, match=f"(?s){why}.*{cure}.*--sandbox none"):
        run(copy, "true")
    assert why in sandbox_problem()
    assert ("install bubblewrap" in sandbox_problem()) != installed
