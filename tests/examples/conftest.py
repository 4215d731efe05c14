from tests.support.fixtures import clock, store_location, world

__all__ = ["clock", "store_location", "world"]
