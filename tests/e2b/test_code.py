import base64
import runpy
from pathlib import Path

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

from bootstrap.sdk_extras import JUPYTER_ROOT
from tests.e2b.conftest import Server
from tests.support.worker import wait_until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        not JUPYTER_ROOT.exists(), reason="The Jupyter image is not built (make servers)"
    ),
]
EXAMPLE = Path(__file__).parents[2] / "examples/e2b_agent.py"


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory, tiny):
    jupyter = "--template", f"code-interpreter-v1={JUPYTER_ROOT}"
    with Server(tmp_path_factory.mktemp("server"), None, *tiny, *jupyter) as server:
        yield server


def test_code_runs_on_a_kernel_that_keeps_its_variables(server):
    sandbox = Sandbox.create(request_timeout=120)
    first = sandbox.run_code(
        "import os; x = 20; print(os.environ['A']); open('a', 'w').write('saved')", envs={"A": "1"}
    )
    assert (first.logs.stdout, first.text, first.execution_count) == (["1\n"], "5", 1)
    assert server.http.get(f"/v1/runs/{sandbox.sandbox_id}/file?path=a").text == "saved"
    assert sandbox.run_code("x + 1, 'A' in os.environ").text == "(21, False)"

    error = sandbox.run_code("x / 0").error
    assert (error.name, "x / 0" in error.traceback) == ("ZeroDivisionError", True)
    [chart] = sandbox.run_code(
        "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
    ).results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")

    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=1)
    assert sandbox.run_code("x").text == "20"
    assert sandbox.run_code("os._exit(1)").error.name == "KernelDied"

    context = sandbox.create_code_context(cwd="/etc")
    assert sandbox.run_code("import os; os.getcwd()", context=context).text == "'/etc'"
    sandbox.remove_code_context(context)
    assert context.id not in [one.id for one in sandbox.list_code_contexts()]
    with pytest.raises(SandboxException, match="no Jupyter kernel for r"):
        sandbox.run_code("1", language="r")

    sandbox.commands.run("python3 -m http.server 8000 --bind 127.0.0.1", background=True)
    wait_until(lambda: server.request(sandbox, "GET", "/a", 8000).text == "saved", "the port")
    assert "port is not open" in server.request(sandbox, "GET", "/", 8001).text


def test_an_image_without_jupyter_says_what_it_lacks(server):
    with pytest.raises(SandboxException, match=r"run_code cannot start.*python3"):
        Sandbox.create("base").run_code("1")


def test_the_example_runs(server, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    assert capsys.readouterr().out.splitlines()[-1] == "After the pause: total 60"
