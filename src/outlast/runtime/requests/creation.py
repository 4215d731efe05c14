"""Makes the first entry of a run, for a client or for `spawn`."""

import json
import logging
import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar, get_args

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.inputs import encode_input, same_input
from outlast.runtime.requests import controls
from outlast.runtime.requests.controls import Deadline
from outlast.runtime.settings import Place, Settings
from outlast.state.entries import Continued, Created
from outlast.state.errors import BadValue, UsageError
from outlast.state.history import History
from outlast.state.labels import checked_labels
from outlast.state.sandbox import Ram, SandboxOptions
from outlast.state.values import Encoded
from outlast.store.images import StoredImage
from outlast.store.new_runs import NewRun
from outlast.store.rows import RunRow
from outlast.store.staging import Staged
from outlast.store.store import Store
from outlast.workspace import capture_source
from outlast.workspace.images import stage_image
from outlast.workspace.tree import TreeEntry, top_directories

log = logging.getLogger("outlast")

MOST_PRIORITY = 1000
"""A search for due runs takes a step for each priority that is in use."""

First = TypeVar("First", Created, Continued)


class Options(TypedDict, total=False):
    """The options that apply when a run is created, and are ignored when it is resumed."""

    goal: str | None
    constraints: Sequence[str] | None
    budget: Mapping[str, float] | None
    deadline: Deadline | None
    labels: Mapping[str, str] | None
    start_at: Deadline | None
    source: Place | None
    with_ignored: bool
    image: Place | None
    ram: Ram | None
    priority: int | None


def input_of(job: Job[Any]) -> Encoded:
    """A job's input, encoded and checked against its task's signature."""
    if not isinstance(job, Job):
        raise UsageError(f"Expected a call to a function marked with @outlast.task, not {job!r}.")
    _ = codecs_of(job._task._function).returns  # A bad annotation is refused now.
    return encode_input(job._task, job._input)


def checked_id(id: str) -> str:
    """Checks the ID of a new run."""
    if id in (".", ".."):
        raise UsageError(f"No URL could name a run called {id!r}. Choose another ID.")
    return checked_name("A run's ID", id)


def first_entry(cls: type[First], task: Task[..., Any], data: Encoded) -> First:
    """The entry that starts a task on this input."""
    try:
        return cls(name=task.name, value=data.frozen(), **task._describe())
    except BadValue as error:
        raise UsageError(f"The input cannot be stored: {error}.") from None


def new_run(
    store: Store,
    settings: Settings,
    id: str,
    created: Created,
    options: Options,
    parent: History | None = None,
) -> tuple[NewRun, Staged | None]:
    """Applies the options to a run's first entry, and stages its `source` and its `image`.

    A child has the sandbox of its `parent`, with a copy of the root as that has it now.
    """
    refuse_unknown(options)
    rules = options.get("constraints") or ()
    created.uid = secrets.token_hex(16)
    created.goal = None if options.get("goal") is None else str(options["goal"])
    created.constraints = [rules] if isinstance(rules, str) else [*map(str, rules)]
    limits = controls.limits(options.get("budget"), options.get("deadline"), store.now())
    created.budget, created.deadline = limits.get("budget"), limits.get("deadline")
    created.labels = checked_labels(options.get("labels")) or None
    created.start_at = controls.timestamp(options.get("start_at"), store.now(), "start time")
    if parent:
        created.labels, created.silent = parent.created.labels, parent.created.silent
    created.priority = (
        parent.created.priority if parent else checked_priority(options.get("priority"))
    )
    created.sandbox = parent.created.sandbox if parent else _sandbox_options(settings, options)
    if options.get("source") is None and not created.sandbox.image:
        return NewRun(id, created), None
    files = _FirstFiles(store, settings, created, options, parent)
    staged = files.stage()
    return NewRun(id, created, image=files.image), staged


def refuse_unknown(options: Options) -> None:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"Unknown option {min(unknown)!r}.")


