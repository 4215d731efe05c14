"""This release's fixture has an example of all that it can store, and nothing of its machine."""

import json
import re
import tarfile
from contextlib import closing
from importlib.metadata import version
from typing import get_args

import apsw
import pytest

from outlast.state.data import thaw, unpack
from outlast.state.entries import Reason, Status
from tests.releases.stage import HERE
from tests.releases.subjects import SUBJECTS

WITHOUT_AN_EXAMPLE = {"uncancelled", "refused"}
"""Only a race writes these."""
UNRELEASED_REASONS = {"store"}
UNRELEASED_TABLES = {
    "declarations",
    "declared_sets",
    "declarers",
    "events",
    "images",
    "labels",
    "places",
    "schedules",
    "starts",
    "vector_spaces",
    "fact_vectors",
}
UNRELEASED = {"files", "held", "inherited", "memory", "patched", "service"}
"""These are newer than the latest release. The next one's fixture needs an example of each."""


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    archive = HERE / f"{version('outlast')}.tar.xz"
    assert archive.exists(), "Make it: python -m tests.releases.make"
    with tarfile.open(archive) as tar:
        tar.extractall(directory := tmp_path_factory.mktemp("kept"), filter="data")
    return directory


def rows(kept, query):
    for name in SUBJECTS:
        with closing(apsw.Connection(str(kept / name / "store/store.db"))) as database:
            yield from database.execute(query).fetchall()


def documented(heading):
    """The names in the first column of that section's table."""
    page = (HERE.parents[1] / "docs/reference/storage.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", section, re.M))))


@pytest.mark.parametrize("states", ["sqlite.json", "postgres.json"])
def test_it_has_every_status_and_every_reason_to_park(kept, states):
    runs = [
        run for name in SUBJECTS for run in json.loads((kept / name / states).read_text()).values()
    ]
    assert {run["status"] for run in runs} == {*get_args(Status)}
    assert {run["reason"] for run in runs} | UNRELEASED_REASONS == {*get_args(Reason), None}


def test_it_has_every_kind_of_entry(kept):
    kinds = {kind for (kind,) in rows(kept, "SELECT kind FROM journal")}
    assert kinds | WITHOUT_AN_EXAMPLE | UNRELEASED == documented("Entries")


def test_it_has_a_row_in_every_table(kept):
    tables = documented("Tables") - {"packs", "uploads"}  # Only PostgreSQL has those.
    tables -= UNRELEASED_TABLES
    assert {table for table in tables if [*rows(kept, f"SELECT 1 FROM {table}")]} == tables


def test_it_holds_no_path_of_the_machine_that_made_it(kept):
    entries = rows(kept, "SELECT meta, value FROM journal")
    texts = [repr((unpack(meta), thaw(value))) for meta, value in entries]
    texts += [path.read_text() for path in kept.glob("*/*.json")]
    assert [text for text in texts if re.search(r"/(tmp|home|root|site-packages)/", text)] == []
