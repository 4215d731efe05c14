import os
import subprocess
from pathlib import Path

import pytest

from bootstrap.packages import find
from bootstrap.sdk_extras import JAVASCRIPT


@pytest.mark.skipif(not JAVASCRIPT.exists(), reason="Node.js is not installed")
def test_the_sdk_for_javascript_works_unchanged(server):
    command = [find("node"), Path(__file__).with_name("agent.mjs"), JAVASCRIPT]
    done = subprocess.run(command, env=os.environ, capture_output=True, text=True)

    assert done.stdout == "all done\n", done.stderr
