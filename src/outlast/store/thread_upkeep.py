"""What maintenance reads and drops of threads."""

from collections.abc import Collection, Iterable

from outlast.state.data import thaw
from outlast.store.database import Database
from outlast.store.thread_copies import ThreadCopy, read_thread
from outlast.store.thread_layers import Read, beneath, layers_of

PIN_CALL = "outlast.thread"
"""The recorded call that pins a thread. Its result begins with the pin's ID."""
UNLOCKED_READS = 3


class ThreadUpkeep:
    """Safe beside workers. Its caller holds the maintenance lock."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def copy(self, name: str) -> ThreadCopy | None:
        """A thread at one moment. Only one that keeps changing is locked for that."""
        for _ in range(UNLOCKED_READS):
            if found := read_thread(self._database.read, name):
                return found
        with self._database.transaction(slow=True) as transaction:
            for thread, *_ in transaction.execute("thread", name=name):
                transaction.write("lock_thread", thread=thread)
            return read_thread(transaction.execute, name)

    def pins(self, run: int) -> set[int]:
        """The pins that a run's journal names. A fork's were made by the run that it came from."""
        rows = self._database.read("results_of_call", run=run, name=PIN_CALL)
        return {thaw(value)[0] for (value,) in rows}

    def names_used(self, runs: Iterable[int], pins: Iterable[int]) -> list[str]:
        """The threads that have a layer of one of these runs, or one of these pins."""
        read = self._database.read
        rows = [row for run in runs for row in read("thread_names_of_run", run=run)]
        rows += [row for pin in pins for row in read("thread_names_of_layer", layer=pin)]
        return sorted({name for (name,) in rows})

    def drop_unreachable_layers(self, name: str, pins: Collection[int]) -> None:
        """Drops the layers that no reader sees, and that no run can replay from or rewind to."""
        for thread, _, head in self._database.read("thread", name=name):
            if head is not None and not _unreachable(self._database.read, thread, head, pins):
                return
            with self._database.transaction(slow=True) as transaction:
                for _, _, head in transaction.execute("lock_thread", thread=thread):
                    for layer in _unreachable(transaction.execute, thread, head, pins):
                        transaction.write("drop_layer", thread=thread, layer=layer)
                    if not layers_of(transaction.execute, thread):
                        transaction.write("drop_thread", thread=thread)


def _unreachable(read: Read, thread: int, head: int | None, pins: Collection[int]) -> set[int]:
    layers = layers_of(read, thread)
    ids = {layer.id for layer in layers}
    if not {head, *(layer.parent for layer in layers)} <= {None, *ids}:
        return set()  # It is damaged, so there is no telling what it needs.
    of_runs = [id for (id,) in read("layers_of_present_runs", thread=thread)]
    return ids - beneath(layers, [head, *of_runs, *(id for id in ids if id in pins)])
