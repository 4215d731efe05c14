"""A chat gateway with one run a thread, and the worker inside its own asyncio application.

    python examples/gateway.py [PORT]
    nc 127.0.0.1 8765       # in another terminal: type a thread's name, then messages

Kill the gateway while it works, start it again, and open the same thread. The message /close ends
a thread for good.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import outlast

STEPS = 90
CLOSE = "/close"
REMEMBERED_MESSAGES = 40


async def model(messages: list[str]) -> AsyncIterator[str]:
    """STAND-IN for a model. Yield the tokens of your own instead."""
    for word in f"Finished with message {len(messages) // 2 + 1}: {messages[-1]}".split():
        await asyncio.sleep(0.05)
        yield f"{word} "


async def tool(request: str, number: int) -> None:
    """STAND-IN for one slow piece of an agent's work."""
    await asyncio.sleep(0.1)


@outlast.step
async def work_on(request: str, number: int) -> None:
    await tool(request, number)


@outlast.step(retry=outlast.Retry(attempts=5), timeout=120)
async def answer(messages: list[str]) -> str:
    reply = ""
    async for token in model(messages):
        outlast.emit("token", token)
        reply += token
    return reply


@outlast.task
async def thread(messages: list[str], steps: int = STEPS) -> None:
    request = await outlast.receive("message", str)  # An idle thread holds no worker.
    if request == CLOSE:
        return
    for number in range(1, steps + 1):
        outlast.emit("progress", f"step {number} of {steps}")
        await work_on(request, number)
    reply = await answer([*messages, request])
    outlast.emit("reply", reply)
    # Starting afresh keeps replay short. Messages that came meanwhile carry over.
    await outlast.continue_with(thread([*messages, request, reply][-REMEMBERED_MESSAGES:], steps))


async def relay(run: outlast.Handle[None], user: asyncio.StreamWriter) -> None:
    """Sends the thread so far, then follows it. To skip what was seen, pass `after=line.seq`."""
    async for line in run.log(follow=True):
        match line.name, line.value:
            case "token", token:
                user.write(token.encode())
            case "progress", progress:
                user.write(f"[{progress}]\n".encode())
            case "reply", _:
                user.write(b"\n")
            case "resumed", {"cause": cause}:  # With no cause, it has only woken from a wait.
                user.write(f"\n[The work has resumed after a restart ({cause}).]\n".encode())
            case "done", _:
                user.write(b"[The thread is closed.]\n")
                user.close()
                return
        await user.drain()


async def chat(
    client: outlast.Client, typed: asyncio.StreamReader, user: asyncio.StreamWriter
) -> None:
    """STAND-IN for a chat service: lines of text on a socket, with no authentication."""
    user.write(b"Thread: ")
    try:
        name = (await typed.readline()).decode().strip()
        run = await client.start(thread([]), id=f"thread-{name}")  # Or finds it, if it exists.
        async with asyncio.TaskGroup() as group:
            relaying = group.create_task(relay(run, user))
            async for message in typed:
                # Give your service's message ID as `key=`, and a redelivery is dropped.
                await run.signal("message", message.decode().strip())
            relaying.cancel()
    finally:
        user.close()


async def main(port: int = 8765) -> None:
    async with outlast.connect() as client:
        server = await asyncio.start_server(partial(chat, client), "127.0.0.1", port)
        print("Listening on port", server.sockets[0].getsockname()[1], file=sys.stderr)
        try:
            await client.work(thread)  # It finds the threads that a restart cut short.
        finally:
            server.close()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*map(int, sys.argv[1:])))
