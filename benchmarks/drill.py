"""How long a task of 20 instant calls takes to go through every boundary of a default drill."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import report

APP = Path(__file__).with_name("tasks") / "twenty_calls.py"


def main() -> None:
    command = ["outlast", "drill", f"{APP}:work", "--world", f"{APP}:world", "--strict", "--json"]
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, check=True)
    took = time.perf_counter() - began
    trials = json.loads(done.stdout)["trials"]
    boundaries = {trial["boundary"] for trial in trials}
    title = "A drill of 20 instant calls, from start to exit. Target: under 60 s on two cores."
    report(title, {f"{len(trials)} trials at {len(boundaries)} boundaries": [took]})


if __name__ == "__main__":
    main()
