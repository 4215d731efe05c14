"""Facts that are kept across runs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from outlast.runtime.builtins import meaning
from outlast.runtime.builtins.embedders import Embedder, embedder_for
from outlast.runtime.calls.current import required_frame
from outlast.runtime.calls.decorators import step
from outlast.runtime.declaring.arguments import checked_name
from outlast.state import values
from outlast.state.codec import ANYTHING
from outlast.state.data import freeze
from outlast.state.errors import BadValue
from outlast.state.values import Encoded, Subject
from outlast.store.facts import FactChange, searchable_text

_PUT_MATCH = ("namespace", "key", "value")


class Fact(BaseModel, defer_build=True):
    key: str
    value: Any


@dataclass(frozen=True)
class Memory:
    """Each method is a recorded call, and a change commits with its record."""

    namespace: str

    async def put(self, key: str, value: Any) -> None:
        try:
            data, corrections = values.encode_for_any_reader(value, _facts_in(self.namespace))
        except BadValue as error:
            raise BadValue(f"The fact {key!r} cannot be stored: {error}.") from None
        await self._put(_key(key), data, corrections)

    async def get(self, key: str, default: Any = None) -> Any:
        found = await _get(self.namespace, _key(key))
        return found[0] if found else default

    async def delete(self, key: str) -> None:
        await _delete(self.namespace, _key(key))

    async def search(self, query: str, limit: int = 10) -> list[Fact]:
        """The facts with any of the query's words or, given `embed`, its meaning, best first."""
        return await self._search(str(query), max(0, min(int(limit), 2**31)))

    async def _put(self, key: str, data: Any, corrections: Any) -> None:
        await _put(self.namespace, key, data, corrections)

    async def _search(self, query: str, limit: int) -> list[Fact]:
        return await _search(self.namespace, query, limit)


@dataclass(frozen=True)
class MemoryByMeaning(Memory):
    """A `Memory` with `embed`. Its calls have the same identities, so live runs can switch."""

    _embedder: Embedder

    async def _put(self, key: str, data: Any, corrections: Any) -> None:
        put = meaning.retrying(_embed_and_put, "memory.put", _PUT_MATCH, self._embedder)
        await put(self.namespace, key, data, corrections, self._embedder)

    async def _search(self, query: str, limit: int) -> list[Fact]:
        return await _search_by_meaning(self.namespace, query, limit, self._embedder)


def memory(namespace: str, embed: Any = None) -> Memory:
    """The facts in one namespace, which every run in the store shares.

    With `embed`, `search` ranks by meaning as well as by words. It is a Pydantic AI embedding
    model or its name, or a function, `def` or `async def`, from a list of texts to their vectors.
    """
    namespace = checked_name("A namespace", namespace)
    return Memory(namespace) if embed is None else MemoryByMeaning(namespace, embedder_for(embed))


def _key(key: str) -> str:
    return checked_name("A fact's key", key)


def _facts_in(namespace: str) -> str:
    return f"A fact that is put in memory({namespace!r})"


def _read(namespace: str, frozen: bytes) -> Any:
    stored = Encoded.thawed(frozen)
    return values.decode(stored, ANYTHING, Subject(_facts_in(namespace)))


def _commit_with_result(change: FactChange) -> None:
    """The result is that of the change's own step, or of the workspace step around it."""
    frame = required_frame("memory()")
    frame.writes = [*frame.writes, change]


@step(name="memory.put", match=_PUT_MATCH)
async def _put(namespace: str, key: str, value: Any, corrections: Any) -> None:
    words = searchable_text(key, value)
    _commit_with_result(FactChange(namespace, key, freeze(value, corrections), words))


async def _embed_and_put(
    namespace: str, key: str, value: Any, corrections: Any, embedder: Embedder
) -> None:
    frozen, text = freeze(value, corrections), searchable_text(key, value)
    [embedding] = await meaning.embed(namespace, [text], embedder)
    _commit_with_result(FactChange(namespace, key, frozen, text, embedding))


@step(name="memory.delete")
async def _delete(namespace: str, key: str) -> None:
    _commit_with_result(FactChange(namespace, key, None))


@step(name="memory.get")
async def _get(namespace: str, key: str) -> list[Any]:
    frame = required_frame("memory()")
    execution = frame.execution
    value = await execution.use_store(partial(execution.store.facts.get, namespace, key))
    for change in frame.writes:
        if isinstance(change, FactChange) and (change.namespace, change.key) == (namespace, key):
            value = change.value
    return [] if value is None else [_read(namespace, value)]


@step(name="memory.search")
async def _search(namespace: str, query: str, limit: int) -> list[Fact]:
    execution = required_frame("memory()").execution
    found = await execution.use_store(
        partial(execution.store.facts.search, namespace, query, limit)
    )
    return [Fact(key=key, value=_read(namespace, value)) for key, value in found]


@step(name="memory.search", match=("namespace", "query", "limit"))
async def _search_by_meaning(
    namespace: str, query: str, limit: int, embedder: Embedder
) -> list[Fact]:
    found = await meaning.search(namespace, query, limit, embedder)
    return [Fact(key=key, value=_read(namespace, value)) for key, value in found]
