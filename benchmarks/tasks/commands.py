"""Prints the median seconds of a `shell("true")` call. It runs on the first release too."""

import statistics
import sys
import time

import outlast


@outlast.task
async def commands(with_service: bool) -> float:
    if with_service:
        await outlast.service("idle", "sleep 600")
    seconds = []
    for _ in range(200):
        began = time.perf_counter()
        await outlast.shell("true")
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


if __name__ == "__main__":
    print(outlast.run(commands("--service" in sys.argv), store=sys.argv[1]))
