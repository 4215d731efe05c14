"""What this integration needs from the private parts of Deep Agents.

`tests/integrations/langgraph/agents/test_deep_agents_compat.py` checks each of them against the
installed version.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

from deepagents._models import resolve_model
from deepagents.backends.protocol import EditResult
from deepagents.backends.sandbox import BaseSandbox
from deepagents.middleware._utils import append_to_system_message
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage

from outlast.integrations._common.sync_async import run_blocking
from outlast.runtime.integration import in_run

__all__ = [
    "FILE_TOOLS",
    "SUBAGENT_TOOLS",
    "TODO_TOOLS",
    "InlineEditSandbox",
    "Send",
    "SummarizationHooks",
    "append_to_system_message",
    "resolve_model",
]

# The modules that define the functions of a deep agent's own tools.
FILE_TOOLS = "deepagents.middleware.filesystem"
SUBAGENT_TOOLS = "deepagents.middleware.subagents"
TODO_TOOLS = "langchain.agents.middleware.todo"

Send = Callable[[BaseChatModel, list[AnyMessage]], Any]
"""Calls a model's `invoke` or `ainvoke`."""


class InlineEditSandbox(BaseSandbox):
    """A sandbox that sends even a long edit inside its command.

    Deep Agents would upload it to /tmp first, which here lasts for only one command.
    """

    def _edit_via_upload(self, *args: Any, **kwargs: Any) -> EditResult:
        return self._edit_inline(*args, **kwargs)

    async def _aedit_via_upload(self, *args: Any, **kwargs: Any) -> EditResult:
        return await self._aedit_inline(*args, **kwargs)


class SummarizationHooks(SummarizationMiddleware, ABC):
    """The summarization middleware, with a hook wherever it decides something or does I/O."""

    @classmethod
    def like(cls, original: SummarizationMiddleware) -> Self:
        """An instance with the settings of `original`, which has no public way to give them."""
        hooked = cls.__new__(cls)
        vars(hooked).update(vars(original))
        helper: Any = copy(original._lc_helper)
        helper._summary_model = _SummaryModel(
            hooked, helper._summary_chat_model, helper._summary_model
        )
        hooked._lc_helper = helper
        return hooked

    @property
    def name(self) -> str:
        return "SummarizationMiddleware"  # Deep Agents replaces its own middleware of this name.

    @abstractmethod
    def summary_is_due(self, due: bool, is_too_long: Callable[[ModelRequest[Any]], bool]) -> bool:
        """Whether to summarise now. `due` is the middleware's own answer."""

    @abstractmethod
    def checks_request_size(self) -> bool:
        """Whether a request may be found too long for the model."""

    @abstractmethod
    def checks_summary_size(self) -> bool:
        """Whether a request that is still too long after its summary is refused."""

    @abstractmethod
    def choose_cutoff(self, index: int, messages: list[AnyMessage]) -> int:
        """How many of the messages to summarise. `index` is the middleware's own answer."""

    @abstractmethod
    def choose_history_file(self, name: str) -> str:
        """The name under which to keep those messages. `name` is the middleware's own answer."""

    @abstractmethod
    async def keep_history(self, write: Callable[[], Any], *, blocks: bool) -> str | None:
        """Calls `write`, which puts the messages in that file and returns its path."""

    @abstractmethod
    async def summarise(self, ask: Callable[[], Any], *, blocks: bool) -> str:
        """Calls `ask`, which asks a model for the summary."""

    @abstractmethod
    async def ask_for_summary(
        self, send: Send, model: BaseChatModel, prompt: str, *, blocks: bool
    ) -> AIMessage:
        """Gets the model's reply to the prompt for a summary, inside `summarise`."""

    def _should_summarize(self, messages: Any, total_tokens: int) -> bool:
        due = super()._should_summarize(messages, total_tokens)
        return self.summary_is_due(due, lambda request: self._over_budget(request, total_tokens))

    def _over_budget(self, *args: Any, **kwargs: Any) -> bool:
        return self.checks_request_size() and super()._over_budget(*args, **kwargs)

    def _check_reduction(self, *args: Any, **kwargs: Any) -> None:
        if self.checks_summary_size():
            super()._check_reduction(*args, **kwargs)

    def _determine_cutoff_index(self, messages: Any) -> int:
        return self.choose_cutoff(super()._determine_cutoff_index(messages), messages)

    def _get_session_id(self, state: Any) -> str:
        return self.choose_history_file(super()._get_session_id(state))

    def _offload_to_backend(self, *args: Any, **kwargs: Any) -> str | None:
        write = partial(super()._offload_to_backend, *args, **kwargs)
        return run_blocking(self.keep_history(write, blocks=True))

    async def _aoffload_to_backend(self, *args: Any, **kwargs: Any) -> str | None:
        write = partial(super()._aoffload_to_backend, *args, **kwargs)
        return await self.keep_history(write, blocks=False)

    def _create_summary(self, messages_to_summarize: Any) -> str:
        ask = partial(super()._create_summary, messages_to_summarize)
        return run_blocking(self.summarise(ask, blocks=True))

    async def _acreate_summary(self, messages_to_summarize: Any) -> str:
        ask = partial(super()._acreate_summary, messages_to_summarize)
        return await self.summarise(ask, blocks=False)


class _SummaryModel:
    """Takes the place of the model with retries of its own that LangChain asks for a summary."""

    def __init__(self, hooks: SummarizationHooks, model: BaseChatModel, original: Any) -> None:
        self._hooks, self._model, self._original = hooks, model, original

    def invoke(self, prompt: str, config: Any) -> Any:
        def send(model: BaseChatModel, messages: list[AnyMessage]) -> Any:
            return model.invoke(messages, config)

        if not in_run():
            return self._original.invoke(prompt, config)
        return run_blocking(self._hooks.ask_for_summary(send, self._model, prompt, blocks=True))

    async def ainvoke(self, prompt: str, config: Any) -> Any:
        def send(model: BaseChatModel, messages: list[AnyMessage]) -> Any:
            return model.ainvoke(messages, config)

        if not in_run():
            return await self._original.ainvoke(prompt, config)
        return await self._hooks.ask_for_summary(send, self._model, prompt, blocks=False)
