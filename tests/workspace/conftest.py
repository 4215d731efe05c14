import pytest

from outlast.workspace import events, working_copy
from tests.workspace.bench import Bench


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench


@pytest.fixture
def watching(monkeypatch):
    """Even a small tree gets change events and an index."""
    monkeypatch.setattr(working_copy, "SMALL_TREE", 0)


@pytest.fixture(params=["events", "walk"])
def either_mode(request, watching, monkeypatch, tmp_path):
    if request.param == "walk":
        monkeypatch.setattr(events, "LIMITS", tmp_path / "no inotify")
    return request.param
