"""A customer-support agent behind its own FastAPI app, with the worker in the same process.

    python examples/gateway.py [PORT]
    curl -N 127.0.0.1:8765/customers/c1/threads/t1 --json '{"id": "m1", "text": "A refund, please"}'
    curl 127.0.0.1:8765/team/questions
    curl 127.0.0.1:8765/team/answers \
        --json '{"run": "c1:t1/refund-m1", "call": "c1", "amount": 20, "by": "night shift"}'
    curl 127.0.0.1:8765/customers/c1/runs

Kill it whenever you like, and start it again. Repeat a request that was cut short: the message is
not taken twice. The message /close ends a thread. Set EMBEDDING_MODEL to recall by meaning.

It has no authentication, so it listens only on this machine.
"""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

import uvicorn
from fastapi import FastAPI, Request
from fastapi import Path as PathPart
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, NonNegativeInt

import outlast

CLOSE = "/close"
REMEMBERED_MESSAGES = 40
URGENT = 10
PLAIN_NAME = r"^[\w-]{1,64}$"

# Stand-ins for the outside world.


async def model(messages: list[str], recalled: list[str]) -> AsyncIterator[str]:
    """STAND-IN for a model. Yield the tokens of your own instead."""
    for word in f"Noted, with {len(recalled)} recalled: {messages[-1]}".split():
        await asyncio.sleep(0.05)
        yield f"{word} "


async def send(text: str, key: str) -> None:
    """STAND-IN for a payment service and the team's chat. Yours too must drop a repeated key."""
    with Path(os.environ.get("OUTBOX", "outbox.txt")).open("a+") as outbox:
        outbox.seek(0)
        if key not in outbox.read():
            outbox.write(f"{key} {json.dumps(text)}\n")


@contextmanager
def world() -> Iterator[Callable[[], list[str]]]:
    """For a drill: gives each trial an outbox of its own, and lists what was sent."""
    with TemporaryDirectory() as directory:
        outbox = Path(directory, "outbox.txt")
        outbox.touch()
        with patch.dict(os.environ, OUTBOX=str(outbox)):
            yield lambda: outbox.read_text().splitlines()


# The agent.

model_api = outlast.Limit("support-model", rate=50, per=60)
one_refund_each = outlast.Limit("support-refunds", concurrency=1, key=("customer",))


class Message(BaseModel):
    id: Annotated[str, Field(pattern=PLAIN_NAME)]
    """The sender's own ID for it, by which a redelivery is known."""
    text: str


@outlast.step(limit=model_api, retry=outlast.Retry(attempts=5), timeout=120)
async def answer(messages: list[str], recalled: list[str]) -> str:
    reply = ""
    async for token in model(messages, recalled):
        outlast.emit("token", token)
        reply += token
    return reply


@outlast.effect(idempotent=True, retry=outlast.Retry(attempts=20), timeout=30)
async def pay(customer: str, amount: int) -> None:
    await send(f"Paid {amount} to {customer}", outlast.idempotency_key())


@outlast.effect(idempotent=True, retry=outlast.Retry(attempts=20), timeout=30)
async def tell_team(text: str) -> None:
    await send(text, outlast.idempotency_key())


@outlast.task(limit=one_refund_each)
async def refund(customer: str, complaint: str) -> int:
    """One at a time for each customer, so that two people never refund the same thing at once."""
    question = f"How much shall we refund {customer}? They wrote: {complaint}"
    if amount := await outlast.ask(question, type=NonNegativeInt, timeout=timedelta(days=3)):
        await pay(customer, amount)
    return amount


