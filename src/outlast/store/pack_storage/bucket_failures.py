"""Tells a bucket's outages from its lasting errors.

The client gives an error's details only as text. S3's own words can repeat a key or a session
token, so only its code, its status and the region that it names are passed on.
"""

import re
from typing import Literal

from obstore.exceptions import UnauthenticatedError

from outlast.state.errors import StoreAway, StoreError, StoreFull, StoreMaybeAway

Action = Literal["use", "read", "write", "list", "delete"]

_IAM_ACTIONS = {
    "read": "s3:GetObject and s3:ListBucket",
    "write": "s3:PutObject",
    "list": "s3:ListBucket",
    "delete": "s3:DeleteObject",
}
_CHECK_ALL = (
    "Check that the bucket exists and is up, and the variables AWS_ACCESS_KEY_ID, "
    "AWS_SECRET_ACCESS_KEY, AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
)
_WRONG_REGION = {"PermanentRedirect", "IllegalLocationConstraintException", "InvalidRegion"}
_BUSY = {"SlowDown", "InternalError", "ServiceUnavailable", "RequestTimeout"}
_MAY_PASS = {"ExpiredToken", "RequestTimeTooSkewed", "OperationAborted"}
_FULL = {"QuotaExceeded", "XMinioAdminBucketQuotaExceeded"}


def is_timeout(error: Exception) -> bool:
    return "TimedOut" in str(error)


def explained(url: str, action: Action, error: Exception) -> StoreError:
    kind, why, advice = _diagnose(action, error)
    return kind(f"Cannot {action} the blobs at {url}: {why}. {advice}")


def _diagnose(action: Action, error: Exception) -> tuple[type[StoreError], str, str]:
    """Gives the error's class, its cause and what to do."""
    text = str(error)
    code = _find(r"(?:<Code>|\(code: )(\w+)", text)
    status = int(_find(r"status code: (\d{3})", text) or 0)
    region = _find(r"<Region>([\w-]+)</Region>", text)
    if (
        "BareRedirect" in text
        or code in _WRONG_REGION
        or (code == "AuthorizationHeaderMalformed" and "region" in text.lower())
    ):
        advice = f"Set AWS_REGION={region}." if region else "Set AWS_REGION to the bucket's."
        return StoreError, "the bucket is in another region", advice
    if code == "AccessDenied" and action in _IAM_ACTIONS:
        return StoreError, code, f"Allow {_IAM_ACTIONS[action]} to these credentials."
    if status == 507 or code in _FULL:
        return StoreFull, "the bucket is full", "Free some space there."
    if code or status:
        return _kind_of_answer(code, status), code or f"status {status}", _CHECK_ALL
    if "BadScheme" in text:
        return StoreError, "its endpoint has no TLS", "To allow that, set AWS_ALLOW_HTTP=true."
    if re.search("InvalidCertificate|InvalidMessage", text):
        return StoreError, "TLS failed", "Check AWS_ENDPOINT_URL, and the server's certificate."
    if isinstance(error, UnauthenticatedError) or "/latest/api/token" in text:
        return StoreMaybeAway, "no credentials could be had", _CHECK_ALL
    if re.search(r"kind: (Connect|Request|Timeout|Interrupted|Decode|Body)\b", text):
        return StoreAway, "no answer", _CHECK_ALL
    if isinstance(error, ValueError) or "kind: Builder" in text:
        return StoreError, "a setting is malformed", _CHECK_ALL
    return StoreMaybeAway, f"an unknown {type(error).__name__}", _CHECK_ALL


def _kind_of_answer(code: str, status: int) -> type[StoreError]:
    if code in _BUSY or status in (408, 429, 500, 502, 503, 504):
        return StoreAway
    return StoreError if 300 <= status < 500 and code not in _MAY_PASS else StoreMaybeAway


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""
