"""The point between two turns, where the agent learns its checkpoint and what is new."""

from dataclasses import dataclass

from pydantic_ai.models import Model

import outlast
from outlast.agent import messages, prompts
from outlast.agent.access import Network, check_network
from outlast.agent.compaction import context_limit
from outlast.runtime.integration import (
    catch_up,
    is_replaying,
    next_is_recorded,
    query,
    read_history,
)
from outlast.state.data import as_json, thaw
from outlast.state.history import History

_BOUNDARY = "outlast.boundary"


@dataclass(frozen=True)
class Boundary:
    """Everything that a turn takes from outside its conversation, recorded for replay."""

    checkpoint: int
    limit: int
    """How many tokens the context may hold."""
    network: Network
    rewinds: int
    """How many rewinds the model knows of, once it has read `news`."""
    news: str
    messages: int = 0
    """How many messages are waiting. A turn with none needs no poll, and no record of one."""


class Boundaries:
    """Collects the user's messages and the notes of rewinds, and passes them to the model.

    One instance serves a whole execution, through all of its contexts.
    """

    def __init__(self, model: Model, network: Network) -> None:
        self.shown: list[int] = []
        """The checkpoints that the model has been shown, and so may rewind to."""
        self._model, self._network = model, network
        self._turn = self._rewinds = 0
        self._unread: list[str] = []
        self._messages: list[str] = []
        """The user's messages, of which the model has been given the first `_told`."""
        self._told = self._limit = 0

        @query
        async def boundary() -> Boundary:
            await catch_up()
            return read_history(self._boundary_in)

        self._query = boundary

    async def before_turn(self) -> Boundary:
        """Reads the boundary before a model request, and receives the messages that are there."""
        self._turn += 1
        with outlast.scope(f"turn {self._turn}"):
            boundary = await self._read_boundary()
            # That record knows nothing of a rewind to just after it, or of a later message.
            while self._needs_another_boundary(before_turn=True):
                boundary = await self._read_boundary()
        return boundary

    async def more_after_answer(self) -> bool:
        """Whether the conversation goes on after an answer, for a message or a rewind's note."""
        with outlast.scope(f"answer {self._turn}"):
            # If nothing does, this poll is the task's last call, which `reopens_on` relies on.
            await self._receive()
            if self._needs_another_boundary(before_turn=False):
                await self._read_boundary()
        return any(self._unread)

    def add_message(self, message: str) -> None:
        """Queues a message from the user for the model's next request."""
        self._messages.append(message)
        self._unread.append(prompts.message(message))

    def earlier_messages(self) -> str:
        """The latest messages that the model has read, to repeat in a fresh context.

        They may take a sixth of that context, at three characters a token.
        """
        return prompts.earlier_messages(self._messages[: self._told], self._limit // 2)

    def take_news(self) -> str:
        """Returns all that the model has not been told yet, and marks it as told."""
        news, self._unread = "\n\n".join(filter(None, self._unread)), []
        self._told = len(self._messages)
        return news

    async def _receive(self) -> None:
        if (message := await messages.poll()) is not None:
            self.add_message(message)

    async def _read_boundary(self) -> Boundary:
        boundary = await self._query()
        check_network(boundary.network, self._network)
        self._rewinds, self._limit = boundary.rewinds, boundary.limit
        self._unread.append(boundary.news)
        for _ in range(boundary.messages):
            await self._receive()
        return boundary

    def _needs_another_boundary(self, before_turn: bool) -> bool:
        """Whether another boundary is on record here, or there is news that needs a new one."""
        if next_is_recorded(_BOUNDARY):
            return True

        def has_news(history: History) -> bool:
            untold = history.rewinds[self._rewinds :]
            if before_turn:
                return bool(untold or history.signals.next(messages.SIGNAL))
            return any(rewind.note for rewind in untold)

        return not is_replaying() and read_history(has_news)

    def _boundary_in(self, history: History) -> Boundary:
        # Those told on a branch that was left are untold again, so a rewind loses no note.
        untold = history.rewinds[self._rewinds :]
        news = prompts.rewound(untold, history) if untold else ""
        limit = context_limit(self._model)
        unread = sum(signal.name == messages.SIGNAL for signal in history.signals)
        rewinds = len(history.rewinds)
        return Boundary(_checkpoint(history), limit, self._network, rewinds, news, unread)


def _checkpoint(history: History) -> int:
    """The latest checkpoint. After a rewind it is the rewind's target, which the model knows."""
    checkpoint = history.checkpoint
    for rewind in reversed(history.rewinds):
        if rewind.checkpoint == checkpoint:
            checkpoint = rewind.to
    return checkpoint


def recorded_network(history: History) -> Network | None:
    """The network that the run's commands have. None until its first turn has settled that."""
    for call in history.calls.values():
        if call.name == _BOUNDARY and call.result:
            network = as_json(thaw(call.result.value))["network"]
            return network if isinstance(network, list) else bool(network)
    return None
