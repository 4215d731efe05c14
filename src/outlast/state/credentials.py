"""Recognises the credentials in a failed request, so that they are never stored."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

REDACTED = "REDACTED"

Redactions = dict[str, str]
"""Each text that must not be stored, with what takes its place."""

_SHORTEST_SECRET = 8
"""Shorter text may turn up by chance, so it is replaced only as part of its URL."""

_NAME = r"authorization|cookie|key|secret|passw|pwd|token(?!s)|credential|signature|session|jwt"
_HEADER = re.compile(rf"{_NAME}|auth(?!enticate)", re.IGNORECASE)
_PARAMETER = rf"[\w.%-]{{0,60}}(?:{_NAME}|auth(?!or))[\w.%-]{{0,60}}|sig|code|appid"
_IN_URLS = (
    re.compile(r"(://[^\s/?#:@]{0,256}:)([^\s/?#]{1,2048})(@)"),
    re.compile(r"(://)([^\s/?#:@]{1,2048})(:?@)"),  # A user with no password is a token.
    re.compile(rf"([?&](?:{_PARAMETER})=)([^\s&#'\"\\>]+)()", re.IGNORECASE),
)
"""The groups are what comes before a secret, the secret, and what comes after."""


def is_credential(header: str) -> bool:
    return bool(_HEADER.search(header)) and "idempotency" not in header.lower()


def redactions_in_urls(text: str) -> Redactions:
    found: Redactions = {}
    for match in (match for pattern in _IN_URLS for match in pattern.finditer(text)):
        found |= {match[0]: f"{match[1]}{REDACTED}{match[3]}", **_wherever_found(match[2])}
    return found


def redactions_in_headers(headers: Mapping[str, str]) -> Redactions:
    """These headers are not stored, but an error's message or a server's reply may repeat them."""
    found: Redactions = {}
    for name, value in headers.items():
        found |= redactions_in_urls(value)
        if "cookie" in name.lower():
            # After its first part, Set-Cookie has only attributes, such as the domain.
            cookies = value.split(";")[: 1 if name.lower() == "set-cookie" else None]
            found |= _wherever_found(*(cookie.partition("=")[2].strip() for cookie in cookies))
        elif is_credential(name):
            found |= _wherever_found(value.rpartition(" ")[2])  # as in "Bearer TOKEN"
            if not value.isprintable():  # A client refuses such a header, and quotes all of it.
                found |= _wherever_found(value)
    return found


def redactions_of_secrets(secrets: Iterable[bytes]) -> Redactions:
    """For values that were given as secrets, such as those in a command's environment."""
    return _wherever_found(*(secret.decode(errors="ignore") for secret in secrets))


def _wherever_found(*secrets: str) -> Redactions:
    escaped = (repr(secret)[1:-1] for secret in secrets)
    spellings = [*secrets, *map(unquote, secrets), *escaped]
    return {text: REDACTED for text in spellings if len(text) >= _SHORTEST_SECRET}


def redacted(data: Any, redactions: Redactions) -> Any:
    """Plain data with these redactions made in all of its text and bytes."""
    if not redactions:
        return data
    if isinstance(data, dict):
        return {key: redacted(item, redactions) for key, item in data.items()}
    if isinstance(data, list):
        return [redacted(item, redactions) for item in data]
    if isinstance(data, bytes):
        text = redacted(data.decode(errors="surrogateescape"), redactions)
        return text.encode(errors="surrogateescape")
    if isinstance(data, str):
        for secret in sorted(redactions, key=len, reverse=True):
            data = data.replace(secret, redactions[secret])
    return data
