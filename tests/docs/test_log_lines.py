"""docs/reference/log.md has a row for every kind of line."""

import re
from dataclasses import MISSING, fields
from pathlib import Path

from outlast.state import entries, log_lines

ROOT = Path(__file__).parents[2]
FIRST_CELLS = re.findall(
    r"^\| (`.+?) \|", (ROOT / "docs/reference/log.md").read_text(), re.MULTILINE
)
DOCUMENTED = set(re.findall(r"`(.+?)`", " ".join(FIRST_CELLS)))


def name_in_log(cls, monkeypatch):
    monkeypatch.setattr(log_lines, "to_meta", lambda entry: {})
    required = (f for f in fields(cls) if f.default is f.default_factory is MISSING)
    line = log_lines.log_line(cls(**{field.name: None for field in required}))
    return line.value["kind"] if line.name == "checkpoint" else line.name


def test_every_kind_of_entry_is_documented(monkeypatch):
    classes = [cls for cls in vars(entries).values() if isinstance(cls, type)]
    kinds = [cls for cls in classes if "kind" in vars(cls) and cls is not entries.Event]
    assert len(kinds) > 30
    assert {name_in_log(cls, monkeypatch) for cls in kinds} - DOCUMENTED == set()


def test_every_event_that_outlast_emits_is_documented():
    source = "\n".join(path.read_text() for path in (ROOT / "src/outlast").rglob("*.py"))
    constants = dict(re.findall(r'^([A-Z_]+) = "(.+)"$', source, re.MULTILINE))
    emitted = re.findall(r'\bemit\((?:"(.+?)"|([A-Z_]+)),', source)
    names = {literal or constants[constant] for literal, constant in emitted}
    assert "token" in names
    assert names - DOCUMENTED == set()
