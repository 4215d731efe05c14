import pytest


def seeds(count, *, in_ci):
    """Seeds to parametrize a test with. Only `make soak` runs those after the first `in_ci`."""
    return [pytest.param(n, marks=[pytest.mark.soak] if n >= in_ci else []) for n in range(count)]
