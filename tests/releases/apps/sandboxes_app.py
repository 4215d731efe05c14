"""The same as app.py, for services and images. Add to it, never edit it."""

import shutil

from app import bulk, note

import outlast

SERVER = """
echo up >> starts
while sleep 0.05; do date +%N > tick; done &
exec python3 -m http.server 8000
"""
FETCH = """python3 -c '
from urllib.request import urlopen
print(urlopen("http://localhost:8000/starts").read().count(b"up"), end="")
'"""


@outlast.step(workspace=True)
async def stock() -> None:
    note("stock")
    for name, content in bulk().items():
        (outlast.workspace() / name).write_bytes(content)


@outlast.step(workspace=True)
async def is_stocked() -> bool:
    return all((outlast.workspace() / name).read_bytes() == data for name, data in bulk().items())


@outlast.task
async def host() -> str:
    await stock()
    await outlast.service("web", SERVER, port=8000)
    for _ in range(2):
        await outlast.sleep(0.5)
        await outlast.receive("word")
        starts = await outlast.shell(FETCH)
    return f"{starts.stdout} starts, stocked: {await is_stocked()}"


# A fixture may hold nobody else's programs. So the image's /usr/bin and /lib are links into the
# workspace, and a run has programs there only while it needs them.


@outlast.step(workspace=True)
async def borrow_programs() -> None:
    shutil.copytree("programs", outlast.workspace() / "programs", symlinks=True)


@outlast.step(workspace=True)
async def return_programs() -> None:
    shutil.rmtree(outlast.workspace() / "programs")


async def read_root() -> str:
    await outlast.receive("word")
    await borrow_programs()
    return (await outlast.shell("cat /etc/motd")).stdout


@outlast.task
async def newcomer() -> str:
    return await read_root()


@outlast.task
async def resident() -> str:
    await borrow_programs()
    sleeper = await outlast.service("sleeper", "exec sleep 100000")
    await outlast.receive("word")
    await outlast.shell("echo Changed. >> /etc/motd")
    await sleeper.stop()
    await return_programs()
    return await read_root()
