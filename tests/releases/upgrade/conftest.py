from tests.support.fixtures import world  # noqa: F401
