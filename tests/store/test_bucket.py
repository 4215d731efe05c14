"""A bucket that is slow, misnamed or strict."""

import json
import random
import secrets
import socket
import socketserver
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest
from botocore.session import Session

import outlast
from outlast.state.errors import StoreAway, StoreError, StoreFull, StoreMaybeAway, is_transient
from outlast.store.pack_storage.bucket import Bucket
from outlast.store.pack_storage.credentials import client_options
from tests.runtime.upkeep.tasks import rewrite
from tests.support.servers import ACCESS_KEY, LOOPBACK, SECRET_KEY, MinIO


@pytest.fixture(autouse=True)
def _only_our_own_servers(minio, monkeypatch, tmp_path):
    """Keeps the developer's own profiles out."""
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))


@pytest.fixture
def serve(monkeypatch):
    """Makes a server with this handler the endpoint."""
    servers = []

    def serve(handler):
        servers.append(server := socketserver.ThreadingTCPServer((LOOPBACK, 0), handler))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{server.server_address[1]}")

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def allow(minio, monkeypatch):
    """Gives a function that sets all that the client may do in the bucket `s3://strict`."""
    admin = Session().create_client("s3", endpoint_url=minio.environment["AWS_ENDPOINT_URL"])
    with suppress(admin.exceptions.BucketAlreadyOwnedByYou):
        admin.create_bucket(Bucket="strict")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")  # MinIO applies a policy only to strangers.

    def allow(*actions):
        places = ["arn:aws:s3:::strict", "arn:aws:s3:::strict/*"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": places}
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        admin.put_bucket_policy(Bucket="strict", Policy=json.dumps(policy))

    return allow


@contextmanager
def lasting(why):
    with pytest.raises(StoreError, match=why) as raised:
        yield
    assert not is_transient(raised.value)


def test_gc_fails_while_the_bucket_refuses_deletes_and_four_actions_are_enough(allow, tmp_path):
    allow("s3:GetObject", "s3:PutObject", "s3:ListBucket")
    with outlast.sync.connect(tmp_path / "store", blobs="s3://strict") as client:
        client.run(rewrite([1]), "run")
        client.get("run").rm()
        with lasting("Cannot delete.*AccessDenied. Allow s3:DeleteObject"):
            client.gc()

        allow("s3:GetObject", "s3:PutObject", "s3:ListBucket", "s3:DeleteObject")
        client.gc()
        assert client._store.blobs.packs.sizes() == {}


def test_a_run_whose_files_the_bucket_refuses_is_parked_and_says_why(allow, tmp_path):
    allow("s3:GetObject", "s3:PutObject", "s3:ListBucket")
    with outlast.sync.connect(tmp_path / "store", blobs="s3://strict") as client:
        allow("s3:GetObject", "s3:ListBucket")
        with lasting("Allow s3:PutObject"):
            client.run(rewrite([1]), "run")
        state = client.get("run").state()
        assert (state.reason, "s3:PutObject" in state.error.message) == ("store", True)

        allow("s3:GetObject", "s3:PutObject", "s3:ListBucket")
        client.run(rewrite([1]), "run")


def throttled(port, bytes_per_second):
    """A proxy that is slow in both directions."""

    def pass_on(source, target):
        with suppress(OSError):
            while data := source.recv(16384):
                time.sleep(len(data) / bytes_per_second)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((LOOPBACK, port)) as server:
                threading.Thread(target=pass_on, args=(server, self.request), daemon=True).start()
                pass_on(self.request, server)

    return Proxy


@pytest.mark.long
@pytest.mark.parametrize(
    ("size", "timeout"), [(1 << 20, "2s"), pytest.param(16 << 20, "30s", marks=pytest.mark.soak)]
)
def test_a_pack_crosses_a_link_that_is_too_slow_for_the_timeout(
    minio, serve, monkeypatch, size, timeout
):
    serve(throttled(minio.port, 3_000_000 / 8))
    monkeypatch.setenv("AWS_TIMEOUT", timeout)
    name, data = secrets.token_hex(8), random.Random(0).randbytes(size)

    Bucket(minio.url).put(name, data)
    is_whole = Bucket(minio.url).get(name) == data
    assert is_whole


def test_a_frozen_bucket_is_an_outage_and_no_slow_link(minio, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "50ms")
    minio.freeze()
    with pytest.raises(StoreAway, match="no answer"):
        Bucket(minio.url).put("name", b"data")


class InIreland(MinIO):
    def launch(self, command, env):
        return super().launch(command, env=env | {"MINIO_SITE_REGION": "eu-west-1"})


@pytest.mark.long
def test_a_wrong_region_is_named_and_a_profile_gives_the_right_one(monkeypatch, tmp_path):
    with InIreland() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.environment["AWS_ENDPOINT_URL"])
        with lasting("another region. Set AWS_REGION=eu-west-1"):
            Bucket(server.url).put("name", b"data")

        use_profile(monkeypatch, tmp_path, f"{KEYS}\nregion = eu-west-1")
        Bucket(server.url).put("name", b"data")


