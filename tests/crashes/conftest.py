from tests.support.fixtures import clock, world

__all__ = ["clock", "world"]
