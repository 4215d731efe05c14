"""The four ways to recover. Each is one attempt at a job, in a worker that may be killed."""

import os
import pickle
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse, UserPromptPart

import outlast
from benchmarks.horizon import outside
from benchmarks.horizon.machine import Machine
from benchmarks.horizon.plain_agent import Hooks, Messages, run_plain_agent
from benchmarks.horizon.scripted_model import FILES_LOST
from outlast.agent import coding_agent
from outlast.sandbox import Stop

RUN_ID = "job"
CRASH_LOOP = "parked, after five kills with no new checkpoint"
SLOW_PAUSE_S = 4
"""A pause of these small workspaces is nearly free. "slow-pause" has the best interval for a
machine that takes this long to save."""


@dataclass(frozen=True)
class Job:
    goal: str
    source: Path
    model: str
    env: dict[str, str]
    disk: Path
    """The machine's own. It is empty at the start of each attempt."""
    storage: Path
    """Elsewhere, so it outlives the machine."""
    interval: int | None
    """How many turns lie between two pauses."""


def start_again(job: Job) -> str:
    return run_plain_agent(job.model, job.goal, _fresh_machine(job), [], Hooks())


def keep_transcript(job: Job) -> str:
    """Saves the conversation, as a checkpointer does, and tells the model what it has lost."""
    transcript = job.storage / "transcript.json"
    saved = ModelMessagesTypeAdapter.validate_json(_read(transcript) or "[]")
    is_untold = bool(saved)

    def save(messages: Messages) -> None:
        _save(transcript, lambda new: new.write_bytes(ModelMessagesTypeAdapter.dump_json(messages)))

    def before_request(messages: Messages) -> None:
        nonlocal is_untold
        if is_untold:
            messages[-1].parts = [*messages[-1].parts, UserPromptPart(FILES_LOST)]
            is_untold = False
        save(messages)

    def after_reply(messages: Messages) -> None:
        # Such a call is sent again with its key. Any other reply is about files that may be lost.
        if any(call.tool_name in ("comment", "publish") for call in messages[-1].tool_calls):
            save(messages)

    hooks = Hooks(before_request, after_reply)
    return run_plain_agent(job.model, job.goal, _fresh_machine(job), saved, hooks)


def save_at_pauses(job: Job) -> str:
    """Between two turns, every so often, freezes the machine and saves all of it in one archive."""
    archive, state = job.storage / "machine.tar", job.disk / "state.pickle"
    if archive.exists():
        subprocess.run(["tar", "-xf", archive, "-C", job.disk], check=True)
        machine, (saved, services) = Machine(job.disk), pickle.loads(state.read_bytes())
    else:
        machine, saved, services = _fresh_machine(job), [], ()
    for service in services:
        machine.services.start(service, {}, Stop())

    def pack(new: Path) -> None:
        subprocess.run(["tar", "-cf", new, "-C", job.disk, "."], check=True)

    def pause_if_due(messages: Messages) -> None:
        if _turns(messages) % job.interval or _turns(messages) == _turns(saved):
            return
        began = time.perf_counter()
        state.write_bytes(pickle.dumps(([*messages], machine.services.specs())))
        machine.services.freeze()
        _save(archive, pack)
        machine.services.thaw()
        outside.tell("pause", time.perf_counter() - began)

    return run_plain_agent(job.model, job.goal, machine, saved, Hooks(pause_if_due))


def use_outlast(job: Job) -> str:
    os.environ["OUTLAST_WORKDIR"] = str(job.disk / "work")
    tools = [
        outlast.effect(outside.comment, idempotent=True),
        outlast.effect(outside.publish, idempotent=True, workspace=True),
    ]
    agent = coding_agent(outside.MeteredModel(job.model), tools)
    with outlast.sync.connect(job.storage) as client:
        try:
            return client.run(agent(goal=job.goal), id=RUN_ID, source=job.source)
        except outlast.RunParked:
            if client.get(RUN_ID).state().reason == "crash_loop":
                outside.tell("error", CRASH_LOOP)
            raise


WAYS: dict[str, Callable[[Job], str]] = {
    "restart": start_again,
    "transcript": keep_transcript,
    "pause": save_at_pauses,
    "slow-pause": save_at_pauses,
    "outlast": use_outlast,
}
LOSE_FILES = "restart", "transcript"
"""With these ways an earlier attempt may have got further than the last."""


def attempt(way: str, job: Job, referee: Connection) -> None:
    """What a worker process runs."""
    os.setpgid(0, 0)  # so that a kill also reaches a `tar` that it has started
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        del os.environ[name]
    os.environ.update(job.env, PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    outside.connect(referee)
    try:
        outside.tell("answer", WAYS[way](job))
    except Exception as error:
        outside.tell("error", f"{type(error).__name__}: {error}")


def empty(disk: Path) -> None:
    if disk.exists():
        subprocess.run(["chmod", "-R", "u+rwX", disk], check=True)
        shutil.rmtree(disk)
    disk.mkdir()


def collect_files(way: str, job: Job) -> None:
    """Leaves the job's files in the disk's `workspace`. Outlast's come from its store."""
    if way == "outlast":
        empty(job.disk)
        with outlast.sync.connect(job.storage) as client:
            client.get(RUN_ID).files(job.disk / "workspace")


def _fresh_machine(job: Job) -> Machine:
    machine = Machine(job.disk)
    shutil.copytree(job.source, machine.path, symlinks=True)
    return machine


def _turns(messages: Messages) -> int:
    return sum(isinstance(message, ModelResponse) for message in messages)


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _save(path: Path, write: Callable[[Path], object]) -> None:
    """Replaces a file whole or not at all, and syncs it."""
    write(new := path.with_suffix(f".{os.getpid()}"))
    _sync(new)
    new.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
