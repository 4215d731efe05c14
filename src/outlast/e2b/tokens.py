"""The key, each sandbox's own token, and the signatures of URLs."""

import base64
import hashlib
import hmac
import time
from collections.abc import Iterable

from starlette.requests import Request

from outlast.e2b.errors import Refusal

TOKEN_HEADERS = "x-access-token", "e2b-traffic-access-token"


class Tokens:
    """A sandbox's token comes from the key, so every server knows it and none stores it."""

    def __init__(self, key: str) -> None:
        self._key = key

    def of(self, id: str) -> str:
        return hmac.new(self._key.encode(), f"sandbox {id}".encode(), "sha256").hexdigest()

    def require_key(self, request: Request) -> None:
        if not _same(request.headers.get("x-api-key", ""), self._key):
            raise Refusal(401, "Set E2B_API_KEY to the server's OUTLAST_TOKEN.")

    def require_token(self, request: Request, id: str) -> None:
        if not any(_same(request.headers.get(name, ""), self.of(id)) for name in TOKEN_HEADERS):
            raise Refusal(401, "Send this sandbox's own token, as the header X-Access-Token.")

    def signer(self, request: Request, ids: Iterable[str]) -> str:
        """Finds which of these sandboxes' tokens signed the URL, since the URL does not say."""
        query, operation = request.query_params, "read" if request.method == "GET" else "write"
        start = f"{query.get('path', '')}:{operation}:{query.get('username', '')}"
        expiry = query.get("signature_expiration")
        for id in ids:
            text = f"{start}:{self.of(id)}" + ("" if expiry is None else f":{expiry}")
            digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
            if _same(query.get("signature", ""), f"v1_{digest.rstrip('=')}"):
                if expiry is not None and not (expiry.isdecimal() and int(expiry) >= time.time()):
                    raise Refusal(401, "signature is already expired")
                return id
        raise Refusal(401, "The URL has no valid signature of a sandbox that still exists.")


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(), known.encode())
