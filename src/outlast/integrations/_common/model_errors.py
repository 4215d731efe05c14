"""What a model's error means, whichever client or framework raised it.

The frameworks wrap the providers' errors in their own, and some keep only the text. So this reads
what they all leave: the HTTP status, the names of the error's classes, and the provider's words.
None of them need be installed.
"""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class Fault(StrEnum):
    """Why a request failed. The values are stored with a recorded error."""

    TRANSIENT = "transient"
    """The same request may well succeed later."""
    TOO_LONG = "too_long"
    """The request is larger than the model, or the account, ever takes."""
    REJECTED = "rejected"
    """A bad request, for no reason that is known here. It may be too long."""
    OUT_OF_CREDIT = "out_of_credit"
    PERMANENT = "permanent"
    """Anything else, such as a wrong key or a refusal."""


MAYBE_TOO_LONG = Fault.TOO_LONG, Fault.REJECTED
"""Faults worth a compaction, if the model took the conversation when it was shorter.

Every server has its own words for "too long", so any unexplained rejection may mean that.
"""

_MARK = "outlast_fault"

_NO_CREDIT_WORDS = re.compile(
    "insufficient_quota|credit_balance_exhausted|credit balance is too low|billing_error"
    "|billing_hard_limit|billing_not_active|(spend|usage)_limit_(exceeded|reached)"
    "|reached your specified .*usage limits"
)
_TOO_LONG_WORDS = re.compile(
    "context_length_exceeded|maximum context length|exceeds the context window|context size"
    "|prompt is too long|request[ _]too[ _]large"
)
_POLICY_WORDS = re.compile("content_filter|content_policy|invalid_prompt")
_TRANSIENT_WORDS = re.compile(
    "server_error|overloaded|rate_limit|service_unavailable"
    "|no generations found in stream|stream finished without producing"  # LangChain's, if empty
)
_FAILED_STREAM_WORDS = re.compile(r"`(response\.failed|error)`|^responseerror\(|^response \S+ fail")
_BAD_REQUEST_WORDS = re.compile("invalid_|authentication_error|permission_error|not_found")

_NO_CREDIT_CLASSES = {"ModelQuotaExceededError"}
_TOO_LONG_CLASSES = {"ModelContextWindowExceededError", "ContextOverflowError"}
_PERMANENT_CLASSES = {
    *("ModelAuthenticationError", "ModelNotFoundError", "ModelSchemaTooComplexError"),
    *("ContentFilterError", "ModelRefusalError", "UserError"),
    # These quote the model, whose words say nothing about the provider.
    *("StructuredOutputError", "OutputParserException", "ValidationError"),
}
_TRANSIENT_CLASSES = {
    *("APIConnectionError", "TransportError", "StreamChunkTimeoutError"),
    *("ModelConnectionError", "ModelRequestTimeout", "ModelRateLimitError", "ModelServerError"),
    *("ModelUnavailableError", "ModelEmptyResponseError", "ModelInvalidResponseError"),
}


def classify(error: BaseException) -> Fault:
    """Says why a request to a model failed. The error may be a recorded one."""
    if fault := marked_fault(error):
        return fault
    if isinstance(error, BaseExceptionGroup):  # Each of several models failed.
        faults = {classify(member) for member in error.exceptions}
        return next(fault for fault in Fault if fault in faults)
    classes = {cls.__name__ for cls in type(error).__mro__}
    words = _words(error)
    status = _error_status(error)
    if classes & _PERMANENT_CLASSES:
        return Fault.PERMANENT
    # These two come first, since they often have a rate limit's status.
    if status == 402 or classes & _NO_CREDIT_CLASSES or _NO_CREDIT_WORDS.search(words):
        return Fault.OUT_OF_CREDIT
    if status == 413 or classes & _TOO_LONG_CLASSES or _TOO_LONG_WORDS.search(words):
        return Fault.TOO_LONG
    if classes & _TRANSIENT_CLASSES or getattr(error, "is_retryable", False) is True:
        return Fault.TRANSIENT
    if isinstance(error.__cause__ or error, json.JSONDecodeError):  # The body broke off.
        return Fault.TRANSIENT
    if status and (status in (408, 409, 429) or status >= 500):
        return Fault.TRANSIENT
    if _POLICY_WORDS.search(words):
        return Fault.PERMANENT
    if status:
        return Fault.REJECTED if status in (400, 422) else Fault.PERMANENT
    # The provider had accepted the request, so it is at fault unless it says otherwise.
    if _came_in_a_stream(error, classes, words) and not _BAD_REQUEST_WORDS.search(words):
        return Fault.TRANSIENT
    return Fault.TRANSIENT if _TRANSIENT_WORDS.search(words) else Fault.PERMANENT


def _words(error: BaseException) -> str:
    return f"{error} {getattr(error, 'body', None) or ''}".lower()


def _error_status(error: BaseException) -> int | None:
    """The HTTP status, unless it is the 200 of a stream that went wrong later."""
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) and status >= 400 else None


def _came_in_a_stream(error: BaseException, classes: set[str], words: str) -> bool:
    from_a_client = "APIError" in classes and bool(classes & {"OpenAIError", "AnthropicError"})
    flagged = getattr(error, "in_stream", False) is True
    return from_a_client or flagged or _FAILED_STREAM_WORDS.search(words) is not None


def objects_to_streaming(error: BaseException) -> bool:
    """Whether a server rejected a request for `stream` or `stream_options`, which outlast may add.

    OpenAI streams some models only to organisations that it has verified, and some servers that
    imitate its API reject any option that they do not know.
    """
    return _error_status(error) in (400, 422) and re.search(r"\bstream", _words(error)) is not None


def mark(error: E, fault: Fault) -> E:
    """Settles what `classify` says of an error. The mark is recorded with it."""
    vars(error)[_MARK] = fault.value
    return error


def marked_fault(error: BaseException) -> Fault | None:
    value = vars(error).get(_MARK)
    return Fault(value) if value else None


def retry_after(error: BaseException) -> float:
    """The seconds that the provider asked for before another request, or else 0."""
    if isinstance(error, BaseExceptionGroup):  # The first model to be back will do.
        waits = (retry_after(e) for e in error.exceptions if classify(e) is Fault.TRANSIENT)
        return min(waits, default=0.0)
    if isinstance(seconds := getattr(error, "retry_after", None), int | float):
        return seconds
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0
