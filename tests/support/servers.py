"""Real PostgreSQL, PgBouncer and MinIO servers, each on a free port, for tests and benchmarks."""

import atexit
import functools
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path
from unittest import SkipTest

import psycopg

from bootstrap.embeddings import PGVECTOR, READY, install_pgvector
from bootstrap.packages import PACKAGES, SERVERS, find
from tests.support.worker import wait_until

LOOPBACK = "127.0.0.1"
PASSWORD = "pg-secret-4f1c"
ACCESS_KEY, SECRET_KEY = "outlast-key-id", "s3-secret-9b7e"


def program(name):
    """The path of a program. A test that needs a missing one is skipped."""
    if found := find(name):
        return found
    title = next((p.title for p in PACKAGES.values() if name in p.programs), name)
    raise SkipTest(f"{title} is not installed.")


def program_for_nobody(name):
    """Like `program`, for a server that root starts as another user."""
    path, servers = Path(program(name)).resolve(), SERVERS.resolve()
    if os.geteuid() != 0 or _is_public(path) or not path.is_relative_to(servers):
        return program(name)
    # That user cannot enter the checkout, as when it is under /root.
    package = servers / path.relative_to(servers).parts[0]
    if (package / "conda-meta").exists():  # Its programs work only where they were installed.
        raise SkipTest("root cannot start PostgreSQL from a private folder (move the checkout)")
    return _public_copy(package) / "bin" / name


def _is_public(path):
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)


@functools.cache
def _public_copy(folder):
    top = tempfile.mkdtemp(prefix="outlast-programs-")
    atexit.register(shutil.rmtree, top)
    subprocess.run(["cp", "--archive", folder, top], check=True)
    subprocess.run(["chmod", "--recursive", "a+rX", top], check=True)
    return Path(top, folder.name)


def free_port(host=LOOPBACK):
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A context manager. It keeps its port and its data from `crash` to `start`."""

    def __init__(self, host=LOOPBACK):
        self.host, self.port = host, free_port(host)
        self.directory = Path(tempfile.mkdtemp(prefix=f"outlast-{type(self).__name__.lower()}-"))
        self.process = None
        self._user = {}
        if os.geteuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        try:
            self.prepare()
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.directory)

    def prepare(self):
        pass

    def launch(self, command, **options):
        with open(self.directory / "log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            options = {"cwd": self.directory, **streams, **self._user, **options}
            return subprocess.Popen(command, start_new_session=True, **options)

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def start(self):
        self.process = self.spawn()
        wait_until(lambda: self.process.poll() is not None or self.answers(), "a server to start")
        assert self.process.poll() is None, self.log
        return self

    def crash(self):
        """SIGKILL, for it and for every process that it has started."""
        if self.process:
            pids = self.freeze()
            self._signal(signal.SIGKILL, pids)
            self.process.wait()
            wait_until(lambda: not any(map(_is_running, pids)), "a server to die")
            self.process = None

    def freeze(self):
        self._signal(signal.SIGSTOP, [self.process.pid])
        self._signal(signal.SIGSTOP, pids := self._pids())
        return pids

    def thaw(self):
        self._signal(signal.SIGCONT, self._pids())

    def revive(self):
        """Undoes a `crash` or a `freeze`, if there was one."""
        if self.process is None:
            return self.start()
        self.thaw()
        return self

    def cpu_seconds(self):
        """What it has used so far, with all of its processes, alive or not."""
        ticks = 0
        for pid in self._pids():
            with suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def _pids(self):
        pid = self.process.pid
        with suppress(OSError):
            return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        return [pid]

    def _signal(self, number, pids):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class _SpeaksPostgres(Server):
    @property
    def url(self):
        return f"postgresql://outlast:{PASSWORD}@{self.host}:{self.port}/postgres"

    def sql(self, text, *params):
        with psycopg.connect(self.url, autocommit=True, connect_timeout=2) as connection:
            cursor = connection.execute(text, params or None)
            return cursor.fetchall() if cursor.description else None

    def answers(self):
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


class Postgres(_SpeaksPostgres):
    """It syncs its commits, as it would for a user. `settings` are those of postgresql.conf."""

    def __init__(self, host=LOOPBACK, **settings):
        super().__init__(host)
        self.settings = {"max_connections": 200, **settings}

    def program(self, name):
        return program_for_nobody(name)

    def prepare(self):
        (self.directory / "password").write_text(PASSWORD)
        options = "--username outlast --pwfile password --auth md5 --encoding UTF8 --no-locale"
        made = self.launch([self.program("initdb"), "data", "--no-sync", *options.split()])
        assert made.wait() == 0, self.log
        with open(self.directory / "data/pg_hba.conf", "a") as rules:
            rules.write("host all all samenet md5\n")

    def spawn(self):
        # After SIGKILL the old server may linger as a zombie, which this file would point at.
        (self.directory / "data/postmaster.pid").unlink(missing_ok=True)
        place = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": ""}
        memory = {"dynamic_shared_memory_type": "mmap"}  # So that a kill leaves none in /dev/shm.
        flags = [f"--{name}={value}" for name, value in (place | memory | self.settings).items()]
        return self.launch([self.program("postgres"), "-D", "data", *flags])

    def drop_connections(self):
        self.sql(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def empty(self):
        """Makes it a database that outlast has never used, and gives its URL."""
        self.sql("DROP SCHEMA IF EXISTS outlast CASCADE")
        return self.url


class PostgresWithPgvector(Postgres):
    def program(self, name):
        if not (PGVECTOR / READY).exists():
            raise SkipTest("no pgvector (install micromamba, then make servers)")
        folder = PGVECTOR.resolve()
        if os.geteuid() == 0 and not _is_public(folder):
            folder = _public_pgvector()
        return folder / "bin" / name


@functools.cache
def _public_pgvector():
    """A copy would not work, so it is installed again, from micromamba's cache."""
    top = Path(tempfile.mkdtemp(prefix="outlast-programs-"))
    atexit.register(shutil.rmtree, top)
    install_pgvector(top / "pgvector")
    subprocess.run(["chmod", "--recursive", "a+rX", top], check=True)
    return top / "pgvector"


class PgBouncer(_SpeaksPostgres):
    """In transaction mode, with few connections, so that clients do swap them."""

    def __init__(self, postgres):
        super().__init__(postgres.host)
        self.postgres = postgres

    def prepare(self):
        (self.directory / "users").write_text(f'"outlast" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self.postgres.host} port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 5\nserver_round_robin = 1\nserver_login_retry = 0.2\n"
        )

    def spawn(self):
        return self.launch([program_for_nobody("pgbouncer"), "pgbouncer.ini"])


class MinIO(Server):
    url = "s3://bucket/blobs"

    @property
    def environment(self):
        """With these, a client asks only this server, even if it finds no keys."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": f"http://{self.host}:{self.port}",
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def prepare(self):
        self._user = {}
        (self.directory / "data/bucket").mkdir(parents=True)

    def spawn(self):
        keys = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self.directory)}
        command = [program("minio"), "server", "data", "--address", f"{self.host}:{self.port}"]
        return self.launch(command, env={"PATH": os.environ["PATH"], **keys, **quiet})

    def answers(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.host}:{self.port}/minio/health/cluster"
        with suppress(OSError), direct.open(url, timeout=2):
            return True
