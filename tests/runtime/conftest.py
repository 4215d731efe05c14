"""These tests stop a run in this process. Those that kill real workers are in tests/crashes."""

import pytest

import outlast
from outlast.runtime import admission, delivery


class Here:
    """Runs one run, again and again, in this process."""

    def __init__(self, store):
        self.store = store
        self._crashed = set()

    def run(self, job, id="r", **options):
        return outlast.run(job, id=id, store=self.store, **options)

    def crash_once(self, label="crash"):
        """Running out of memory is a crash: nothing more is recorded."""
        if label not in self._crashed:
            self._crashed.add(label)
            raise MemoryError

    def run_to_crash(self, job, id="r", **options):
        with pytest.raises(MemoryError):
            self.run(job, id, **options)

    def run_to_park(self, job, id="r", **options):
        with pytest.raises(outlast.RunParked):
            self.run(job, id, **options)
        return self.state(id)

    def do(self, verb, *args, id="r", **kwargs):
        with outlast.sync.connect(self.store) as client:
            result = getattr(client.get(id), verb)(*args, **kwargs)
            return list(result) if verb == "log" else result

    def state(self, id="r"):
        return self.do("state", id=id)

    def events(self, name, id="r"):
        return [line.value for line in self.do("log", id=id) if line.name == name]


@pytest.fixture
def here(tmp_path):
    return Here(tmp_path / "store")


@pytest.fixture
def impatient(monkeypatch):
    """Replay gives up on records that are not asked for sooner than it does for users."""
    monkeypatch.setattr(delivery, "PATIENCE_S", 0.15)
    monkeypatch.setattr(admission, "STANDSTILL_S", 0.3)