@outlast.task
async def thread(customer: str, messages: list[str]) -> None:
    message = await outlast.receive("message", Message)  # An idle thread holds no worker.
    outlast.emit("turn", message.id)
    if message.text == CLOSE:
        return
    notes = outlast.memory(f"customer {customer}", embed=os.environ.get("EMBEDDING_MODEL"))
    recalled = [fact.value for fact in await notes.search(message.text, limit=3)]
    await notes.put(message.id, message.text)
    if "refund" in message.text.lower():  # The chat goes on while a person decides.
        await outlast.spawn(refund(customer, message.text), id=f"refund-{message.id}")
    reply = await answer([*messages, message.text], recalled)
    outlast.emit("reply", reply)
    # Starting afresh keeps replay short. Messages that came meanwhile carry over.
    remembered = [*messages, message.text, reply][-REMEMBERED_MESSAGES:]
    await outlast.continue_with(thread(customer, remembered))


@outlast.on("needs_person", "failed")
async def page(event: outlast.RunEvent) -> None:
    await tell_team(f"{event.run} is {event.status}. {event.question or ''} Next: {event.next}")


@outlast.step
async def count_open_refunds() -> int:
    async with outlast.connect() as client:
        return len(await client.list("waiting", task="refund"))


@outlast.task
async def morning_report() -> None:
    await tell_team(f"Refunds that wait for you: {await count_open_refunds()}")


outlast.schedule(morning_report(), id="support-morning", cron="0 8 * * *", timezone="Europe/Oslo")

# The app.

app = FastAPI()
Name = Annotated[str, PathPart(pattern=PLAIN_NAME)]


class Answer(BaseModel):
    run: str
    call: str
    amount: object
    """Outlast checks it against the question's type."""
    by: str
    comment: str | None = None


@app.exception_handler(outlast.UsageError)
async def refuse(_: Request, error: outlast.UsageError) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 400)


@app.post("/customers/{customer}/threads/{name}")
async def chat(
    customer: Name, name: Name, message: Message, urgent: bool = False
) -> StreamingResponse:
    """Streams the reply as JSON Lines. A `void` line says to drop the tokens so far."""
    run = await app.state.client.start(  # Or finds it, if it exists.
        thread(customer, []),
        id=f"{customer}:{name}",
        labels={"customer": customer},
        priority=URGENT if urgent else 0,
    )
    position = await run.signal("message", message, key=message.id)
    lines = (f"{json.dumps(line)}\n" async for line in reply_to(message, run, position))
    return StreamingResponse(lines, media_type="application/jsonl")


async def reply_to(
    message: Message, run: outlast.Handle[None], position: int
) -> AsyncIterator[dict[str, object]]:
    is_ours = False  # The thread may still be busy with an earlier message.
    async for line in run.log(after=position, follow=True):
        match line.name, line.value:
            case "turn", id:
                is_ours = id == message.id
            case "token", token if is_ours:
                yield {"token": token}
            case "reply", reply if is_ours:
                yield {"reply": reply}
                return
            case _, {"void": [_, *_]} if is_ours:
                yield {"void": True}
    yield {"status": (await run.state()).status}


@app.get("/customers/{customer}/runs")
async def runs_of(customer: Name) -> list[dict[str, str]]:
    runs = await app.state.client.list(labels={"customer": customer})
    return [{"id": run.id, "task": run.task, "status": run.status} for run in runs]


@app.get("/team/questions")
async def questions() -> list[dict[str, str]]:
    client, found = app.state.client, []
    for run in await client.list("waiting", task="refund"):
        for call in (await (await client.get(run.id)).state()).pending:
            if call.question:
                found.append({"run": run.id, "call": call.call, "question": call.question})
    return found


@app.post("/team/answers", status_code=204)
async def decide(answer: Answer) -> None:
    run = await app.state.client.get(answer.run)
    await run.resolve(answer.call, done=answer.amount, by=answer.by, comment=answer.comment)


async def main(port: int = 8765) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    print("Listening on port", listener.getsockname()[1], file=sys.stderr)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    async with outlast.connect() as app.state.client, asyncio.TaskGroup() as group:
        # The worker finds the runs that a restart cut short, and fires the schedule.
        working = group.create_task(app.state.client.work(thread, refund, page, morning_report))
        await server.serve([listener])
        working.cancel()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*map(int, sys.argv[1:])))