def checked_priority(given: int | None) -> int:
    if given is not None and not (type(given) is int and abs(given) <= MOST_PRIORITY):
        raise UsageError(
            f"A priority is a whole number from -{MOST_PRIORITY} to {MOST_PRIORITY}, not "
            f"{given!r}. A higher one is taken first: --priority 10"
        )
    return given or 0


def _sandbox_options(settings: Settings, options: Options) -> SandboxOptions:
    image, ram = options.get("image"), options.get("ram")
    if image is not None:
        image = checked_name("An image's name", os.fspath(image))
        if settings.sandbox == "none":
            raise UsageError("An image needs a sandbox. Repeat the command without --sandbox none.")
    if ram not in (None, *get_args(Ram)):
        raise UsageError(f"--ram is pause or call, not {ram!r}.")
    if ram and not (image and settings.sandbox == "gvisor"):
        raise UsageError(
            "Memory is saved only under gVisor, with an image. Add: --sandbox gvisor --image IMAGE"
        )
    return SandboxOptions(gvisor=settings.sandbox == "gvisor", image=image, ram=ram)


@dataclass
class _FirstFiles:
    """Captures a run's first snapshot. That is safe to repeat until it commits."""

    store: Store
    settings: Settings
    created: Created
    options: Options
    parent: History | None
    image: StoredImage | None = None

    def stage(self) -> Staged:
        source = self.options.get("source")
        capture = capture_source(
            None if source is None else Path(source),
            self.store.blobs,
            with_ignored=self.options.get("with_ignored", False),
            exclude=(*self.store.directories(), self.settings.workdir),
            root=self._stage_root,
        )
        self.created.snapshot, capture.staged.again = capture.snapshot, self.stage
        self.image = self.image and self.image._replace(snapshot=capture.snapshot.digest)
        for name in capture.skipped:
            log.warning("Not copied from the source: %s", name)
        return capture.staged

    def _stage_root(self, staged: Staged) -> TreeEntry | None:
        if not (name := self.created.sandbox.image):
            return None
        if self.parent and (parents_files := self.parent.snapshot):
            staged.rely_on(parents_files.digest)
            return top_directories(self.store.blobs, parents_files).root
        key, root, env = stage_image(name, staged, self.store.images, self.settings.workdir)
        self.created.sandbox = self.created.sandbox._replace(env=env)
        self.image = StoredImage(key, b"", env) if key else None
        return root


def check_same(
    store: Store, flags: str, run: RunRow, task: Task[..., Any], data: Encoded | None
) -> None:
    """Refuses any job but the one that the run began with.

    With no `data`, any input will do, and so will the task that the run has continued with.
    """
    [created] = store.entries(run, 0, 1)
    if data is None and created.name != task.name == run.task:
        created = History(store.history(run)).created
    advice = f"Choose another ID, or see what it has: outlast show {shlex.quote(run.id)}{flags}"
    if created.name != task.name:
        raise UsageError(
            f"Run {run.id!r} belongs to the task {created.name}, not {task.name}. {advice}"
        )
    stored = Encoded.thawed(created.value)
    if not same_input(task, stored, stored if data is None else data):
        if task.reopens_on and data and data.data:
            signal = _how_to_signal(run.id, task.reopens_on, data.data)
            advice = f"A new run needs another ID. {signal}{flags}"
        raise UsageError(f"Run {run.id!r} was started with other input. {advice}")
    if task._check_settings and run.status not in ("done", "cancelled"):
        task._check_settings(History(store.history(run)))


def _how_to_signal(id: str, name: str, data: dict[str, Any]) -> str:
    """Advice for a run that takes further instructions as signals, and was given one as input."""
    texts = [value for value in data.values() if isinstance(value, str)]
    value = json.dumps(texts[0], ensure_ascii=False) if len(texts) == 1 else "JSON"
    return f"To tell this one more: {shlex.join(['outlast', 'signal', id, name, value])}"
