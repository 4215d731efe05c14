"""Every server here is the test's own, on the loopback."""

import http.server
import ssl
import subprocess
import threading
from contextlib import contextmanager

import pytest

from outlast.state.errors import UsageError
from tests.sandbox.conftest import WEB, isolated

FETCH = """python3 -c '
import os, ssl, sys, urllib.request as web
context = ssl.create_default_context(cafile="cert") if os.path.exists("cert") else None
for url in sys.argv[1:]:
    try:
        print(web.urlopen(url, os.environb.get(b"BODY"), context=context).read().decode()[:200])
    except OSError as error:
        print("refused:", getattr(error, "code", error))
' """


class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        size = len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.requests.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.command} {self.path} {size}".encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def echo_server(context=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.requests, server.at = [], f"localhost:{server.server_port}"
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@isolated
def test_a_command_reaches_only_the_hosts_on_its_list(machine):
    with echo_server() as allowed, echo_server() as other:
        direct = f"; : >/dev/tcp/127.0.0.1/{allowed.server_port} || echo no direct way"
        command = f"{FETCH} http://{allowed.at}/a?b=c http://{other.at}/ {direct}"
        result = machine.run(command, network=[allowed.at], env={"BODY": "x" * 100_000})

    assert result.stdout == "POST /a?b=c 100000\nrefused: 403\nno direct way\n"
    assert other.requests == []


@isolated
def test_https_goes_through_a_tunnel(machine, tmp_path):
    cert, key = machine.copy.path / "cert", tmp_path / "key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run(["openssl", *options.split(), "-out", cert, "-keyout", key], capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    with echo_server(context) as allowed, echo_server(context) as other:
        command = f"{FETCH} https://{allowed.at}/a https://{other.at}/"
        first, second = machine.run(command, network=[allowed.at]).stdout.splitlines()

    assert (first, "403" in second, other.requests) == ("GET /a 0", True, [])


@pytest.mark.parametrize(("backend", "network"), [("bubblewrap", ["*"]), ("gvisor", True)])
def test_a_wildcard_never_leads_to_the_workers_loopback(machine, network):
    with echo_server() as server:
        spellings = "localhost", "127.0.0.1", "127.1", "2130706433", "[::ffff:127.0.0.1]"
        urls = " ".join(f"'http://{host}:{server.server_port}/'" for host in spellings)
        result = machine.run(FETCH + urls, network=network)

    assert (result.stdout, server.requests) == ("refused: 403\n" * 5, [])


@isolated
def test_an_offline_command_cannot_borrow_a_proxy(machine):
    with echo_server() as server:
        keep = f"echo $http_proxy >>proxies; {FETCH} http://{server.at}/allowed"
        machine.run(keep, network=[server.at])
        machine.start("web", f"{keep}; {WEB.format(8000)}", 8000, network=[server.at])
        borrow = (
            f"for proxy in $(cat proxies); do http_proxy=$proxy {FETCH} http://{server.at}/; done"
        )

        assert machine.run(borrow).stdout.count("Connection refused") == 2
    assert server.requests == ["/allowed"] * 2


def test_a_command_with_a_proxy_still_reaches_its_own_loopback(machine):
    machine.start("web", WEB.format(8000), 8000)
    (machine.copy.path / "page").write_text("from the service")
    result = machine.run(f"{FETCH} http://localhost:8000/page; env", network=["a.test"])

    assert result.stdout.startswith("from the service\n")
    assert result.stdout.lower().count("http_proxy=http://127.0.0.1:") == 2
    assert result.stdout.lower().count("https_proxy=http://127.0.0.1:") == 2


@pytest.mark.parametrize("request_text", ["nonsense", "GET /path HTTP/1.0", "CONNECT a HTTP/1.0"])
def test_what_is_no_request_for_a_proxy_is_refused(machine, request_text):
    talk = r"exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; "
    talk += rf"printf '{request_text}\r\n\r\n' >&3; cat <&3"

    assert machine.run(talk, network=["a.test"]).stdout.startswith("HTTP/1.1 400")


@pytest.mark.parametrize("backend", ["none"])
def test_a_list_is_refused_where_nothing_could_enforce_it(machine):
    with pytest.raises(UsageError, match="--sandbox none"):
        machine.run("touch ran", network=["a.test"])
    assert not (machine.copy.path / "ran").exists()
