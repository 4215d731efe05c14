import os
import socket
from contextlib import chdir, suppress

import outlast
from tests.support import probes
from tests.support.outside import here, reach


@outlast.step(workspace=True)
def append(name, text, fails=False):
    with open(outlast.workspace() / name, "a") as file:
        file.write(text)
    reach(f"appended {text}")
    if text == "b" and here.worker == 1:
        probes.reach_when_read(name, "capturing b")
    if fails:
        raise ValueError


@outlast.task
def appends(name):
    for text in "abc":
        append(name, text)


@outlast.task
def fails_twice():
    append("notes", "1")
    for text in "23":
        with suppress(ValueError):
            append("notes", text, fails=True)


@outlast.step(workspace=True)
def leave_a_socket():
    with socket.socket(socket.AF_UNIX) as server, chdir(outlast.workspace()):
        server.bind("socket")


@outlast.task
def installs(python):
    made = outlast.sync.shell(
        f"""set -e
        {python} -m venv --without-pip env
        echo 'print("from env")' >"$(echo env/lib/*/site-packages)/library.py"
        mkdir -p ~/.local/bin
        printf '#!/workspace/env/bin/python\\nimport library' >~/.local/bin/tool
        chmod +x ~/.local/bin/tool
        echo linked >a; ln a b; ln -s /workspace/a absolute; mkfifo fifo"""
    )
    assert made.exit_code == 0, made.stderr
    leave_a_socket()
    reach("installed")
    used = outlast.sync.shell("tool; echo more >>a; cat b; readlink absolute; stat -c %F fifo")
    return used.stdout + used.stderr, os.geteuid()


@outlast.task
def runs(command):
    result = outlast.sync.shell(command)
    return result.exit_code, result.stderr, outlast.sync.shell("cat before").stdout
