"""`outlast agent` with an image, a list of hosts and services, and what the terminal shows."""

import functools
import hashlib
import shutil
import signal
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bootstrap import debian_image
from tests.cli.terminal import finished, read_until
from tests.support.model_server import OPENAI, Call, ModelServer, Reply, replies
from tests.support.sandboxes import needs_debian, require
from tests.support.world import needs_sandbox

AGENT = f"agent --id a --model {OPENAI}"
CONTROL = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n"
PACKAGE = {
    "DEBIAN/control": CONTROL,
    "DEBIAN/postinst": "#!/bin/sh -e\necho set up >>/var/greeter\nchown daemon:adm /var/greeter\n",
    "usr/bin/greet": "#!/bin/sh\necho hello from the package\n",
}
GET = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000/greeter').read())"


@pytest.fixture
def model(monkeypatch):
    with ModelServer(replies(Reply("Done."), Reply("Again."))) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def apt_repository(tmp_path):
    """Serves one package on the loopback."""
    for name, text in PACKAGE.items():
        (file := tmp_path / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    (served := tmp_path / "served").mkdir()
    subprocess.run(["dpkg-deb", "-b", tmp_path / "package", served / "greeter.deb"], check=True)
    data = (served / "greeter.deb").read_bytes()
    (served / "Packages").write_text(
        f"{CONTROL}Filename: greeter.deb\nSize: {len(data)}\n"
        f"SHA256: {hashlib.sha256(data).hexdigest()}\n"
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
@needs_debian
@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="dpkg-deb is not installed")
@pytest.mark.parametrize("backend", ["bubblewrap", "gvisor"])
def test_a_package_and_a_server_outlast_the_worker_and_its_disk(
    outlast, model, apt_repository, backend
):
    host = f"127.0.0.1:{apt_repository.server_port}"
    install = (
        "rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*; "
        f"echo 'deb [trusted=yes] http://{host}/ ./' >/etc/apt/sources.list; "
        "apt-get update && apt-get install -y greeter"
    )
    serve = "exec python3 -m http.server --bind 127.0.0.1 --directory /var 8000"
    script = replies(
        Reply(calls=[Call("shell", command=install)]),
        Reply(calls=[Call("start_service", name="web", command=serve, port=8000)]),
        Reply(
            calls=[
                Call("shell", command=f'greet; dpkg -s greeter | grep Status; python3 -c "{GET}"')
            ]
        ),
        Reply("Done."),
    )

    def kill_at_the_third_turn(request):
        if request.turn == 2:
            first.kill()
        return script(request)

    model.script = kill_at_the_third_turn
    flags = f"--sandbox {require(backend)} --image {debian_image.ROOT} --allow-net {host}"
    first = outlast.start(f"{AGENT} Serve {flags} --workdir first")
    killed = finished(first)
    assert killed.code == -signal.SIGKILL, killed.err
    assert model.requests[-1].results[0].startswith("exit code 0"), model.requests[-1].results[0]
    shown = " ".join(outlast("show a").out.split())
    assert f"image {debian_image.ROOT} service web on port 8000: exec python3" in shown
    assert ("sandbox gvisor" in shown) == (backend == "gvisor")

    shutil.rmtree("first")
    apt_repository.shutdown()
    apt_repository.server_close()
    model.script = script
    second = outlast.in_a_process(f"{AGENT} --workdir second")

    assert second.json == "Done."
    assert model.requests[-1].results[-1].splitlines()[:5] == [
        "exit code 0",
        "stdout:",
        "hello from the package",
        "Status: install ok installed",
        r"b'set up\n'",
    ]
    assert second.err.count("The service 'web' was restarted from its command.") == 1
    assert "installed packages too" in model.requests[-1].text


def test_the_hosts_are_kept_on_a_follow_up_and_cannot_change(outlast, model):
    outlast(f"{AGENT} Go --allow-net b.test --allow-net a.test")
    outlast("signal a message '\"More\"'")

    for other in "--network", "--allow-net a.test":
        outlast(f"{AGENT} {other}").refused("began with --allow-net a.test --allow-net b.test")
    again = outlast(f"{AGENT} --image other")

    assert again.json == "Again."
    assert "--image and --ram apply only when a run is created" in again.err
    assert "only these hosts: a.test, b.test." in model.requests[-1].text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{AGENT} Go --allow-net https://a.test/", "is not a host to allow"),
        (f"{AGENT} Go --allow-net a.test --network", "either"),
        (f"{AGENT} Go --allow-net a.test --sandbox none", "needs a sandbox"),
        (f"{AGENT} Go --ram always", "pause or call"),
        (f"{AGENT} Go --ram call", "--sandbox gvisor --image"),
    ],
)
def test_flags_that_cannot_work_are_refused(outlast, model, line, cause):
    outlast(line).refused(cause)
    assert model.requests == []


LOUD = r"""
import outlast

@outlast.task
async def loud():
    dying = await outlast.service("dying", "echo last words; exit 3")
    while "exited" not in await dying.output():
        pass
    await outlast.shell(r"printf '1%%\r  99%%\n\033[2J\nhalf'; sleep 0.3; echo ' done'; sleep 600")
"""


@needs_sandbox
def test_progress_shows_a_death_once_and_a_commands_output_while_it_runs(outlast):
    Path("loud.py").write_text(LOUD)

    shown = read_until(outlast.start("run loud.py:loud --id a").stderr, "|  half done\n")

    assert shown.count("The service 'dying' has exited with code 3.") == 1
    assert "     |  last words\n" in shown
    assert shown.endswith("     |    99%\n     |  \\u001b[2J\n     |  half done\n")
