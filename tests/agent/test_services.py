"""The agent's services, its secrets, and what it is told of its sandbox."""

import pytest

import outlast
from outlast.agent import coding_agent, surroundings
from outlast.state.sandbox import SandboxOptions
from tests.support.model_server import OPENAI, Call, Reply
from tests.support.world import needs_sandbox

WEB = "echo key $KEY; exec python3 -u -m http.server --bind 127.0.0.1 8000"
GET = r"exec 3<>/dev/tcp/127.0.0.1/8000; printf 'GET /page HTTP/1.0\r\n\r\n' >&3; tail -1 <&3"


@needs_sandbox
def test_a_service_is_started_reached_read_and_stopped_and_its_secret_is_masked(world, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    monkeypatch.setenv("CI", "1")
    calls = [
        Call("start_service", name="web", command=WEB, port=8000),
        Call("shell", command=f"echo $KEY $CI >page; {GET}"),
        Call("read_service", name="web"),
        Call("start_service", name="other", command="sleep 600", port=8000),
        Call("start_service", name="bad", command="echo oops; exit 3", port=8001),
        Call("stop_service", name="web"),
        Call("read_service", name="never"),
    ]
    world.script(Reply(calls=calls), Reply("Done."), Reply("Again."))
    agent = coding_agent(OPENAI, env=["KEY", "CI"])

    assert world.run(agent) == "Done."
    started, page, output, taken, failed, _, unknown = first = world.results
    assert started == "The service web answers on 127.0.0.1:8000."
    assert page == "exit code 0\nstdout:\n********** 1"
    assert output.startswith("key **********\n")
    assert "has port 8000" in taken
    assert "exited with code 3" in failed
    assert "oops" in failed
    assert "is not running" in unknown
    assert "hunter2" not in world.server.requests[-1].text
    assert world.state().services == []

    world.ask("signal", "message", "More")
    assert world.run(agent) == "Again."
    assert world.results == first


def test_a_programs_own_tool_keeps_the_name_of_a_service_tool(world):
    @outlast.step
    async def start_service() -> str:
        return "its own"

    world.script(Reply(calls=[Call("start_service")]), Reply("Done."))
    world.run(coding_agent(OPENAI, [start_service]))

    assert world.results == ["its own"]
    assert "read_service" not in world.server.requests[0].tools
    assert "run a server with" not in world.server.requests[0].text


@pytest.mark.parametrize(
    ("backend", "options", "network", "told", "untold"),
    [
        ("none", {}, False, ["no sandbox", "Do not use the network"], ["have no network", "/tmp"]),
        ("bubblewrap", {}, False, ["read-only", "have no network", "memory is lost"], ["root"]),
        ("bubblewrap", {"image": "deb"}, True, ["installed packages too"], ["read-only", "proxy"]),
        ("bubblewrap", {}, ["pypi.org"], ["only these hosts: pypi.org", "proxy"], []),
        ("gvisor", {"image": "deb", "ram": "pause"}, True, ["proxy", "through a wait"], ["lost"]),
        ("gvisor", {"image": "deb", "ram": "call"}, False, ["survives a crash"], ["lost"]),
    ],
)
def test_the_model_is_told_what_holds_in_its_sandbox(backend, options, network, told, untold):
    facts = surroundings.describe(backend, SandboxOptions(**options), network, {}, services=True)

    assert [words for words in told + untold if words in " ".join(facts)] == told
