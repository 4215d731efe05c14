"""outlast's first release, running the same programs as the present one."""

from benchmarks.baseline import COMMIT, environment
from benchmarks.peers.systems.outlast import STYLES, serve

__all__ = ["STYLES", "environment", "serve"]

PACKAGES = ("apsw", "psycopg")
SETTINGS = f"outlast at {COMMIT}."
