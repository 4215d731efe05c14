"""A run's commands and services, and how the services come to match its checkpoint."""

import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import SecretStr

from outlast.runtime.journal import Journal
from outlast.runtime.settings import Settings
from outlast.sandbox import Commands, Host, Services, Stop
from outlast.sandbox.interpreter import fingerprint
from outlast.sandbox.memory_images import MemoryImages
from outlast.sandbox.sandbox import Sandbox
from outlast.sandbox.secrets import Secrets
from outlast.state.entries import MemorySaved, ServiceChanged
from outlast.state.errors import SandboxError, ServiceFailed, StoreDamaged, UsageError
from outlast.state.sandbox import ServiceSpec
from outlast.store.blobs import Staged
from outlast.workspace import WorkingCopy

log = logging.getLogger("outlast")


class Supplies:
    """The secrets and environments that the task's calls have given, replayed calls included.

    They are kept only in memory, since the journal must not hold them.
    """

    def __init__(self) -> None:
        self.secrets = Secrets()
        self.environments: dict[tuple[str, str], Mapping[str, str]] = {}
        """By name and command, for the services that the task itself has started."""


class StagedMemory(NamedTuple):
    entry: MemorySaved
    staged: Staged


class Sandboxes:
    """A run's commands and services. Every method blocks, and is for the workspace's holder."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        copy: WorkingCopy,
        supplies: Supplies,
        **places: str,
    ) -> None:
        self._journal, self._supplies, self._copy = journal, supplies, copy
        self._options = options = journal.history.created.sandbox
        self.host = Host(
            "gvisor" if options.gvisor else settings.sandbox,
            copy,
            hide=[*journal.store.directories(), settings.workdir],
            limits=settings.resources,
            image_env=options.env,
            secrets=supplies.secrets,
            **places,
        )
        self.services = Services(
            self.host, lambda name, text: self._report_change(name, "exited", text)
        )
        self.commands = Commands(self.host, self.services)
        self.are_running = False
        """The services are those of the checkpoint, but for what has happened since."""
        self.is_held_open = False
        """The services' sandbox is also used from outside the run, so it always has processes."""
        self._images = MemoryImages(journal.store.blobs)
        self._why_unsaved = ""

    def changed_services(self) -> Sequence[ServiceSpec] | None:
        """The services that are running, if those are not the checkpoint's."""
        specs = self.services.specs()
        return None if specs == tuple(self._journal.history.services) else specs

    def kill(self) -> None:
        """Leaves no process that could write to the files, or that has them mounted."""
        self.are_running = False
        self.services.kill_all()
        self.commands.close_idle()

    def start_services(self, stop: Stop) -> None:
        """Brings back the checkpoint's services: from their memory, or else from their commands."""
        if specs := self._journal.history.services:
            for spec in specs:  # One that goes on from its memory may print them at once.
                self._supplies.secrets.note(_secrets_from_worker(spec))
            why = self._restore_memory(specs) if self._options.ram else ""
            for spec in specs:
                if self.services.get(spec.name):
                    self._report_change(
                        spec.name, "restored", f"The service {spec.name!r} goes on from its memory."
                    )
                elif not stop.is_set():
                    self._restart(spec, why, stop)
        if stop.is_set():
            self.kill()
        self.are_running = not stop.is_set()

    def hold_open(self, with_memory: bool) -> Sandbox:
        if with_memory and self._options.ram and self._journal.history.memory:
            why = self._restore_memory(())
            if not self.services.shared_sandbox().plan.memory_image:
                self._report_change(
                    "", "restarted", f"The sandbox was started afresh, since {why}."
                )
        self.is_held_open = True
        return self.services.shared_sandbox()

    def _restart(self, spec: ServiceSpec, why: str, stop: Stop) -> None:
        try:
            self.services.start(spec, self._environment(spec), stop)
        except (ServiceFailed, UsageError) as error:
            self._report_change(
                spec.name, "exited", f"The service {spec.name!r} could not be restarted. {error}"
            )
        else:
            if not stop.is_set():
                because = f", since {why}" if why else ""
                text = f"The service {spec.name!r} was restarted from its command{because}."
                self._report_change(spec.name, "restarted", text)

    def _environment(self, spec: ServiceSpec) -> Mapping[str, str]:
        replayed = self._supplies.environments.get((spec.name, spec.command))
        has_its_own = spec.from_worker or any(value is not None for value in spec.env.values())
        if replayed is not None and not has_its_own:
            return replayed
        env: dict[str, Any] = {**spec.env, **_secrets_from_worker(spec)}
        if missing := [name for name, value in env.items() if value is None]:
            raise ServiceFailed(
                f"The value of {missing[0]} is not recorded, and neither the task nor the worker's "
                "environment has given it. Start the service again."
            )
        return self._supplies.secrets.reveal(env)

    # Memory.

    def stage_memory(self, when: str) -> StagedMemory | None:
        """Saves frozen services' memory, if the run does so at a `call` or a `pause`."""
        if self._options.ram not in ("call", when) or not (
            self.is_held_open or self.services.alive()
        ):
            return None
        try:
            self.services.save_memory(directory := self._empty_image_directory())
            snapshot, staged = self._images.stage(directory)
        except OSError as error:
            self.drop_image_files()
            if self._why_unsaved != (why := f"The services' memory was not saved: {error}"):
                self._why_unsaved = why
                self._report_change("", "unsaved", why)
            return None
        staged.again = self._stage_again(
            directory, entry := MemorySaved(snapshot=snapshot, digest=fingerprint())
        )
        return StagedMemory(entry, staged)

    def memory_committed(self, memory: StagedMemory) -> None:
        self._images.committed(memory.entry.snapshot)
        self.drop_image_files()

    def drop_image_files(self) -> None:
        shutil.rmtree(self._copy.scratch, ignore_errors=True)

    def _stage_again(self, directory: Path, entry: MemorySaved) -> Callable[[], Staged]:
        def again() -> Staged:
            entry.snapshot, staged = self._images.stage(directory)
            staged.again = again
            return staged

        return again

    def _empty_image_directory(self) -> Path:
        self.drop_image_files()
        self._copy.scratch.mkdir()
        return self._copy.scratch

    def _restore_memory(self, specs: Sequence[ServiceSpec]) -> str:
        """Returns why the services did not come back, in case they did not."""
        journal, saved = self._journal, self._journal.history.memory
        if saved is None or not journal.store.has_snapshot(
            journal.lease.run, saved.snapshot.digest
        ):
            return "this checkpoint has no saved memory"
        if saved.digest != fingerprint():
            return "its memory was saved under another Python or release of outlast"
        try:
            self._images.write(saved.snapshot, directory := self._empty_image_directory())
            self.services.restore(specs, directory)
        except (SandboxError, StoreDamaged, OSError, ValueError) as error:
            return f"its memory could not be restored here ({error.__cause__ or error})"
        finally:
            self.drop_image_files()
        return "it was not in the saved memory"

    def _report_change(self, name: str, change: Any, message: str) -> None:
        """Reports a change in a service, in both the run's log and the worker's."""
        self._journal.append(ServiceChanged(name=name, change=change, message=message))
        level = logging.WARNING if change in ("exited", "unsaved") else logging.INFO
        id = self._journal.lease.run.id
        # `in_log_of` lets whoever prints that run's log leave out this second copy.
        log.log(level, "Run %r: %s", id, message, extra={"in_log_of": id})


def _secrets_from_worker(spec: ServiceSpec) -> dict[str, SecretStr]:
    return {name: SecretStr(os.environ[name]) for name in spec.from_worker if name in os.environ}
