"""A reverse proxy that ends TLS on a loopback port, and rewrites Host as nginx does by default."""

import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

HOST = "console.localhost"
"""Chromium takes this name for the loopback, and the server answers to it only if told to."""

_OF_ONE_HOP = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding")


def _passed_on(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP]


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.upstream.request(
            self.command, self.path, headers=_passed_on(self.headers), content=body
        )
        with suppress(OSError):  # The page has gone.
            self.send_response_only(reply.status_code)
            for name, value in *_passed_on(reply.headers), ("Content-Length", len(reply.content)):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = forward


@contextmanager
def tls_proxy(directory, upstream_url):
    """Gives the address at which a browser reaches the upstream server."""
    cert, key = directory / "cert", directory / "key"
    options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST}"
    command = ["openssl", *options.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, capture_output=True, check=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as proxy,
        httpx.Client(base_url=upstream_url, trust_env=False, timeout=60) as proxy.upstream,
    ):
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        proxy.handle_error = lambda *_: None  # Chromium drops a handshake to check the certificate.
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"https://{HOST}:{proxy.server_port}"
        finally:
            proxy.shutdown()
