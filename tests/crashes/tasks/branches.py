"""Tasks whose branches make equal calls, and tasks that crowd or stay on their worker."""

import asyncio
import os

import outlast
from tests.support.outside import here, reach, reach_async

USERS = "abcdefgh"
HISTORY = 100


@outlast.effect
async def open_account():
    number = os.urandom(8).hex()
    here.bank.pay(number)
    return number


@outlast.step
async def verify(user):
    while user == "a" and not here.bank.requests:
        await asyncio.sleep(0.005)


async def sign_up(user):
    await verify(user)
    return user, await open_account()


async def open_for(user):
    return user, await open_account()


@outlast.task
async def as_they_complete(module):
    as_completed = (outlast if module == "outlast" else asyncio).as_completed
    accounts = dict([await branch for branch in as_completed([*map(open_for, USERS)])])
    reach("opened", accounts)


@outlast.step
async def sign_up_all():
    reach("opened", dict(await asyncio.gather(*map(sign_up, USERS))))


@outlast.task
async def inside_a_step():
    await sign_up_all()


@outlast.step
async def download(number):
    await asyncio.to_thread(reach, "downloading", number)


@outlast.task
async def fill_the_default_executor():
    await asyncio.gather(*map(download, range(40)))  # It has 32 threads at most.


@outlast.task
async def quick():
    return "done"


@outlast.step
async def note(what):
    await reach_async("noted", what)
    return what


@outlast.task
async def chat():
    reach("entered")
    await asyncio.gather(*map(note, range(HISTORY)))
    return [await note(await outlast.receive("message")) for _ in range(2)]
