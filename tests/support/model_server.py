"""A scripted model on loopback. It speaks OpenAI's chat and responses APIs, and Anthropic's.

    with ModelServer(replies(Reply(calls=[Call("shell", command="ls")]), Reply("Done."))) as server:
        subprocess.run([..., "--model", OPENAI], env={**os.environ, **server.env})

A script is a function from a `Request` to a `Reply` or a `Refusal`. It runs on the server's
thread, so it may block, or kill the worker that is waiting for it. A streamed reply's text
comes a word at a time, and `Reply(upset=...)` breaks it at any event.
"""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_apis

OPENAI = "openai-chat:scripted"
RESPONSES = "openai:scripted"
ANTHROPIC = "anthropic:claude-sonnet-4-6"
KEY = "dummy-key"


class Call:
    def __init__(self, name, /, *, id=None, **arguments):
        self.name, self.id, self.arguments = name, id, arguments


@dataclass
class Refusal:
    """An error. Anthropic's type for it follows from the status."""

    status: int
    message: str = "Refused by the script."
    code: str | None = None
    headers: dict = field(default_factory=dict)
    param: str | None = None


@dataclass
class Upset:
    """What happens to a stream after `at` events, which count from its end if negative.

    `how` is "close", which ends the body tidily, "drop", which does not, "stall", or a `Refusal`
    to send as an event. In the Responses API that is `response.failed`, or with `bare` an `error`.
    A reply that is not streamed is cut or stalls halfway through its body, or is the refusal.
    """

    how: str | Refusal
    at: int = 0
    bare: bool = False


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    thinking: list = field(default_factory=list)  # Anthropic's blocks, or raw Responses items
    input_tokens: int = 100  # besides those of the cache
    output_tokens: int = 10
    cache_reads: int = 0
    cache_writes: int = 0
    cache_lifetime: str = "5m"
    ending: str | None = None  # "truncated", "refused" by a filter, or "declined" by the model
    upset: Upset | None = None


@dataclass
class Request:
    body: dict
    headers: dict = field(default_factory=dict, compare=False)

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        """All the messages as JSON, to search in."""
        return json.dumps(self.messages, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def turn(self):
        """How many of the model's own replies the request holds."""
        own = [
            message.get("role") == "assistant" or message.get("type") == "function_call"
            for message in self.messages
        ]
        return sum(now and not before for before, now in zip([False, *own], own, strict=False))

    @property
    def results(self):
        """The text of every tool result, in order."""
        return [text for message in self.messages for text in _results_in(message)]


def _results_in(message):
    if message.get("role") == "tool":
        yield message["content"]
    elif message.get("type") == "function_call_output":
        yield message["output"]
    elif isinstance(message.get("content"), list):
        for block in message["content"]:
            if block["type"] == "tool_result":
                content = block["content"]
                yield content if isinstance(content, str) else "".join(b["text"] for b in content)


def replies(*script):
    """A script that goes by the turn, so a repeated request gets the same reply."""
    return lambda request: script[request.turn]


class ModelServer:
    def __init__(self, script):
        self.script = script
        self.requests = []
        self.closed = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "PYDANTIC_AI_NO_BANNER": "1",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for chunks, by which a client tells a tidy end from a drop
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()})
        api = model_apis.BY_ENDPOINT[self.path.partition("?")[0].rpartition("/")[2]]
        answer = self._answer(request)
        with contextlib.suppress(ConnectionError):  # tests kill the client
            if isinstance(answer, Refusal):
                self._refuse(api, answer)
            elif request.body.get("stream"):
                self._stream(api, request, answer)
            else:
                self._reply(api, request, answer)

    def _answer(self, request):
        self.server.model.requests.append(request)
        key = self.headers.get("x-api-key") or self.headers["Authorization"].split()[-1]
        if key != KEY:
            return Refusal(401, "Incorrect API key provided.", "invalid_api_key")
        try:
            return self.server.model.script(request)
        except Exception as error:  # a 403 is neither retried nor compacted, so the test fails
            return Refusal(403, f"The script raised {error!r}")

    def _refuse(self, api, refusal):
        self._send([json.dumps(api.error(refusal))], refusal.status, refusal.headers)

    def _reply(self, api, request, reply):
        text = json.dumps(api.reply(request, reply))
        match reply.upset:
            case None:
                self._send([text])
            case Upset(how=Refusal() as refusal):
                self._refuse(api, refusal)
            case Upset(how=how):
                self._send([text[: len(text) // 2]], end=how)

    def _stream(self, api, request, reply):
        body, upset = api.reply(request, reply), reply.upset or Upset("close", at=None)
        events, end = api.events(request, body)[: upset.at], upset.how
        if isinstance(end, Refusal):
            events, end = [*events, api.error_event(upset, body)], "close"
        self._send(map(api.framed, events), headers={"Content-Type": "text/event-stream"}, end=end)

    def _send(self, texts, status=200, headers=None, end="close"):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
        for name, value in {**usual, "Connection": "close", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(data), data) for data in map(str.encode, texts))
        self.wfile.write(chunks + (b"0\r\n\r\n" if end == "close" else b""))
        if end == "stall":
            self.server.model.closed.wait()

    def log_message(self, *arguments):
        pass
