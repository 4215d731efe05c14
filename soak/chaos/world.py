"""The outside world: a server that takes the effects, and keeps its own record of them."""

import json
import socketserver
import threading
import time
from collections import Counter
from contextlib import suppress

from soak.chaos import script
from soak.chaos.evidence import Request


class _Handler(socketserver.StreamRequestHandler):
    server: "World"

    def handle(self) -> None:
        with suppress(ConnectionError):
            if (line := self.rfile.readline()).endswith(b"\n"):
                self.wfile.write(json.dumps(self.server.ask(*json.loads(line))).encode() + b"\n")


class World(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), _Handler)
        self.address = f"{host}:{self.server_address[1]}"
        self.record: list[Request] = []
        self.wanted: set[str] = set()
        """The runs that are to go on for now."""
        self.thoughts: Counter[str] = Counter()
        """By process, those that followed a whole turn there: a sign that it is committing."""
        self.builds = 0
        """How many turns have been about to write bulk."""
        self._latest: dict[str, tuple[str, int]] = {}
        self._keys: set[str] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def ask(self, verb: str, run: str, call: str, key: str, process: str) -> bool:
        with self._lock:
            if verb == "think":
                return self._think(run, int(call.split()[1]), process)
            known = key in self._keys
            self.record.append(Request(time.time(), verb, run, call, key, process, known))
            if verb == "send":
                self._keys.add(key)
            return known

    def _think(self, run: str, turn: int, process: str) -> bool:
        self.thoughts[process] += self._latest.get(run) == (process, turn - 1)
        self.builds += script.is_bulky(run, turn)
        self._latest[run] = process, turn
        return run in self.wanted
