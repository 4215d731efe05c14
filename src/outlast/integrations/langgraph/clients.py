"""Changes to how LangChain's models for OpenAI and Anthropic make a request inside a step."""

from typing import Any

from langchain_core.runnables import RunnableBinding

from outlast.integrations._common.clients import LONG_TIMEOUT, is_instance
from outlast.integrations.langgraph._compat import ANTHROPIC_CLIENTS


def for_one_attempt(model: Any, *, stream_usage: bool = True) -> Any:
    """A copy of the model that leaves retries to the step, and raises if a reply breaks off.

    LangChain sets no timeout. It asks for a stream's finish reason and its usage only at the
    provider's own address. What the user has set for those three stays.
    """
    if isinstance(model, RunnableBinding):
        return model.model_copy(
            update={"bound": for_one_attempt(model.bound, stream_usage=stream_usage)}
        )
    if is_instance(model, "BaseChatOpenAI"):
        changes = _openai_clients(model)
    elif is_instance(model, "ChatAnthropic"):
        changes = {name: _without_retries(getattr(model, name)) for name in ANTHROPIC_CLIENTS}
    else:
        return model
    defaults = {"require_finish_signal": True, "stream_usage": stream_usage}
    unset = {name: value for name, value in defaults.items() if getattr(model, name) is None}
    return model.model_copy(update=changes | unset)


def _openai_clients(model: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for field in "client", "async_client":
        root = getattr(model, f"root_{field}")
        # The user may have given another client for chat, or none for this kind of call.
        if is_instance(root, "BaseClient") and getattr(model, field) is root.chat.completions:
            root = _without_retries(root)
            changes |= {f"root_{field}": root, field: root.chat.completions}
    return changes


def _without_retries(client: Any) -> Any:
    if not is_instance(client, "BaseClient"):  # a stand-in
        return client
    return client.with_options(max_retries=0, timeout=client.timeout or LONG_TIMEOUT)
