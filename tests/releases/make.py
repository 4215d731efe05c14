"""Keeps what this release stores, for later ones to open: python -m tests.releases.make"""

import contextlib
import io
import json
import os
import subprocess
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from shutil import copytree

from tests.releases.fixture import HERE, archive_of
from tests.releases.stage import stage_for
from tests.releases.subjects import SUBJECTS
from tests.support.servers import Postgres, PostgresWithPgvector

SERVERS = {"postgres": Postgres, "pgvector": PostgresWithPgvector}


@contextlib.contextmanager
def scratch_directory():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def fill(subject, store, states):
    """Keeps the runs' states in that file, and any packs under `--blobs` beside it."""
    with stage_for(subject, store) as stage:
        subject.fill(stage)
        states.write_text(json.dumps(stage.states(), indent=1))
    if Path("blobs").exists():
        copytree("blobs", states.with_name("blobs"), dirs_exist_ok=True)


def export(subject, kept):
    with stage_for(subject, "store") as stage:
        if getattr(subject, "EXPORTS_ALL", False):
            stage.do("export", "--all", kept / "all.outlast")
        else:
            for run in stage.client.list():
                if run.parent is None:
                    stage.client.get(run.id).export(kept / f"{run.id}.outlast")


def keep(subject, kept):
    kept.mkdir()
    with scratch_directory():
        fill(subject, "store", kept / "sqlite.json")
        copytree("store", kept / "store")
        export(subject, kept)
    with SERVERS[getattr(subject, "POSTGRES", "postgres")]() as server, scratch_directory():
        fill(subject, server.url, kept / "postgres.json")
        dump = [server.program("pg_dump"), "--no-owner", "--schema", "outlast", server.url]
        (kept / "postgres.sql").write_bytes(subprocess.check_output(dump))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = archive_of(version("outlast"))
    if archive.exists():
        raise SystemExit(f"{archive.name} exists, and a released fixture never changes.")
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        del os.environ[name]
    os.environ["PYTHONPATH"] = str(HERE / "startup")
    with tempfile.TemporaryDirectory() as kept:
        for name, subject in SUBJECTS.items():
            keep(subject, Path(kept, name))
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz") as tar:
            tar.add(kept, ".", filter=anonymous)
    archive.write_bytes(packed.getvalue())


if __name__ == "__main__":
    main()
