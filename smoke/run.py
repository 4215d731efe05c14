"""Runs `outlast agent` on a real model, kills it once, resumes it, and checks the records.

Usage: run.py SERVER MODEL FOLDER. The model is too small to solve anything, and need not.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from server import Relay, serve

OUTLAST = Path(sys.executable).with_name("outlast")
AGENT = ["agent", "Read calc.py and correct its add function.", "--id", "smoke"]
AGENT += ["--model", "openai-chat:smollm2", "--source", "project", "--budget", "tokens=4000"]
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\nassert add(2, 3) == 5\n",
}
REQUIRED = {
    "shell": {"command"},
    "read_file": {"path"},
    "write_file": {"path", "content"},
    "edit_file": {"path", "old", "new"},
}
PATIENCE = 300  # seconds, for each process


class Trial:
    """One run, with its project, store and logs in a new folder."""

    def __init__(self, folder: Path, relay: Relay) -> None:
        self.folder, self.relay = folder, relay
        self.log = folder / "outlast.log"
        # None of the user's keys, proxies or stores.
        self.env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        self.env |= {"OPENAI_BASE_URL": relay.url, "OPENAI_API_KEY": "dummy"}
        self.env["OUTLAST_WORKDIR"] = str(folder.resolve() / "work")
        project = folder / "project"
        subprocess.run(["git", "init", "--quiet", project], env=self.env, check=True)
        for name, text in PROJECT.items():
            (project / name).write_text(text)

    def agent(self, kill_at_request: int | None = None) -> int:
        print(f"$ outlast {shlex.join(AGENT)}", flush=True)
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [OUTLAST, *AGENT], cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        deadline = time.monotonic() + PATIENCE
        try:
            while process.poll() is None and len(self.relay.requests) != kill_at_request:
                if time.monotonic() > deadline:
                    sys.exit(f"The agent did not end in {PATIENCE} s. See {self.log}")
                time.sleep(0.02)
        finally:
            process.kill()
        return process.wait()

    def outlast(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [OUTLAST, *words], cwd=self.folder, env=self.env, stdout=subprocess.PIPE
        )

    def state(self) -> dict:
        return json.loads(self.outlast("show", "smoke", "--json").stdout)


def turns(state: dict) -> list[dict]:
    return [output["result"] for output in state["outputs"] if output["name"] == "agent.model"]


def well_formed(call: dict) -> bool:
    try:
        return REQUIRED[call["name"]] <= json.loads(call["arguments"]).keys()
    except (KeyError, ValueError, AttributeError):
        return False


def report(state: dict, requests: int) -> None:
    calls = [call for turn in turns(state) for call in turn["reply"]["tool_calls"]]
    print()
    for call in calls:
        print(f"  {call['name']} {call['arguments']}")
    print(f"\nmodel turns  {len(turns(state))} recorded, of {requests} requests")
    print(f"tool calls   {sum(map(well_formed, calls))} well formed, of {len(calls)}")
    budget = state["budget"]
    print(f"tokens       {budget['spent'].get('tokens', 0)}, budget {budget['limit']['tokens']}")
    for recovery in state["recoveries"]:
        print(
            "recovery     {cause} at checkpoint {checkpoint}, back in {restart_delay_s:.1f} s, "
            "first action {first_action}".format(**recovery)
        )
    why = f" ({state['reason']})" if state["reason"] else ""
    print(f"status       {state['status']}{why} at checkpoint {state['checkpoint']}\n")


def checks(trial: Trial, before: dict, after: dict, exit_code: int) -> dict[str, bool]:
    requests, answered = trial.relay.requests, trial.relay.answered
    replies = [turn["native"] for turn in turns(after)]
    asked = [answered[reply["provider_response_id"]] for reply in replies]
    kept = len(turns(before))
    recoveries = [(each["cause"], each["checkpoint"]) for each in after["recoveries"]]
    tokens = sum(
        reply["usage"][f"{way}_tokens"] for reply in replies for way in ("input", "output")
    )
    return {
        "the kill came after a recorded reply": kept > 0,
        "it resumed from the last checkpoint": recoveries == [("crash", before["checkpoint"])],
        "it kept every record": after["outputs"][: len(before["outputs"])] == before["outputs"],
        "it asked for no recorded reply again": all(requests.count(r) == 1 for r in asked[:kept]),
        "it sent the cut-off request again, unchanged": asked[kept : kept + 1] == [requests[kept]],
        "it charged each recorded reply once": after["budget"]["spent"].get("tokens") == tokens,
        "it ended done or at its budget": (exit_code, after["status"], after["reason"])
        in [(0, "done", None), (3, "parked", "budget")],
        "it printed no traceback": "Traceback" not in trial.log.read_text(),
        "the store passes `outlast check`": trial.outlast("check").returncode == 0,
    }


def main(server: Path, model: Path, folder: Path) -> None:
    folder.mkdir()
    with serve(server, model, folder / "server.log") as relay:
        trial = Trial(folder, relay)
        # The second request follows a recorded reply and its tool's result.
        if trial.agent(kill_at_request=2) != -signal.SIGKILL:
            sys.exit(f"The agent ended before it could be killed:\n{trial.log.read_text()}")
        before = trial.state()
        print(f"SIGKILL after checkpoint {before['checkpoint']}, while it waited for the model.")
        exit_code = trial.agent()
    after = trial.state()
    report(after, len(relay.requests))
    results = checks(trial, before, after, exit_code)
    for claim, holds in results.items():
        print(f"{'ok' if holds else 'FAILED':8}{claim}")
    if not all(results.values()):
        sys.exit(f"The store and the logs are in {folder}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped
    main(*map(Path, sys.argv[1:]))
