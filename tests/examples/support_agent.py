"""examples/gateway.py, imported so that its schedule and handler reach no other test's worker."""

import asyncio
from unittest.mock import patch

from outlast.runtime.triggers import declared
from tests.support.outside import reach_async

with patch.object(declared, "_declared", {}) as DECLARATIONS:
    from examples import gateway


def declare():
    declared._declared = dict(DECLARATIONS)


def serve():
    model, send = gateway.model, gateway.send

    async def watched_model(messages, recalled):
        async for token in model(messages, recalled):
            await reach_async(f"token {token.strip()}")
            yield token

    async def watched_send(text, key):
        await send(text, key)
        await reach_async(text.split()[0])

    declare()
    gateway.model, gateway.send = watched_model, watched_send
    asyncio.run(gateway.main(port=0))
