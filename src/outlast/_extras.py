"""Says which extra to install when one of its libraries is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


def how_to_install(extra: str) -> str:
    return f"In outlast's checkout, type: pip install '.[{extra}]'"


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Adds the command to the error of an import in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"No module named {error.name!r}. {how_to_install(extra)}", name=error.name
        ) from None
