"""What the agent needs from Pydantic AI that is no part of its API: wordings and model clients.

`tests/agent/test_compat.py` checks each of them against the installed version.
"""

from pydantic_ai.models import Model


def turn_off_client_retries(model: Model) -> None:
    """Stops the provider's HTTP client from repeating a request, if it is one that would."""
    client = getattr(model, "client", None)
    if client is not None and hasattr(client, "max_retries"):
        client.max_retries = 0


def is_unknown_model(error: Exception) -> bool:
    """Whether `infer_model` raised this error for a name that it does not know."""
    return str(error).startswith("Unknown")


def without_python_advice(error: Exception) -> str:
    """An error of `infer_model`, without the advice that is for users of the Python API."""
    return str(error).partition(" or pass it via")[0].rstrip(".") + "."
