import sys

import pytest

from tests.cli.terminal import APP, Terminal


@pytest.fixture
def outlast(tmp_path, monkeypatch, capfdbinary):
    """The command line, in a directory that holds app.py."""
    (tmp_path / "app.py").write_text(APP.read_text())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with Terminal(tmp_path, capfdbinary) as terminal:
        yield terminal
