import os
import pty
from contextlib import closing
from pathlib import Path

from outlast.state.data import freeze
from outlast.store.facts import FactChange
from outlast.store.store import Store
from outlast.store.thread_layers import Note
from tests.cli.terminal import finished, read_until

SAVED_STATE = Note("", "1", True, freeze([None, "", b"", {}]))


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
    outlast("gc --older-than 30").refused("such as 90s")
    assert "No family can be removed yet" in outlast("gc --older-than 30d").out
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


def test_a_whole_store_is_moved_and_what_its_runs_share_is_removed(outlast):
    for id in "ab":
        outlast(f"run app.py:squares --id {id}")
    with closing(Store(Path(".outlast"))) as store:
        store.threads.open("chat").result()
        store.threads.append(store.threads.find("chat"), [SAVED_STATE], []).result()
        with store.database.transaction() as transaction:
            FactChange("notes", "sky", freeze("blue")).commit(transaction, 0)

    assert "the whole store" in outlast("export --all all.outlast").out
    assert "Imported 2 runs" in outlast("import all.outlast --store other").out
    for flag, name in ("--thread", "chat"), ("--memory", "notes"):
        outlast(f"rm {flag} wrong --store other").refused(f"The store has {name!r}")
        assert "Removed" in outlast(f"rm {flag} {name} --store other").out
        outlast(f"rm {flag} {name} --store other").refused("The store has none")
    outlast("rm a --thread chat").refused("Name one thing")
    outlast("export a").refused("outlast export RUN FILE")
