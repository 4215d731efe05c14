"""A store and working copies, with no runtime above them."""

import multiprocessing
import os
import stat
import subprocess
import tempfile
from pathlib import Path

from bootstrap.packages import search_path
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.errors import StoreDamaged
from outlast.store.blobs import Blobs
from outlast.store.sqlite import SQLite
from outlast.workspace import WorkingCopy

NOBODY = 65534


class Bench:
    def __init__(self, root):
        self.root = root
        self.database = SQLite(root / "store")
        self.blobs = Blobs(self.database, None, root / "cache")
        self.packs = root / "store" / "packs"
        self.outside = Path(tempfile.mkdtemp(dir=root))
        self._copies = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for copy in self._copies:
            copy.close(delete=True)
        self.database.close()

    def open(self, snapshot=None, uid=None, save=None):
        uid = uid or f"run{len(self._copies)}"
        self._copies.append(WorkingCopy.open(self.root / "work", uid, self.blobs, snapshot, save))
        return self._copies[-1]

    def commit(self, staged):
        with self.database.transaction() as transaction:
            staged.commit(transaction)

    def checkpoint(self, copy):
        capture = copy.capture()
        self.commit(capture.staged)
        copy.committed(capture)
        return capture.snapshot

    def damaged(self, *digests):
        """Why each damaged snapshot is damaged, found as `outlast check` finds it."""
        reach = SnapshotWalker(self.blobs, lambda: None, lambda digest: len(self.blobs.get(digest)))
        return _failures(reach.snapshot, digests)

    def damaged_blobs(self):
        digests = [digest for (digest,) in self.sql("SELECT digest FROM blobs")]
        return set(_failures(self.blobs.get, digests).values())

    def sql(self, statement, *values):
        with self.database._writers.connection() as connection:
            return connection.execute(statement, values).fetchall()

    def stored(self):
        return self.sql("SELECT total(length) FROM blobs")[0][0]


def _failures(read, digests):
    found = {}
    for digest in digests:
        try:
            read(digest)
        except StoreDamaged as error:
            found[digest] = str(error)
    return found


def describe(top):
    """All that a snapshot promises to keep, read without any of outlast's code."""
    found, first_names = {}, {}
    for path in [top, *sorted(top.rglob("*"))]:
        status, name = path.lstat(), str(path.relative_to(top))
        content = None
        if stat.S_ISREG(status.st_mode):
            content = path.read_bytes()
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        same_as = first_names.setdefault(status.st_ino, name)
        found[name] = (oct(status.st_mode), status.st_mtime_ns, content, same_as)
    return found


def write(top, files):
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(directory, *arguments, home=None, **options):
    env = {"PATH": search_path(), "GIT_CONFIG_NOSYSTEM": "1"} | ({"HOME": home} if home else {})
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments]
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_repository(directory, files):
    write(directory, files)
    git(directory, "init", "-q", "--template=")
    git(directory, "add", "-f", ".")
    git(directory, "commit", "-qm", "Start")


def as_ordinary_user(scenario):
    """Runs `scenario(bench)` in a process that permissions apply to."""

    def run():
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        with tempfile.TemporaryDirectory(dir="/tmp") as root, Bench(Path(root)) as bench:
            scenario(bench)

    with tempfile.TemporaryDirectory() as root, Bench(Path(root)):
        pass  # Loads the SQL, which the other user may be unable to read.
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0
