"""What commands, images, saved memory and the allow-list cost, each beside its floor."""

import argparse
import asyncio
import http.server
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import outlast
from benchmarks import baseline
from benchmarks.measure import report, sample
from bootstrap import debian_image
from outlast.sandbox.gvisor import GVisor

ROUNDS = 5
IMAGE = debian_image.REFERENCE
HOLDER = """exec python3 -c '
import os, random, socket
held = {{key: bytearray(os.urandom(100_000)) for key in range({megabytes} * 10)}}
with socket.create_server(("127.0.0.1", 8000)) as server:
    while server.accept():
        for key in random.sample(range(len(held)), 100):
            held[key][0] ^= 1
'"""
DOWNLOAD = 500 << 20

numbers = map(str, itertools.count())


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def commands(top: Path) -> None:
    def median(*flags: str, **env: str) -> float:
        script = Path(__file__).with_name("tasks") / "commands.py"
        argv = [sys.executable, script, top / next(numbers), *flags]
        return float(subprocess.check_output(argv, env=os.environ | env))

    trials = {
        "with a service running": lambda: median("--service"),
        "without one": median,
        f"{baseline.COMMIT}, without one": lambda: median(**baseline.environment()),
        "under gVisor, without one": lambda: median(OUTLAST_SANDBOX="gvisor"),
    }
    report('A shell("true") call', sample(trials, 3))


@outlast.step(workspace=True)
async def edit(turn: int) -> None:
    for name in "abc":
        (outlast.workspace() / name).write_text(str(turn))


@outlast.task
async def edits() -> float:
    seconds = []
    for turn in range(100):
        began = time.perf_counter()
        await edit(turn)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


@outlast.task
async def two_commands() -> None:
    await outlast.shell("true")
    finished.append(time.perf_counter())
    await outlast.shell("true")
    finished.append(time.perf_counter())


finished: list[float] = []


def images(top: Path) -> None:
    with outlast.sync.connect(top / "images") as client:

        def until_a_command_ends(id: str) -> float:
            began = time.perf_counter()
            finished.clear()
            client.run(two_commands(), id, image=IMAGE)
            return finished[1 if id in rewound else 0] - began

        def resume() -> float:
            client.get("first").rewind(1)
            return until_a_command_ends("first")

        def copy() -> float:
            place = top / next(numbers)
            seconds = timed(lambda: subprocess.run(["cp", "-a", debian_image.ROOT, place]))
            shutil.rmtree(place)
            return seconds

        rewound: set[str] = set()
        print(f"Unpacking and storing the image took {until_a_command_ends('first'):.1f} s\n")
        rewound.add("first")
        trials = {
            "a new run's first command": lambda: until_a_command_ends(next(numbers)),
            "a resume with no working copy": resume,
            "cp -a": copy,
        }
        report("A stored Debian root", sample(trials, ROUNDS))
        trials = {
            "with an image": lambda: client.run(edits(), image=IMAGE),
            "without": lambda: client.run(edits()),
        }
        report("A call that edits three files", sample(trials, 3))


@outlast.task
async def holds(megabytes: int, calls: int) -> None:
    await outlast.service("holder", HOLDER.format(megabytes=megabytes), 8000, ready_timeout=300)
    for _ in range(calls):
        outlast.emit("ready", time.perf_counter())
        await outlast.shell(": >/dev/tcp/127.0.0.1/8000")
    outlast.emit("ready", time.perf_counter())
    while calls == 0:
        await asyncio.sleep(0.01)


def memory(top: Path) -> None:
    save, saves = GVisor.save_memory, []

    def timed_save(backend: GVisor, directory: Path) -> None:
        saves.append(timed(lambda: save(backend, directory)))

    GVisor.save_memory = timed_save

    async def pause() -> float:
        async with outlast.connect(store := top / next(numbers), sandbox="gvisor") as client:
            run = await client.start(job := holds(1000, 0), image=IMAGE, ram="pause")
            running = asyncio.create_task(client.run(job, run.id))
            while "ready" not in (await run.state()).values:
                await asyncio.sleep(0.2)
            began = time.perf_counter()
            await run.pause()
            await asyncio.gather(running, return_exceptions=True)
            seconds = time.perf_counter() - began
        shutil.rmtree(store)
        return seconds

    pauses = [asyncio.run(pause()) for _ in range(3)]
    report("A pause with 1 GB of random bytes in memory", {"pause": pauses, "runsc's part": saves})

    sizes = []
    for calls in 1, 11:
        with outlast.sync.connect(top / next(numbers), sandbox="gvisor") as client:
            seconds = timed(
                lambda calls=calls: client.run(holds(200, calls), image=IMAGE, ram="call")
            )
            sizes.append((client.gc().bytes_before, seconds))
    stored, seconds = ((many - one) / 10 for one, many in zip(*sizes, strict=True))
    print(f"ram='call', 200 MB held: {stored / 1e6:.1f} MB stored and {seconds:.1f} s a call\n")


class Zeros(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for _ in range(DOWNLOAD >> 20):
            self.wfile.write(bytes(1 << 20))


@outlast.task
async def download(host: str) -> float:
    ask = r"exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; "
    ask += rf"printf 'GET http://{host}/ HTTP/1.0\n\n' >&3"
    await outlast.shell("true")
    began = time.perf_counter()
    result = await outlast.shell(f"{ask}; wc -c <&3", network=[host])
    return int(result.stdout) / 1e6 / (time.perf_counter() - began)


def network(top: Path) -> None:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Zeros) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for sandbox in "bubblewrap", "gvisor":
            with outlast.sync.connect(top / "network", sandbox=sandbox) as client:
                rates = [client.run(download(f"127.0.0.1:{server.server_port}")) for _ in range(3)]
            print(
                f"A download through the allow-list, {sandbox}: {statistics.median(rates):.0f} MB/s"
            )
        server.shutdown()


def main() -> None:
    groups = {group.__name__: group for group in (commands, images, memory, network)}
    parser = argparse.ArgumentParser("python -m benchmarks.sandbox", description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(groups), choices=groups)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as directory:
            groups[name](Path(directory))


if __name__ == "__main__":
    main()
