"""The programs that tests, demos and benchmarks start, and where each one comes from."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

SERVERS = Path(__file__).parents[1] / ".servers"
"""Has a folder for each installed package, and links to their programs in `bin`."""


@dataclass(frozen=True)
class Package:
    title: str
    programs: tuple[str, ...]
    conda: str | None = None
    debian: str | None = None
    trial_flag: str = "--version"
    """An argument with which each program exits at once, to show that it can be loaded."""
    backport: bool = False
    """Debian 12's own build is too old, so it comes from that release's backports."""
    flags: str = ""
    """What an unpacked copy needs in place of its files in /etc."""

    @property
    def advice(self) -> str:
        """How to get the package on a machine where it could not be installed."""
        ways = ["install micromamba"] if self.conda else []
        ways += [f"apt install {self.debian}"] if self.debian else []
        return ", or ".join(ways)


PACKAGES = {
    "bubblewrap": Package("bubblewrap", ("bwrap",), "bubblewrap", "bubblewrap"),
    "postgresql": Package(
        "PostgreSQL", ("postgres", "initdb", "psql", "pg_dump"), "postgresql", "postgresql"
    ),
    "pgbouncer": Package("PgBouncer", ("pgbouncer",), debian="pgbouncer"),
    "git-lfs": Package("Git LFS", ("git-lfs",), "git-lfs", "git-lfs"),
    "minio": Package("MinIO", ("minio",), conda="minio-server"),
    # Playwright's driver needs libatomic.
    "chromium": Package("Chromium", ("chromium",), debian="chromium libatomic1"),
    "kubectl": Package("kubectl", ("kubectl",), conda="kubernetes-client", trial_flag="--help"),
    "compose": Package("Compose", ("docker-compose",), conda="docker-compose"),
    "gvisor": Package("gVisor", ("runsc",), debian="runsc", backport=True),
    "skopeo": Package("skopeo", ("skopeo",), debian="skopeo", flags="--insecure-policy"),
    "umoci": Package("umoci", ("umoci",), debian="umoci"),
    "mmdebstrap": Package("mmdebstrap", ("mmdebstrap",), debian="mmdebstrap"),
    "node": Package("Node.js", ("node", "npm"), conda="nodejs"),
    "newest-python": Package("Python 3.15", ("python3.15",), conda="python=3.15"),
    "temporal": Package("Temporal", ("temporal",), conda="temporalio-cli"),
    "restic": Package("restic", ("restic",), debian="restic", trial_flag="version"),
}


def search_path() -> str:
    """PATH, with the checkout's programs first, and the places where Debian keeps servers."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [SERVERS / "bin", *postgres, *os.get_exec_path(), "/usr/sbin"]
    return os.pathsep.join(map(str, places))


def find(program: str) -> str | None:
    return shutil.which(program, path=search_path())
