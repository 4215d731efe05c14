"""Opens the archive in which a release keeps what it stored. `make.py` writes those archives."""

import subprocess
import tarfile
from pathlib import Path

HERE = Path(__file__).parent


def archive_of(release):
    return HERE / f"{release}.tar.xz"


def unpack(release, directory):
    """Gives the directory, which then has one folder for each subject."""
    with tarfile.open(archive_of(release)) as tar:
        tar.extractall(directory, filter="data")
    return directory


def restore(dump, server):
    """Replaces the store on a PostgreSQL server with a dump, and gives the store's URL."""
    psql = [server.program("psql"), "--quiet", "--set", "ON_ERROR_STOP=1", "--file", dump]
    subprocess.run([*psql, server.empty()], check=True, stdout=subprocess.DEVNULL)
    return server.url
