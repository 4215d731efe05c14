"""The requests and responses that an HTTP client's exceptions hold, as plain data.

These clients are never imported here. A program that handles their errors has loaded them.
"""

import re
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

from outlast.state.credentials import (
    REDACTED,
    Redactions,
    is_credential,
    redactions_in_headers,
    redactions_in_urls,
)

MAX_BODY_BYTES = 1024 * 1024

_CLIENTS = ("httpx", "httpx2", "requests")
"""The Anthropic and OpenAI SDKs use one of the first two, which have the same interface."""
_CLASSES = ("Response", "Request", "PreparedRequest")
_HARMLESS_HEADER = re.compile(
    "accept(-encoding|-language)?|connection|content-(length|type)|host|idempotency-key|"
    "user-agent|x-request-id",
    re.IGNORECASE,
)
"""Any other header of a request may hold a credential, by a name that only its server knows."""

Message = dict[str, Any]


def describe(value: Any) -> Message | None:
    """The value as plain data, if it is a request or a response. It has yet to be redacted."""
    match _kind(value):
        case client, "Response":
            return {"client": client, "response": _describe_response(client, value)}
        case client, _:
            return {"client": client, "request": _describe_request(value)}
    return None


def redactions_for(value: Any) -> Redactions:
    """The credentials in a request, in a response and its request, or in a client's own error."""
    found: Redactions = {}
    if isinstance(value, Exception) and type(value).__module__.partition(".")[0] in _CLIENTS:
        found |= redactions_in_urls(str(value))  # A bad URL is refused before there is a request.
    elif _kind(value):
        found |= redactions_in_headers(_headers(value))
        with suppress(RuntimeError):  # httpx raises that for a response with no request.
            found |= redactions_in_urls(str(value.url))
            found |= redactions_for(getattr(value, "request", None))
    return found


def rebuild(message: Message) -> Any:
    """The request or response that `describe` was given. Raises if its client is not loaded."""
    name = message["client"]
    client = {each: sys.modules.get(each) for each in _CLIENTS}[name]
    if client is None:
        raise LookupError(f"{name} is not loaded")
    if "request" in message:
        return _request(client, message["request"])
    data = message["response"]
    response = (_requests_response if name == "requests" else _httpx_response)(client, data)
    if data["request"]:
        response.request = _request(client, data["request"])
    if data["encoding"] and data["encoding"] != response.encoding:
        response.encoding = data["encoding"]
    if data["elapsed"] is not None:
        response.elapsed = timedelta(seconds=data["elapsed"])
    return response


def _kind(value: Any) -> tuple[str, str] | None:
    for client in _CLIENTS:
        for name in _CLASSES:
            if isinstance(value, getattr(sys.modules.get(client), name, ())):
                return client, name
    return None


def _headers(message: Any) -> dict[str, str]:
    return {_text(name): _text(value) for name, value in (message.headers or {}).items()}


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _describe_request(request: Any) -> Message:
    """The body is left out, since a login or a form has its password there."""
    headers = {
        name: value if _HARMLESS_HEADER.fullmatch(name) else REDACTED
        for name, value in _headers(request).items()
        if not is_credential(name)
    }
    return {"method": request.method, "url": str(request.url), "headers": headers}


def _describe_response(client: str, response: Any) -> Message:
    # The public ways to get the body would read it from the network, if nobody has yet.
    body = getattr(response, "_content", None)
    data = {
        "status": response.status_code,
        "reason": _text(
            (response.reason if client == "requests" else response.reason_phrase) or ""
        ),
        "headers": {k: v for k, v in _headers(response).items() if not is_credential(k)},
        "body": body if isinstance(body, bytes) and len(body) <= MAX_BODY_BYTES else None,
        "encoding": response.encoding,
        "request": None,
        "url": None,
        "elapsed": None,
    }
    with suppress(RuntimeError):  # httpx raises that for what a response does not have.
        data["request"] = response.request and _describe_request(response.request)
        data["url"] = response.url and str(response.url)
        data["elapsed"] = response.elapsed.total_seconds()
    return data


def _request(client: Any, data: Message) -> Any:
    if client.__name__ != "requests":
        headers, body = _httpx_headers(client, data), _missing_stream(client)
        return client.Request(data["method"], data["url"], headers=headers, stream=body)
    request = client.PreparedRequest()
    request.method, request.url = data["method"], data["url"]
    request.headers = client.structures.CaseInsensitiveDict(data["headers"])
    if request.headers.get("content-length", "0") != "0":
        request.body = _MissingBody()
    return request


def _httpx_response(client: Any, data: Message) -> Any:
    body = (
        {"stream": _missing_stream(client)} if data["body"] is None else {"content": data["body"]}
    )
    extensions = {"reason_phrase": data["reason"].encode("ascii", "ignore")}
    response = client.Response(data["status"], extensions=extensions, **body)
    # Set only now, or httpx would decompress a body that has been decompressed already.
    response.headers = _httpx_headers(client, data)
    return response


def _httpx_headers(client: Any, data: Message) -> Any:
    return client.Headers(data["headers"], encoding="utf-8")


def _requests_response(client: Any, data: Message) -> Any:
    response = client.Response()
    response.status_code, response.reason = data["status"], data["reason"]
    response.url, response.raw = data["url"], _MissingBody()
    response.headers.update(data["headers"])
    if data["body"] is not None:
        response._content, response._content_consumed = data["body"], True
    return response


class _MissingBody:
    """Stands where a body was, so that no handler takes it for an empty one."""

    def read(self, *_: Any) -> NoReturn:
        raise RuntimeError(
            "This body was not kept when outlast recorded the failure. A request's never is, nor a "
            "response's that was unread or over 1 MiB. Read it inside the step or effect."
        )

    __iter__ = __aiter__ = decode = read

    def __repr__(self) -> str:
        return "<a body that outlast did not keep>"

    def close(self) -> None:
        pass


def _missing_stream(client: Any) -> Any:
    return type("Stream", (_MissingBody, client.SyncByteStream, client.AsyncByteStream), {})()
