"""Takes a value apart, so that a text is stored once wherever it turns up.

The same text may be in a graph's input, a node's writes, a `Send` and every later state.
LangGraph's serialiser encodes what is not taken apart.
"""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send

from outlast.integrations.langgraph._compat import DeltaSnapshot
from outlast.integrations.langgraph.saver.lists import Lists
from outlast.state.data import EXACT_SCALARS
from outlast.store.thread_pieces import INLINE_BYTES, Kind, Node, Pieces

LONG_LIST = 8


class Codec(NamedTuple):
    """Converts between values and nodes.

    A `name` is the channel or key that a value is under. It helps to find an earlier list.
    """

    serde: SerializerProtocol
    pieces: Pieces
    lists: Lists

    def encode(self, value: Any, name: str = "") -> Node:
        if type(value) in (list, tuple) and len(value) >= LONG_LIST and not _numbers(value):
            return self.lists.encode(name, list(value), self.encode)
        return self.pieces.add(self._node(value, name))

    def _node(self, value: Any, name: str) -> Node:
        kind = type(value)
        if kind is str:
            return [Kind.TEXT, value]
        if kind in (list, tuple) and not _small(value):
            return [Kind.LIST, *map(self.encode, value)]
        if kind is dict and {*map(type, value)} == {str} and not _small(value.values()):
            return [Kind.DICT, {key: self.encode(item, key) for key, item in [*value.items()]}]
        if isinstance(value, BaseMessage) and not _small([value.content]):
            bare = value.model_copy(update={"content": ""})
            return [Kind.MESSAGE, self._whole(bare), self.encode(value.content)]
        if kind is Send:
            emptied = copy.copy(value)
            emptied.arg = None
            return [Kind.SEND, self._whole(emptied), self.encode(value.arg)]
        if kind is DeltaSnapshot:
            return [Kind.SNAPSHOT, self.encode(value.value, name)]
        return self._whole(value)

    def _whole(self, value: Any) -> Node:
        kind, data = self.serde.dumps_typed(value)
        return [Kind.VALUE, kind, bytes(data)]

    def decode(self, node: Node, name: str | None = None) -> Any:
        """Builds a new value from a node. The pieces that it names must have been loaded."""
        found = self.pieces.nodes[node] if type(node) is bytes else node
        match found[0]:
            case Kind.VALUE:
                return self.serde.loads_typed((found[1], found[2]))
            case Kind.TEXT:
                return found[1]
            case Kind.MESSAGE:
                message = self.decode(found[1])
                # One whose class is not allowed comes back as a dict.
                fields = message if isinstance(message, dict) else vars(message)
                fields["content"] = self.decode(found[2])
                return message
            case Kind.EDIT:
                return self.lists.decode(name, node, self.decode)
            case Kind.LIST:
                return [self.decode(item) for item in found[1:]]
            case Kind.DICT:
                return {key: self.decode(item, name and key) for key, item in found[1].items()}
            case Kind.SEND:
                send = self.decode(found[1])
                send.arg = self.decode(found[2])
                return send
        return DeltaSnapshot(self.decode(found[1], name))


def _numbers(values: Iterable[Any]) -> bool:
    return {int, float, bool}.issuperset(map(type, values))


def _small(values: Iterable[Any]) -> bool:
    """Whether none of the values is worth storing apart."""
    return all(
        len(value) <= INLINE_BYTES if type(value) in (str, bytes) else type(value) in EXACT_SCALARS
        for value in list(values)
    )
