"""Posts a signed webhook whenever a run needs a person, or fails.

    export WEBHOOK_URL=https://example.com/hooks/outlast WEBHOOK_SECRET=a-long-random-text
    outlast worker examples/webhook.py
    outlast run examples/webhook.py:refund --id A17 --input '{"order": "A17"}' --detach

The headers are those of Standard Webhooks. The receiver checks `webhook-signature`, and drops a
`webhook-id` that it has seen: a post whose reply was lost is sent again.
"""

import base64
import hmac
import os
import time
from urllib.request import Request, urlopen

import outlast


def signature(id: str, timestamp: str, body: str) -> str:
    secret = os.environ["WEBHOOK_SECRET"].encode()
    digest = hmac.digest(secret, f"{id}.{timestamp}.{body}".encode(), "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


@outlast.effect(idempotent=True, retry=outlast.Retry(attempts=10))
def post(body: str) -> None:
    """The secret is read here, and is no argument, so that the store never holds it."""
    id, timestamp = outlast.idempotency_key(), str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signature(id, timestamp, body),
    }
    urlopen(Request(os.environ["WEBHOOK_URL"], body.encode(), headers), timeout=10).close()


@outlast.on("needs_person", "failed")
def notify(event: outlast.RunEvent) -> None:
    post(event.model_dump_json())


@outlast.task
async def refund(order: str) -> str:
    """Something to be told about."""
    return "refunded" if await outlast.approval(f"Refund {order}?") else "refused"
