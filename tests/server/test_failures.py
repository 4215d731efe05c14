"""What the API and `show` say about a failure, on both stores."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.api import Run, ok, start
from tests.server.process import Served

APP = Path(__file__).parent / "console/troubles.py"


@pytest.mark.stores
def test_a_parents_failure_leads_to_its_child_and_to_the_failed_call(store_location, tmp_path):
    with Served(tmp_path, APP, store_location) as server:
        parent, child = start(server, "invoices", "all"), Run(server, "all/2")
        error = parent.until("failed")["error"]

        assert error["child"] == child.id
        assert ok(parent.get("children")) == {"done": 2, "failed": 1}
        call = ok(child.get("call", at=ok(child.get())["error"]["checkpoint"]))
        assert call["arguments"]["item"] == {"sku": "mug"}
        assert [e["location"] for e in (call["error"], *call["retried"])] == [error["location"]] * 2
        assert ok(child.get("call", at=0)) is None

    command = [sys.executable, "-m", "outlast", "show", "all", "--store", str(store_location)]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for words in "2 done, 1 failed", "failed child  all/2", error["location"], "return item[":
        assert words in shown
