"""Loads a model by its name, and turns its errors into advice for the user."""

import os
from urllib.parse import urlsplit

from pydantic_ai import exceptions
from pydantic_ai.models import Model, infer_model

from outlast.agent import _compat
from outlast.agent.streaming import streaming
from outlast.integrations._common.model_errors import Fault, classify
from outlast.state.errors import OutlastError, UsageError


class ModelFailed(OutlastError):
    """The model cannot be reached, refused a request, or gave no usable reply."""


def load_model(model: Model | str) -> Model:
    """Returns the model of this name, or raises a `UsageError` that says what to correct."""
    if isinstance(model, Model):
        return streaming(model)
    _check_variables(model)
    try:
        loaded = infer_model(model)
    except (exceptions.UserError, ImportError, ValueError) as error:
        raise UsageError(f"Cannot use the model {model!r}. {_why(error)}") from None
    return streaming(loaded)


def _check_variables(model: str) -> None:
    """Refuses a malformed key or URL in the environment.

    A provider's client takes them as they are, and then fails as if the network were down. No value
    is shown, since a URL too may hold a secret.
    """
    provider = model.partition(":")[0].partition("-")[0].upper()
    for name in f"{provider}_API_KEY", f"{provider}_AUTH_TOKEN":
        if not _is_plain(os.environ.get(name, "")):
            raise UsageError(
                f"{name} holds a line ending, a stray space or a character that is not ASCII. "
                "Set it to the key alone, then repeat the command."
            )
    if (name := f"{provider}_BASE_URL") in os.environ and not _is_url(os.environ[name]):
        raise UsageError(
            f"{name} is not a URL such as http://localhost:8080/v1. Correct it or unset it, "
            "then repeat the command."
        )


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and text == text.strip()


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        complete = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return complete and text.isprintable() and " " not in text


def _why(error: Exception) -> str:
    if _compat.is_unknown_model(error):
        return (
            f"{error}\nName one as provider:model, such as anthropic:claude-sonnet-5-5 or "
            "openai:gpt-6.2-sol. For an OpenAI-compatible server, set OPENAI_BASE_URL and use "
            "openai-chat:NAME."
        )
    return _compat.without_python_advice(error)


def as_model_failure(error: exceptions.AgentRunError) -> ModelFailed:
    """Turns the framework's error into one that names the cause and the remedy."""
    match error:
        case exceptions.ModelAuthenticationError():
            cause, remedy = "refused the key", "Set a valid key"
        case exceptions.ModelNotFoundError():
            cause, remedy = "was not found", "Check its name and the server's URL"
        case exceptions.ContentFilterError():
            cause, remedy = "refused to reply", "Choose another model if you like"
        case _ if classify(error) is Fault.OUT_OF_CREDIT:
            cause, remedy = "is out of quota", "Add credit or choose another model"
        case exceptions.ModelRateLimitError() if classify(error) is Fault.TOO_LONG:
            cause, remedy = "takes too few tokens a minute", "Raise the account's rate limit"
        case _ if classify(error) is Fault.TOO_LONG:
            cause, remedy = "has too small a context", "Choose a model with a larger one"
        case exceptions.ModelAPIError():
            cause, remedy = "failed", "Check its server or choose another model"
        case _:
            cause, remedy = "gave no usable reply", "Choose another model if you like"
    return ModelFailed(
        f"The model {cause}: {error.message}\n"
        f"{remedy}, then run the same command again. It goes on from where it stopped."
    )
