"""llama.cpp's server on loopback, behind a relay that notes what it is asked."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
TEMPLATE = Path(__file__).with_name("chat.jinja")


class Relay(ThreadingHTTPServer):
    """A witness apart from the store: every request, and the request behind each reply's ID."""

    def __init__(self, upstream: int) -> None:
        super().__init__((HOST, 0), _Forward)
        self.upstream = upstream
        self.url = f"http://{HOST}:{self.server_port}/v1"
        self.requests: list[list[dict]] = []
        self.answered: dict[str, list[dict]] = {}


class _Forward(BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        messages = json.loads(request)["messages"]
        self.server.requests.append(messages)
        with contextlib.suppress(ConnectionError):  # the client may have been killed
            status, reply = _exchange(self.server.upstream, "POST", self.path, request)
            if status == 200:
                first_event = reply.partition(b"\n")[0].removeprefix(b"data: ")
                self.server.answered[json.loads(first_event)["id"]] = messages
            self.send_response(status)
            kind = "text/event-stream" if status == 200 else "application/json"
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *args: object) -> None:
        pass


def _exchange(port: int, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    with contextlib.closing(HTTPConnection(HOST, port, timeout=300)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()


def _healthy(port: int) -> bool:
    try:
        return _exchange(port, "GET", "/health")[0] == 200
    except ConnectionError:
        return False


@contextlib.contextmanager
def serve(program: Path, model: Path, log: Path) -> Iterator[Relay]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--model", model, "--host", HOST, "--port", str(port)]
    command += ["--jinja", "--chat-template-file", TEMPLATE, "--temp", "0", "--predict", "160"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "8192"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 60
            while not _healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The model's server did not start. See {log}")
                time.sleep(0.1)
            with Relay(port) as relay:
                threading.Thread(target=relay.serve_forever, daemon=True).start()
                yield relay
                relay.shutdown()
        finally:
            process.kill()
