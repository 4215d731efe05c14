"""A LangGraph checkpointer on an outlast store."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from outlast.integrations.langgraph.saver import upkeep
from outlast.integrations.langgraph.saver.sessions import frame_for, session_for
from outlast.integrations.langgraph.saver.standalone import StandaloneThreads
from outlast.integrations.langgraph.saver.thread import Address, Search, Thread
from outlast.runtime.integration import (
    Frame,
    Place,
    RunStore,
    block,
    current_frame,
    in_run,
    is_blocking,
    position,
    store_opener,
    to_thread,
)
from outlast.state.errors import UsageError
from outlast.store.thread_layers import Note

T = TypeVar("T")


class _Version(int):
    """A channel's version, with the run's position when its checkpoint was made.

    The checkpoint's `put` may come much later, when the run has moved on.
    """

    position = 0


class Saver(BaseCheckpointSaver[int]):
    """Saves graphs by thread ID, in a directory or at a `postgresql://` URL.

    Inside a run it uses the run's store, and the graph is replayed and rewound with the run.
    It rebuilds only LangGraph's own safe types, and the classes in `allow`.
    """

    def __init__(self, store: Place | None = None, *, allow: Iterable[type] = ()) -> None:
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=tuple(allow)))
        self._standalone = StandaloneThreads(store_opener(store))

    def close(self) -> None:
        self._standalone.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if in_run():  # A wait that is not recorded could reorder the run's branches.
            self.close()
        else:
            await to_thread(self.close)

    def get_next_version(self, current: int | None, channel: None) -> int:
        if (frame := current_frame()) is None:
            return (current or 0) + 1
        version = _Version((current or 0) + 1)
        version.position = position(frame)
        return version

    # Each operation is written once, as a coroutine that `block` can run on the caller's thread.

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._get(config)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return block(self._get(config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for found in await self._search(config, filter, before, limit):
            yield found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return iter(block(self._search(config, filter, before, limit)))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._put(config, checkpoint, metadata, new_versions)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return block(self._put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._put_writes(config, writes, task_id, task_path)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        block(self._put_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        self._for_upkeep().threads.delete(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """These are LangGraph's run IDs, from a checkpoint's metadata."""
        upkeep.delete_labelled(self._for_upkeep(), set(map(str, run_ids)))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        upkeep.copy(self._for_upkeep(), str(source_thread_id), str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        for name in map(str, thread_ids):
            if strategy == "delete":
                self.delete_thread(name)
            else:
                upkeep.keep_latest(self._for_upkeep(), name, self.serde)

    async def adelete_thread(self, thread_id: str) -> None:
        await to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await to_thread(self.prune, thread_ids, strategy=strategy)

    def _for_upkeep(self) -> StandaloneThreads:
        """The threads to copy, prune or delete. Raises `UsageError` inside a run."""
        if in_run():
            raise UsageError(
                "A thread cannot be copied, pruned or deleted inside a run, since each replay "
                "would do it again. Do it outside, or go on under a new thread ID."
            )
        return self._standalone

    async def _get(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = Address.of(config)
        return await self._read(
            frame_for(config), at.thread, lambda thread: thread.get(self.serde, at)
        )

    async def _search(
        self,
        config: RunnableConfig | None,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> builtins.list[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        space, id = given.get("checkpoint_ns"), given.get("checkpoint_id")
        earlier = get_checkpoint_id(before) if before else None
        search = Search(space, id, earlier, filter or {}, limit)
        found: builtins.list[CheckpointTuple] = []
        for name in await self._names(given.get("thread_id")):
            listed = await self._read(current_frame(), name, lambda t: t.search(self.serde, search))
            found += listed or ()
        found.sort(key=lambda saved: saved.checkpoint["id"], reverse=True)
        return found[:limit]

    async def _names(self, thread_id: object) -> Sequence[str]:
        if thread_id is not None:
            return [str(thread_id)]
        if in_run():
            raise UsageError("Inside a run, checkpoints are listed only by thread ID.")
        return await _off_loop(lambda: self._standalone.threads.names())

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        versions: ChannelVersions,
    ) -> RunnableConfig:
        parent, metadata = Address.of(config), get_checkpoint_metadata(config, metadata)
        positions = (v.position for v in versions.values() if isinstance(v, _Version))

        def make(thread: Thread) -> Note:
            return thread.checkpoint_note(self.serde, parent, checkpoint, metadata)

        await self._write(config, make, max(positions, default=0), parent.id)
        return parent.config(checkpoint["id"])

    async def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        at = Address.of(config)
        await self._write(config, lambda t: t.writes_note(self.serde, at, writes, task, path))

    async def _read(self, frame: Frame | None, name: str, read: Callable[[Thread], T]) -> T | None:
        """Reads a thread as the frame's run sees it, or with no frame as it is now."""
        if frame:
            return await RunStore(frame).retry_while_down(
                partial(read, await session_for(frame, name))
            )
        return await _off_loop(partial(self._standalone.read, name, read))

    async def _write(
        self,
        config: RunnableConfig,
        make: Callable[[Thread], Note],
        at: int = 0,
        parent: str | None = None,
    ) -> None:
        """Adds the note that `make` returns. In a run, it belongs to position `at`, or to now."""
        name = Address.of(config).thread
        if (frame := frame_for(config)) is None:
            await _off_loop(partial(self._standalone.write, name, lambda thread: [make(thread)]))
            return
        thread = await session_for(frame, name)
        with thread.lock:
            thread.add(frame, make(thread)._replace(position=at or position(frame)), parent)


async def _off_loop(work: Callable[[], T]) -> T:
    return work() if is_blocking() else await to_thread(work)