@pytest.mark.parametrize(
    ("status", "code", "kind", "why"),
    [
        (301, "PermanentRedirect", StoreError, "another region"),
        (400, "InvalidToken", StoreError, "InvalidToken"),
        (400, "RequestTimeout", StoreAway, "RequestTimeout"),
        (400, "ExpiredToken", StoreMaybeAway, "ExpiredToken"),
        (503, "SlowDown", StoreAway, "SlowDown"),
        (507, "XMinioStorageFull", StoreFull, "is full"),
        (501, "Novel", StoreMaybeAway, "Novel"),
    ],
)
def test_only_some_answers_are_outages(serve, status, code, kind, why):
    class Answering(BaseHTTPRequestHandler):
        def do_PUT(self):
            body = f"<Error><Code>{code}</Code></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    serve(Answering)
    with pytest.raises(StoreError, match=why) as raised:
        Bucket("s3://bucket").put("name", b"")
    assert type(raised.value) is kind


def test_a_setting_that_can_never_work_is_no_outage(minio, monkeypatch):
    with lasting("NoSuchBucket"):
        Bucket("s3://missing").put("name", b"")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with lasting("SignatureDoesNotMatch"):
        Bucket(minio.url).sizes()
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    with lasting("set AWS_ALLOW_HTTP=true"):
        Bucket(minio.url).sizes()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{minio.host}:{minio.port}")
    with lasting("TLS failed"):
        Bucket(minio.url).sizes()


KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}"
PRINTED = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}


def use_profile(monkeypatch, directory, settings):
    (directory / "config").write_text(f"[profile work]\n{settings}\n")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "work")


@pytest.mark.parametrize("source", ["keys", "process"])
def test_a_profile_gives_the_credentials(minio, monkeypatch, tmp_path, source):
    (program := tmp_path / "keys.py").write_text(f"print({json.dumps(PRINTED)!r})")
    process = f"credential_process = {sys.executable} {program}"
    use_profile(monkeypatch, tmp_path, KEYS if source == "keys" else process)

    Bucket(minio.url).put(source, b"data")
    assert Bucket(minio.url).get(source) == b"data"


def test_variables_win_over_a_profile(minio, monkeypatch, tmp_path):
    endpoint = f"{minio.environment['AWS_ENDPOINT_URL']}/other"
    use_profile(monkeypatch, tmp_path, f"{KEYS}\nendpoint_url = {endpoint}")
    assert "endpoint" not in client_options()
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert client_options()["endpoint"] == endpoint
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    assert client_options() == {}


def test_a_profile_that_is_missing_or_empty_is_named(minio, monkeypatch, tmp_path):
    use_profile(monkeypatch, tmp_path, "")
    with lasting("'work' has no credentials"):
        Bucket(minio.url)
    monkeypatch.setenv("AWS_PROFILE", "play")
    with lasting("AWS_PROFILE 'play'.*could not be found"):
        Bucket(minio.url)
