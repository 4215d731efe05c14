"""The point between two turns, where the agent learns its checkpoint and what is new."""

from dataclasses import dataclass

from pydantic_ai.models import Model

import outlast
from outlast.agent import prompts
from outlast.agent.compaction import context_limit
from outlast.runtime.builtins import query
from outlast.runtime.context import next_is_recorded, required_frame
from outlast.state.errors import UsageError
from outlast.state.history import History


@dataclass(frozen=True)
class Boundary:
    """All that a turn takes from outside its conversation, so that a replay takes the same."""

    checkpoint: int
    limit: int
    """How many tokens the context may hold."""
    network: bool
    rewinds: int
    """How many rewinds the model knows of, once it has read `news`."""
    news: str


class Boundaries:
    """Those of one execution, through all of its contexts."""

    def __init__(self, model: Model, network: bool) -> None:
        self.shown: list[int] = []
        """The checkpoints that the model has been shown, and so may rewind to."""
        self._model, self._network = model, network
        self._execution = required_frame("The agent").execution
        self._turn = self._rewinds = 0
        self._unread: list[str] = []

        @query
        async def boundary() -> Boundary:
            with self._execution.monitor.lock:
                return self._look(self._execution.history)

        self._query = boundary

    async def before_turn(self) -> Boundary:
        self._turn += 1
        with outlast.scope(f"turn {self._turn}"):
            boundary = await self._cross()
            # A person may rewind to just after that record, which then knows nothing of it.
            while self._must_look_again(only_notes=False):
                boundary = await self._cross()
        return boundary

    async def after_answer(self) -> str:
        """What reopens the conversation, if a person rewound to its answer and left a note."""
        with outlast.scope(f"answer {self._turn}"):
            if self._must_look_again(only_notes=True):
                await self._cross()
        return self.take_news()

    def take_news(self) -> str:
        news, self._unread = "\n\n".join(filter(None, self._unread)), []
        return news

    async def _cross(self) -> Boundary:
        boundary = await self._query()
        _check_network(boundary.network, self._network)
        self._rewinds = boundary.rewinds
        self._unread.append(boundary.news)
        return boundary

    def _must_look_again(self, only_notes: bool) -> bool:
        if next_is_recorded("outlast.boundary"):
            return True
        with self._execution.monitor.lock:
            untold = self._execution.history.rewinds[self._rewinds :]
            worth_it = any(rewind.meta["note"] or not only_notes for rewind in untold)
            return worth_it and not self._execution.delivery.replaying

    def _look(self, history: History) -> Boundary:
        # Those told on a branch that was left are untold again, so a rewind loses no note.
        untold = history.rewinds[self._rewinds :]
        news = prompts.rewound(untold, history) if untold else ""
        limit = context_limit(self._model)
        return Boundary(_checkpoint(history), limit, self._network, len(history.rewinds), news)


def _checkpoint(history: History) -> int:
    """The latest one, except that a place keeps its number however often it is returned to."""
    checkpoint = history.checkpoint
    for rewind in reversed(history.rewinds):
        if rewind.checkpoint == checkpoint:
            checkpoint = rewind.meta["to"]
    return checkpoint


def _check_network(recorded: bool, given: bool) -> None:
    """A command with the network is another call than one without, so replay would diverge."""
    if recorded != given:
        began, change = ("without", "Leave it out") if given else ("with", "Add it")
        raise UsageError(
            f"This run began {began} --network, which cannot change. {change}, and run the "
            "command again: it goes on from where it stopped."
        )
