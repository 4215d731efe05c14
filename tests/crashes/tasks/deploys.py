"""Three releases of one conversation."""

import outlast
from tests.support.outside import here, reach_async


@outlast.step
async def answer(text: str) -> str:
    await reach_async("answered", text)
    return text.upper()


@outlast.effect(idempotent=True)
async def send_sms(text: str) -> None:
    here.bank.pay(text, key=outlast.idempotency_key())
    await reach_async("sent")


@outlast.task(name="chat")
async def chat() -> None:
    while (text := await outlast.receive("message", str)) != "bye":
        await answer(text)


@outlast.task(name="chat")
async def chat_with_sms() -> None:
    while (text := await outlast.receive("message", str)) != "bye":
        await send_sms(await answer(text))


@outlast.task(name="chat")
async def chat_with_patched_sms() -> None:
    while (text := await outlast.receive("message", str)) != "bye":
        reply = await answer(text)
        if outlast.patched("sms"):
            await send_sms(reply)
