import pytest

from outlast.server.templates import Templates
from outlast.state.errors import UsageError
from tests.server.process import Served
from tests.support.sandboxes import make_tiny_root
from tests.support.world import needs_sandbox

APP = """
import outlast

@outlast.task
async def look():
    return (await outlast.shell("ls /bin/ls /usr/bin/env")).stdout
"""


@needs_sandbox
def test_a_request_can_name_only_the_images_that_the_operator_has(tmp_path):
    root = make_tiny_root(tmp_path / "root")
    (tmp_path / "app.py").write_text(APP)
    with Served(tmp_path, "app.py", None, "--template", f"tiny={root}") as server:
        refused = server.http.post("/v1/runs", json={"task": "look", "id": "a", "image": str(root)})
        server.http.post("/v1/runs", json={"task": "look", "id": "a", "image": "tiny"})

        assert (refused.status_code, "It has: tiny." in refused.text) == (404, True)
        assert server.wait_for("a", "done")["result"] == "/bin/ls\n"


def test_a_template_that_is_not_there_is_reported_at_the_start(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with Served(tmp_path, "app.py", None, "--template", "tiny=./gone.tar") as server:
        assert "template tiny yet. Cannot use the image ./gone.tar: there is no" in server.stderr


@pytest.mark.parametrize("flags", [["python:3.12"], ["=a"], ["a="], ["a=b", "a=c"]])
def test_a_bad_template_is_refused_with_an_example(flags):
    with pytest.raises(UsageError, match="base=python"):
        Templates(flags)
