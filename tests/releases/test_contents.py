"""This release's fixture has an example of all that it can store, and nothing of its machine."""

import json
import re
from contextlib import closing, suppress
from importlib.metadata import version
from typing import get_args

import apsw
import pytest
import zstandard

from outlast.state.entries import Reason, Status
from tests.releases.fixture import HERE, archive_of, unpack
from tests.releases.subjects import SUBJECTS

WITHOUT_AN_EXAMPLE = {"uncancelled", "refused"}
"""Only a race writes these."""
ZSTD_FRAME = b"\x28\xb5\x2f\xfd"


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    assert archive_of(version("outlast")).exists(), "Make it: python -m tests.releases.make"
    return unpack(version("outlast"), tmp_path_factory.mktemp("kept"))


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
    assert {run["reason"] for run in runs} == {*get_args(Reason), None}


def test_it_has_every_kind_of_entry(kept):
    kinds = {kind for (kind,) in rows(kept, "SELECT kind FROM journal")}
    assert kinds | WITHOUT_AN_EXAMPLE == documented("Entries")


def test_it_has_a_row_in_every_table(kept):
    tables = documented("Tables") - {"packs", "uploads"}  # Only PostgreSQL has those.
    assert {table for table in tables if [*rows(kept, f"SELECT 1 FROM {table}")]} == tables


def test_it_has_a_store_with_blobs_and_runs_with_an_image_and_a_service(kept):
    runs = json.loads((kept / "sandboxes/sqlite.json").read_text()).values()
    assert all(any(run[field] for run in runs) for field in ("image", "services", "ram"))
    assert [*rows(kept, "SELECT 1 FROM settings WHERE name = 'blobs' AND value <> ''")]


def everything_in(kept):
    """Each file and stored value, and what each zstd frame in those expands to."""
    parts = [path.read_bytes() for path in kept.rglob("*") if path.is_file()]
    parts += [data for (data,) in rows(kept, "SELECT value FROM journal") if data]
    parts += [data for (data,) in rows(kept, "SELECT frame FROM blobs") if data]
    for dump in kept.glob("*/postgres.sql"):
        parts += map(bytes.fromhex, re.findall(r"\\\\x([0-9a-f]+)", dump.read_text()))
    for part in parts:
        yield part
        for frame in re.finditer(re.escape(ZSTD_FRAME), part):
            with suppress(zstandard.ZstdError):
                yield zstandard.ZstdDecompressor().decompressobj().decompress(part[frame.start() :])


def test_it_holds_no_path_or_program_of_the_machine_that_made_it(kept):
    unwanted = re.compile(rb"/(?:tmp|home|root|usr/lib/python\S*|site-packages)/[ -~]*|\x7fELF")
    assert {found for part in everything_in(kept) for found in unwanted.findall(part)} == set()
