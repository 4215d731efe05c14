from tests.support.fixtures import store_location, world

__all__ = ["store_location", "world"]
