import os
import pty

from tests.cli.terminal import finished, read_until


def test_a_run_is_moved_to_another_store_and_removed_from_this_one(outlast):
    result = outlast("run app.py:squares --id a").json
    exported = outlast("export a a.outlast --json")
    assert (exported.json, exported.err) == (
        {"runs": ["a"], "bytes": os.path.getsize("a.outlast")},
        "",
    )
    assert outlast("import a.outlast --store other --json").json == exported.json
    outlast("import a.outlast --store other").refused("already has", "outlast rm a --store other")
    assert outlast("show a --store other --json").json["result"] == result

    assert "outlast gc" in outlast("rm a").out
    outlast("rm a").refused("no run 'a'")
    assert "The store went from" in outlast("gc --keep 1").out
    outlast("gc --keep 0").refused("1 or more")
    outlast("gc --store nowhere").refused("no store")
    outlast("import app.py").refused("not an archive")
    outlast("import missing").refused("Cannot read missing")


def test_a_terminal_gets_a_progress_bar(outlast):
    outlast("run app.py:squares --id a")
    screen, device = pty.openpty()
    process = outlast.start("gc --json", stderr=device, env={**os.environ, "TERM": "xterm"})
    os.close(device)
    with open(screen, "rb", buffering=0) as reader:
        read_until(reader, "━")
        assert finished(process).json["pruned"] == 0
