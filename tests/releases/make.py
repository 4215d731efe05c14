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

from tests.releases.stage import HERE, stage_for
from tests.releases.subjects import SUBJECTS
from tests.support.servers import Postgres, program


@contextlib.contextmanager
def scratch_directory():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield


def filled(subject, store, states):
    with stage_for(subject, store) as stage:
        subject.fill(stage)
        states.write_text(json.dumps(stage.states(), indent=1))


def keep(subject, kept, postgres):
    kept.mkdir()
    with scratch_directory():
        filled(subject, "store", kept / "sqlite.json")
        copytree("store", kept / "store")
        with stage_for(subject, "store") as stage:
            for run in stage.client.list():
                if run.parent is None:
                    stage.client.get(run.id).export(kept / f"{run.id}.outlast")
    with scratch_directory():
        filled(subject, postgres.empty(), kept / "postgres.json")
        dump = [program("pg_dump"), "--no-owner", "--schema", "outlast", postgres.url]
        (kept / "postgres.sql").write_bytes(subprocess.check_output(dump))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = HERE / f"{version('outlast')}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive.name} exists, and a released fixture never changes.")
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as kept, Postgres() as postgres:
        for name, subject in SUBJECTS.items():
            keep(subject, Path(kept, name), postgres)
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz") as tar:
            tar.add(kept, ".", filter=anonymous)
    archive.write_bytes(packed.getvalue())


if __name__ == "__main__":
    main()
