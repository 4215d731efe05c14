import base64
import hashlib
import hmac
import json
import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from outlast.cli import invoke
from tests.support.worker import wait_until

APP = str(Path(__file__).parents[2] / "examples/webhook.py")


@pytest.fixture
def receiver():
    """Refuses the first post."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(
                (self.headers, self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(503 if len(server.posts) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def outlast(port, *arguments):
    os.environ.update(
        WEBHOOK_URL=f"http://127.0.0.1:{port}/", WEBHOOK_SECRET="s3cret", no_proxy="*"
    )
    return invoke(arguments)


def test_a_question_is_posted_signed_and_again_under_the_same_id(world, receiver):
    command = partial(partial, outlast, receiver.server_port)
    worker = world.process(command("worker", APP))
    worker.wait_until(lambda: "is ready" in worker.stderr, "it was ready")
    world.process(command("run", f"{APP}:refund", "--id=A", '--input={"order": "A"}', "--detach"))
    wait_until(lambda: world.client.list("done", task="notify"), "the handler's end")

    (refused, _), (headers, body) = receiver.posts
    assert refused["webhook-id"] == headers["webhook-id"]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.new(b"s3cret", signed, hashlib.sha256).digest())
    assert headers["webhook-signature"] == f"v1,{expected.decode()}"
    event = json.loads(body)
    assert (event["name"], event["run"], event["question"]) == ("needs_person", "A", "Refund A?")
