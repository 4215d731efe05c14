"""A scripted model on loopback. It speaks OpenAI's chat and responses APIs, and Anthropic's.

    with ModelServer(replies(Reply(calls=[Call("shell", command="ls")]), Reply("Done."))) as server:
        subprocess.run([..., "--model", OPENAI], env={**os.environ, **server.env})

A script is a function from a `Request` to a `Reply` or a `Refusal`. It runs on the server's
thread, so it may block, or kill the worker that is waiting for it. A streamed reply's text
comes a word at a time.
"""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_streams

OPENAI = "openai-chat:scripted"
RESPONSES = "openai:scripted"
ANTHROPIC = "anthropic:claude-sonnet-4-6"
KEY = "dummy-key"


class Call:
    def __init__(self, name, /, *, id=None, **arguments):
        self.name, self.id, self.arguments = name, id, arguments


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    thinking: list = field(default_factory=list)  # Anthropic's blocks, or raw Responses items
    input_tokens: int = 100
    output_tokens: int = 10


@dataclass
class Refusal:
    status: int
    message: str = "Refused by the script."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict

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
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answer = self._answer(request)
        if isinstance(answer, Refusal):
            error = {"type": "error", "message": answer.message, "code": answer.code}
            return self._send(answer.status, json.dumps({"error": error}), answer.headers)
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        render, stream = {
            "completions": (_chat, model_streams.chat),
            "responses": (_response, model_streams.response),
            "messages": (_message, model_streams.message),
        }[endpoint]
        body = render(request, answer)
        if request.body.get("stream"):
            return self._send(200, stream(body), {"Content-Type": "text/event-stream"})
        return self._send(200, json.dumps(body), {})

    def _answer(self, request):
        self.server.model.requests.append(request)
        key = self.headers.get("x-api-key") or self.headers["Authorization"].split()[-1]
        if key != KEY:
            return Refusal(401, "Incorrect API key provided.", "invalid_api_key")
        try:
            return self.server.model.script(request)
        except Exception as error:  # a 400 is not retried, so the test fails at once
            return Refusal(400, f"The script raised {error!r}")

    def _send(self, status, text, headers):
        with contextlib.suppress(ConnectionError):  # tests kill the client
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def _calls(request, reply):
    return [(c.id or f"call_{request.turn}_{n}", c) for n, c in enumerate(reply.calls)]


def _chat(request, reply):
    calls = [
        {
            "id": id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for id, call in _calls(request, reply)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    reason = "tool_calls" if calls else "stop"
    return {
        "id": f"chat_{request.turn}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _response(request, reply):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    said = {"type": "message", "id": f"msg_{request.turn}", "role": "assistant", "content": content}
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{request.turn}_{id}",
            "status": "completed",
            "call_id": id,
            "name": call.name,
            "arguments": json.dumps(call.arguments),
        }
        for id, call in _calls(request, reply)
    ]
    return {
        "id": f"resp_{request.turn}",
        "object": "response",
        "created_at": 1_800_000_000,
        "model": request.body["model"],
        "status": "completed",
        "output": [item for item in reply.thinking if "thinking" not in item["type"]]
        + ([{**said, "status": "completed"}] if reply.text else [])
        + calls,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _message(request, reply):
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    calls = [
        {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}
        for id, call in _calls(request, reply)
    ]
    return {
        "id": f"msg_{request.turn}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": reply.thinking + text + calls,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
    }
