"""Deals out the faults: first each kind by itself, then at random and often two at once."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from soak.chaos import collect
from soak.chaos.evidence import FAULTS, Fault
from soak.chaos.network import Network
from soak.chaos.supervisor import Supervisor
from soak.chaos.world import World
from soak.machine import Machine
from tests.support.servers import MinIO, Postgres, Server

LEASE_S = 1.0
PATIENCE_S = 45
SIGNS_OF_WORK = 3
ON_A_MACHINE = [kind for kind in FAULTS if not kind.endswith("crash")]


def _wait(condition: Callable[[], object], patience: float = PATIENCE_S) -> bool:
    give_up_at = time.monotonic() + patience
    while not condition():
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.1)
    return True


class Faults:
    def __init__(
        self, supervisor: Supervisor, network: Network, world: World, db: Postgres, bucket: MinIO
    ) -> None:
        self._supervisor, self._network, self._world = supervisor, network, world
        self._db, self._bucket = db, bucket
        self.record: list[Fault] = []
        self.trouble: list[str] = []
        self.called_off = False
        self._share: Callable[[], float] = lambda: 0

    def progress(self) -> float:
        """From 0 to 1. It keeps pace with the faults on a slow host, and is 1 only after them."""
        return self._share()

    def deal(self, seed: int, seconds: float) -> None:
        chance, began = random.Random(seed), time.monotonic()

        def elapsed() -> float:
            return (time.monotonic() - began) / seconds

        self._share = lambda: min(elapsed(), (len(self.record) + 1) / len(FAULTS), 0.999)
        for kinds in _hands(chance):
            enough = len(self.record) >= len(FAULTS) and elapsed() >= 1
            if enough or self.trouble or self.called_off:
                break
            self._play(kinds, random.Random(chance.random()))
        self._share = lambda: 1

    def _play(self, kinds: list[str], chance: random.Random) -> None:
        machines = self._busy_first(chance)
        # Later on, the machine may be an idle one, or the only one left that could take over.
        patience = PATIENCE_S if len(self.record) < len(FAULTS) else 2 * LEASE_S
        with ThreadPoolExecutor() as pool:
            struck = []
            for kind, machine in zip(kinds, machines, strict=False):
                # Past two leases, a successor has reconciled and a held-up request is a repeat.
                seconds = LEASE_S * chance.uniform(1.5, 3.5)
                struck.append(pool.submit(self._strike, kind, machine, seconds, patience))
                time.sleep(chance.uniform(0, LEASE_S) if len(kinds) > 1 else 0)
        for future in struck:
            future.result()

    def _busy_first(self, chance: random.Random) -> list[Machine]:
        """Waits until the fleet is at work again, and puts a machine that is at the front."""
        machines = chance.sample(self._supervisor.machines, k=len(self._supervisor.machines))
        thoughts = self._world.thoughts
        before = thoughts.copy()

        def signs(machine: Machine) -> int:
            return thoughts[machine.process] - before[machine.process]

        if not _wait(lambda: max(map(signs, machines)) >= SIGNS_OF_WORK):
            self.trouble.append(f"no worker got on for {PATIENCE_S} s")
            return []
        return sorted(machines, key=lambda machine: signs(machine) < 2)

    def _strike(self, kind: str, machine: Machine, seconds: float, patience: float) -> None:
        process = machine.process if kind in ON_A_MACHINE else None
        with self._fault(kind, machine):
            began, has_told = time.time(), self._sign_of(kind)
            time.sleep(0 if kind in ("kill", "drain") else seconds)
            _wait(has_told, patience)  # Whether it did tell is for the checker to say.
            ended = time.time()
        self.record.append(Fault(kind, process, began, ended))

    def _sign_of(self, kind: str) -> Callable[[], bool]:
        """A fault lasts until it has told: a run has changed hands, or has needed the bucket."""
        builds, now = self._world.builds, time.time()
        if kind == "bucket crash":
            return lambda: self._world.builds > builds + 2
        if kind in ("kill", "drain", "database crash"):
            return lambda: True
        return lambda: collect.has_expired(self._db, now - LEASE_S, now + LEASE_S / 5)

    @contextmanager
    def _fault(self, kind: str, machine: Machine) -> Iterator[None]:
        with {
            "kill": lambda: self._killed(machine),
            "destroy": lambda: self._destroyed(machine),
            "freeze": lambda: _frozen(machine),
            "cut from the database": lambda: self._network.cut(machine.name, self._db.port),
            "cut from everything": lambda: self._network.cut(machine.name),
            "drain": lambda: self._drained(machine),
            "database crash": lambda: _crashed(self._db),
            "bucket crash": lambda: _crashed(self._bucket),
        }[kind]():
            yield

    @contextmanager
    def _killed(self, machine: Machine) -> Iterator[None]:
        with self._supervisor.replacing(machine):
            machine.kill()
            yield

    @contextmanager
    def _destroyed(self, machine: Machine) -> Iterator[None]:
        """The wire goes first: a machine that has vanished does not close its connections."""
        with self._supervisor.replacing(machine), self._network.cut(machine.name):
            machine.kill()
            machine.wipe()
            yield

    @contextmanager
    def _drained(self, machine: Machine) -> Iterator[None]:
        with self._supervisor.replacing(machine):
            machine.send(signal.SIGTERM)
            yield
            if not _wait(lambda: machine.exit_code is not None):
                self.trouble.append(f"{machine.process} had not drained after {PATIENCE_S} s")
                machine.kill()


@contextmanager
def _frozen(machine: Machine) -> Iterator[None]:
    machine.send(signal.SIGSTOP)
    yield
    machine.send(signal.SIGCONT)


@contextmanager
def _crashed(server: Server) -> Iterator[None]:
    server.crash()
    yield
    server.start()


def _hands(chance: random.Random) -> Iterator[list[str]]:
    for kind in chance.sample(FAULTS, k=len(FAULTS)):
        yield [kind]
    while True:
        first, second = chance.sample(FAULTS, k=2)
        yield [first, second] if chance.random() < 0.5 else [first]
