"""What the agent needs from Pydantic AI that is no part of its API: the wording of errors.

`tests/agent/test_compat.py` checks each of them against the installed version.
"""


def is_unknown_model(error: Exception) -> bool:
    """Whether `infer_model` raised this error for a name that it does not know."""
    return str(error).startswith("Unknown")


def without_python_advice(error: Exception) -> str:
    """An error of `infer_model`, without the advice that is for users of the Python API."""
    return str(error).partition(" or pass it via")[0].rstrip(".") + "."
