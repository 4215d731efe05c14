"""Serves `run_code` from Jupyter kernels. It runs inside a sandbox, on the image's own Python.

Usage: code_server.py PORT. It is written for Python 3.8 and later, as images may have any.
"""

from __future__ import annotations

import json
import os
import queue
import re
import select
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

try:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import start_new_kernel
except ImportError:
    sys.exit("its python3 has no Jupyter kernel. Use an image that has: pip install ipykernel")

POLL_S = 0.2
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
ALIASES = {"js": "javascript", "ts": "typescript"}
SET_VARIABLES = "import os; _outlast = dict(os.environ); os.environ.update({!r})"
UNSET_VARIABLES = "os.environ.clear(); os.environ.update(_outlast); del _outlast"


class Refusal(Exception):
    """Its arguments are a status and a message."""


class Context:
    """A kernel, which runs one piece of code at a time."""

    def __init__(self, language: str | None, cwd: str | None) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), _normal(language), cwd or os.getcwd()
        if not os.path.isdir(self.cwd):
            raise Refusal(400, f"{self.cwd} is not a directory.")
        self._manager, self._client = start_new_kernel(
            kernel_name=_kernel_for(self.language), cwd=self.cwd
        )
        self._lock = threading.Lock()

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def execute(
        self, code: str, env: dict[str, str], is_unwanted: Callable[[], bool]
    ) -> Iterator[dict[str, Any]]:
        with self._lock:
            if env:
                self._client.execute(SET_VARIABLES.format(env), silent=True)
            request = self._client.execute(code, allow_stdin=False, stop_on_error=False)
            if env:
                self._client.execute(UNSET_VARIABLES, silent=True)
            yield from filter(None, map(_output, self._messages(request, is_unwanted)))

    def _messages(self, request: str, is_unwanted: Callable[[], bool]) -> Iterator[dict[str, Any]]:
        was_interrupted = False
        while True:
            if not was_interrupted and is_unwanted():
                was_interrupted = True
                self._manager.interrupt_kernel()
            try:
                message = self._client.get_iopub_msg(timeout=POLL_S)
            except queue.Empty:
                if self._manager.is_alive():
                    continue
                self.restart()
                died = {"ename": "KernelDied", "evalue": "Its variables are lost.", "traceback": []}
                yield {"msg_type": "error", "content": died}
                return
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return
                yield message

    def restart(self) -> None:
        self._manager.restart_kernel(now=True)
        self._client.wait_for_ready()

    def close(self) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


def _normal(language: str | None) -> str:
    name = (language or "python").lower()
    return ALIASES.get(name, name)


def _kernel_for(language: str) -> str:
    kernels = {
        one["spec"]["language"].lower(): name
        for name, one in KernelSpecManager().get_all_specs().items()
    }
    if language not in kernels:
        raise Refusal(
            400, f"The image has no Jupyter kernel for {language}. It has: {', '.join(kernels)}"
        )
    return str(kernels[language])


def _output(message: dict[str, Any]) -> dict[str, Any] | None:
    kind, content = message["msg_type"], message["content"]
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        traceback = COLOURS.sub("", "\n".join(content["traceback"]))
        return {
            "type": "error",
            "name": content["ename"],
            "value": content["evalue"],
            "traceback": traceback,
        }
    if kind in ("execute_result", "display_data"):
        known = {FORMATS[mime]: data for mime, data in content["data"].items() if mime in FORMATS}
        extra = {mime: data for mime, data in content["data"].items() if mime not in FORMATS}
        return {
            "type": "result",
            "is_main_result": kind == "execute_result",
            "extra": extra,
            **known,
        }
    return None


contexts: dict[str, Context] = {}
defaults: dict[str, str] = {}
"""The ID of the context that each language has when a request names none."""
starting = threading.Lock()


def new_context(language: str | None, cwd: str | None = None) -> Context:
    context = Context(language, cwd)
    contexts[context.id] = context
    return context


def find_context(id: str | None, language: str | None = None) -> Context:
    if id is None:
        with starting:
            if defaults.get(_normal(language)) not in contexts:
                defaults[_normal(language)] = new_context(language).id
            id = defaults[_normal(language)]
    if id not in contexts:
        raise Refusal(404, f"There is no context {id}. Contexts are lost with a sandbox's memory.")
    return contexts[id]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            if self.path == "/execute":
                self._execute(body)
            else:
                self._reply(200, json.dumps(self._manage_contexts(body)))
        except Refusal as refusal:
            self._reply(*refusal.args)

    do_GET = do_DELETE = do_POST

    def _manage_contexts(self, body: dict[str, Any]) -> Any:
        top, id, verb, *_ = *self.path.strip("/").split("/"), "", ""
        if top != "contexts":
            raise Refusal(404, "There are /execute and /contexts.")
        if not id and self.command == "GET":
            return [context.describe() for context in [*contexts.values()]]
        if not id:
            return new_context(body.get("language"), body.get("cwd")).describe()
        context = find_context(id)
        if verb == "restart":
            context.restart()
        elif self.command == "DELETE":
            contexts.pop(id).close()
        return context.describe()

    def _execute(self, body: dict[str, Any]) -> None:
        context, env = (
            find_context(body.get("context_id"), body.get("language")),
            body.get("env_vars") or {},
        )
        if env and context.language != "python":
            raise Refusal(400, "Variables for one run of code can be set only in Python.")
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for output in context.execute(body["code"], env, self._has_hung_up):
            self._send_chunk(json.dumps(output).encode() + b"\n")
        self._send_chunk(b"")

    def _has_hung_up(self) -> bool:
        return bool(select.select([self.connection], [], [], 0)[0])

    def _send_chunk(self, data: bytes) -> None:
        if not self._has_hung_up():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _reply(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
