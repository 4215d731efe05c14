"""A task handles an HTTP client's error as it would outside a run, and no credential is stored."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import httpx
import openai
import pytest
import requests

import outlast
from outlast.state.data import pack, thaw
from outlast.state.stored_entries import packed_meta
from outlast.store.store import Store

KEY, PASSWORD, COOKIE = "sk-0123456789abcdef", "pw7", "crumbs-0123456789"
HEADERS = {"Authorization": f"Bearer {KEY}", "Cookie": f"id={COOKIE}", "X-Private": "open-sesame"}


class Refuses(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        given = self.headers["X-Api-Key"] or self.headers["Authorization"]
        error = {"type": "rate_limit_error", "message": f"Slow down, {given.split()[-1]}"}
        body = gzip.compress(json.dumps({"error": error}).encode())
        self.send_response(429)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "7")
        self.send_header("X-Ratelimit-Remaining-Tokens", "0")
        self.send_header("Set-Cookie", f"id={COOKIE}-new; Path=/")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Refuses) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def post(client, host, **options):
    url = f"http://ann:{PASSWORD}@{host}/v1/pay?api_key=k9&order=17"
    form = {"password": "in-the-body"}  # Not on the next line, which a traceback quotes.
    return client.post(url, headers=HEADERS, data=form, **options)


def ask_anthropic(host):
    client = anthropic.Anthropic(api_key=KEY, base_url=f"http://{host}", max_retries=0)
    client.messages.create(model="m", max_tokens=1, messages=[])


def ask_openai(host):
    client = openai.OpenAI(api_key=KEY, base_url=f"http://{host}/v1", max_retries=0)
    client.chat.completions.create(model="m", messages=[])


def first_and_replayed(here, body, cls):
    caught = []

    @outlast.task
    def task():
        try:
            outlast.step(body, name="send")()
        except cls as error:
            caught.append(error)
        here.crash_once()
        raise caught[-1]

    here.run_to_crash(task())
    with pytest.raises(cls):
        here.run(task())
    return caught


def assert_no_credential_is_stored(here):
    store = Store(here.store)
    try:
        entries = store.entries(store.run("r"), 0, 100)
    finally:
        store.close()
    stored = b"".join(packed_meta(entry) + pack(thaw(entry.value)) for entry in entries)
    assert b"send" in b"".join(entry.name.encode() for entry in entries)
    for secret in KEY, f":{PASSWORD}@", COOKIE, "=k9", "open-sesame", "in-the-body", "YW5uOnB3":
        assert secret.encode() not in stored


@pytest.mark.parametrize(
    ("send", "cls"),
    [
        (lambda host: post(httpx, host).raise_for_status(), httpx.HTTPStatusError),
        (lambda host: post(requests, host).raise_for_status(), requests.HTTPError),
        (ask_anthropic, anthropic.RateLimitError),
        (ask_openai, openai.RateLimitError),
    ],
    ids=["httpx", "requests", "anthropic", "openai"],
)
def test_a_status_error_keeps_its_response_and_request(here, host, send, cls):
    caught = first_and_replayed(here, lambda: send(host), cls)
    with pytest.raises(cls) as by_a_client:
        here.do("result")

    for error in *caught, by_a_client.value:
        response = error.response
        assert (type(error), response.status_code) == (cls, 429)
        assert response.headers["retry-after"] == "7"
        assert response.headers["x-ratelimit-remaining-tokens"] == "0"
        assert response.json()["error"]["type"] == "rate_limit_error"
        assert "Slow down, REDACTED" in response.text
        assert error.request.method == "POST"
        assert f"{host}/v1/" in str(error.request.url)
        assert str(response.url) == str(error.request.url) == str(response.request.url)
        assert str(error) == str(caught[0])
        with pytest.raises(Exception, match="429"):
            response.raise_for_status()
    assert_no_credential_is_stored(here)


def test_an_error_with_no_response_keeps_its_request(here, host):
    def time_out(request):
        raise httpx.ReadTimeout("too slow")

    def send():
        post(httpx.Client(transport=httpx.MockTransport(time_out)), host)

    for error in first_and_replayed(here, send, httpx.ReadTimeout):
        assert error.request.url.params["order"] == "17"
        with pytest.raises(RuntimeError, match="not kept"):
            error.request.read()
    assert_no_credential_is_stored(here)


def test_a_message_that_quotes_a_clients_error_has_no_credentials(here, host):
    def send():
        try:
            post(httpx, host).raise_for_status()
        except httpx.HTTPError as error:
            raise LookupError(f"Could not pay: {error}") from None

    for error in first_and_replayed(here, send, LookupError):
        assert "ann:REDACTED@" in str(error)
    assert_no_credential_is_stored(here)


def test_a_body_that_was_never_read_says_so(here, host):
    def send():
        with post(requests, host, stream=True) as response:
            response.raise_for_status()

    for error in first_and_replayed(here, send, requests.HTTPError):
        with pytest.raises(RuntimeError, match="not kept"):
            error.response.json()
