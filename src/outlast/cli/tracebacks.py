"""How the command line shows an exception from the user's code."""

from outlast.state.errors import OutlastError
from outlast.state.tracebacks import traceback_of


def describe(error: BaseException) -> str:
    """An error as text, with its traceback. Outlast's own errors need none, and get none."""
    return str(error) if isinstance(error, OutlastError) else traceback_of(error).text
