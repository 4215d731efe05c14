import json

import pytest
from e2b import Sandbox, SandboxException, SandboxQuery, SandboxState, Template, Volume
from e2b.exceptions import SandboxNotFoundException, SandboxNotRunningException

from tests.support.worker import wait_until


def listed(limit=None, order=None, **query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=limit, order=order), []
    while pages.has_next:
        found += [one.sandbox_id for one in pages.next_items()]
    return found


def test_sandboxes_are_listed_by_metadata_and_state_in_pages(server):
    team = {"team &=": "é %20"}
    ids = [Sandbox.create(metadata=team | {"n": str(n)}).sandbox_id for n in range(4)]
    Sandbox.pause(ids[1])
    Sandbox.kill(ids[3])

    assert listed(limit=1, metadata=team) == ids[2::-1]
    assert listed(limit=2, order="asc", metadata=team) == ids[:3]
    assert listed(metadata=team, state=[SandboxState.PAUSED]) == [ids[1]]
    assert listed(metadata=team | {"n": "2"}) == [ids[2]]
    assert listed(metadata=team, template="other") == []


def test_a_paused_sandbox_holds_no_worker_and_comes_back_with_its_files(server, sandbox):
    sandbox.commands.run("echo home >a; echo root >/b")
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    assert server.wait_for(sandbox.sandbox_id, "paused")

    assert Sandbox.connect(sandbox.sandbox_id).commands.run("cat a /b").stdout == "home\nroot\n"


def test_a_killed_sandbox_ends_its_commands_and_is_not_found(sandbox):
    command = sandbox.commands.run("sleep 600", background=True)
    assert (sandbox.kill(), sandbox.kill(), sandbox.is_running()) == (True, False, False)

    with pytest.raises(SandboxNotRunningException):
        command.wait()
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(sandbox.sandbox_id)


def test_time_can_be_added_without_limit_and_its_end_kills(sandbox):
    sandbox.set_timeout(10 * 365 * 86_400)
    end = sandbox.get_info().end_at
    assert (end - sandbox.get_info().started_at).days == 3650
    assert Sandbox.connect(sandbox.sandbox_id, timeout=5).get_info().end_at == end

    sandbox.set_timeout(0)
    wait_until(lambda: not sandbox.is_running(), "its end")
    assert sandbox.sandbox_id not in listed()


def test_the_time_that_a_sandbox_takes_to_start_is_not_taken_from_its_timeout(server):
    sandbox = Sandbox.create(timeout=600)
    info = sandbox.get_info()
    assert 600 < (info.end_at - info.started_at).total_seconds() < 900

    sandbox.pause()
    sandbox.set_timeout(6000)
    end = sandbox.get_info().end_at
    server.outlast("resume", sandbox.sandbox_id)
    sandbox.commands.run("true")
    assert 0 < (sandbox.get_info().end_at - end).total_seconds() < 300


def test_a_sandbox_may_pause_at_its_timeout_and_resume_at_a_request(server):
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.files.write("a", "kept")
    sandbox.set_timeout(0)
    wait_until(lambda: sandbox.get_info().state == SandboxState.PAUSED, "the pause")

    assert (sandbox.is_running(), sandbox.files.read("a"), sandbox.is_running()) == (
        False,
        "kept",
        True,
    )


def test_a_snapshot_outlives_its_sandbox_and_gc(server, sandbox):
    sandbox.commands.run("echo then >a; echo root >/b")
    snapshot = sandbox.create_snapshot(name="golden")
    sandbox.files.write("a", "later")
    sandbox.kill()
    server.outlast("rm", sandbox.sandbox_id)
    server.outlast("gc", "--keep", "1")

    copy = Sandbox.create("golden")
    [found] = Sandbox.list_snapshots(sandbox_id=sandbox.sandbox_id).next_items()
    assert (found.snapshot_id, found.names) == (snapshot.snapshot_id, ["golden"])
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]
    assert copy.commands.run("cat a /b").stdout == "then\nroot\n"


def test_forks_begin_with_the_latest_files_and_go_their_own_ways(server):
    source = Sandbox.create(envs={"WHO": "source"})
    source.commands.run("echo $WHO >a; echo unsaved >b; echo up; sleep 600", background=True)
    wait_until(lambda: source.files.exists("b") and source.files.read("b"), "its write")
    one, other = source.fork(count=2)
    one.files.write("a", "one\n")

    texts = [
        each.commands.run("cat a b; echo $WHO").stdout.split() for each in (one, other, source)
    ]
    assert texts == [["one", "unsaved", "source"], *[["source", "unsaved", "source"]] * 2]


def test_a_sandbox_is_a_run_to_the_command_line(server, sandbox, tmp_path):
    id = sandbox.sandbox_id
    sandbox.files.write("a", "first")
    first = json.loads(server.outlast("show", id, "--json"))["checkpoint"]
    sandbox.commands.run("echo second >a")
    server.outlast("files", id, str(tmp_path / "out"))
    assert (tmp_path / "out/a").read_text() == "second\n"
    assert id in server.outlast("ls")

    server.outlast("fork", id, str(first), "--id", "branch")
    assert Sandbox.connect("branch").files.read("a") == "first"
    server.outlast("rewind", id, str(first))
    assert sandbox.files.read("a") == "first"


def test_a_request_that_is_sent_again_makes_no_second_sandbox(server):
    first, again = (Sandbox.create(idempotency_key="the-same-key-twice") for _ in range(2))

    assert first.sandbox_id == again.sandbox_id


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: Volume.create("a"), "does not offer volumes"),
        (lambda: Template.build(Template().from_image("a"), "name"), "--template NAME=IMAGE"),
        (lambda: Sandbox.create(network={"deny_out": ["192.0.2.1"]}), "list the hosts to allow"),
        (lambda: Sandbox.create(network={"allow_out": ["a b"]}), "not a host to allow"),
        (lambda: Sandbox.create(envs={"A=": ""}), "cannot name an environment variable"),
        (lambda: Sandbox.create("/"), "no template '/'. It has: base"),
    ],
)
def test_what_is_not_offered_is_an_error_of_the_sdks_that_says_so(server, ask, words):
    with pytest.raises(Exception, match=words) as raised:
        ask()
    assert raised.type.__module__.startswith("e2b")


def test_a_host_name_leads_nowhere_and_says_why(sandbox):
    assert sandbox.get_host(80).endswith("outlast-has-no-wildcard-hosts.invalid")
    with pytest.raises(SandboxException, match="does not offer"):
        sandbox.get_metrics()
