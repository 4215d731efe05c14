"""A process that forks while it has a SQLite store open."""

import subprocess
import sys

import pytest

PAYS_IN_A_CHILD = """
import os, sys, threading, outlast

@outlast.effect
def pay(order: str):
    print("paid", order, flush=True)

@outlast.task
def buy(order: str):
    pay(order)

@outlast.task
def idle(): ...

def keep_busy():
    while not stop.is_set():
        parent.start(idle())
        busy.set()

(opened, say_opened), (closed, say_closed) = os.pipe(), os.pipe()
busy, stop = threading.Event(), threading.Event()
with outlast.sync.connect("store") as parent:
    thread = threading.Thread(target=keep_busy)
    thread.start()
    busy.wait()
    if sys.argv[1] == "idle":
        stop.set()
        thread.join()
    if not os.fork():
        with outlast.sync.connect("store") as child:
            child.run(buy("early"), id="early")
            os.write(say_opened, b".")
            os.read(closed, 1)
            child.run(buy("late"), id="late")
        os._exit(0)
    os.close(say_opened)
    os.read(opened, 1)
    stop.set()
    thread.join()
os.write(say_closed, b".")
assert os.wait()[1] == 0
for order in "early", "late":
    outlast.run(buy(order), id=order, store="store")
"""

FORKS_IN_A_TRANSACTION = """
import os, outlast
from pathlib import Path
from outlast.store.sqlite import SQLite, pool

pool.FORK_WAIT_S = 0
with SQLite(Path("store")).transaction():
    if not os.fork():
        try:
            SQLite(Path("store"))
        except outlast.StoreError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


READS_IN_A_CHILD = """
import os, signal, threading
from pathlib import Path
from outlast.store.sqlite import READERS, SQLite

database = SQLite(Path("store"))

def use():
    database.read("schema")
    database.change_count()

def use_in_a_transaction():
    with database.transaction():
        use()

def repeat(work):
    while not stop.is_set():
        work()

stop = threading.Event()
jobs = [use_in_a_transaction, *[use] * 2 * READERS]
for job in jobs:
    threading.Thread(target=repeat, args=[job]).start()
for _ in range(5):
    if not os.fork():
        signal.alarm(20)
        use()
        os._exit(0)
    print(os.wait()[1])
stop.set()
"""


def output_of(script, directory, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, cwd=directory, text=True, timeout=120)


@pytest.mark.parametrize("parent", ["idle", "busy"])
def test_what_a_child_commits_stays_after_its_parent_has_closed_the_store(tmp_path, parent):
    assert output_of(PAYS_IN_A_CHILD, tmp_path, parent) == "paid early\npaid late\n"


def test_a_child_that_was_forked_in_a_transaction_is_refused_the_store(tmp_path):
    assert "`spawn` method" in output_of(FORKS_IN_A_TRANSACTION, tmp_path)


def test_a_child_can_read_although_many_threads_were_reading_at_the_fork(tmp_path):
    assert output_of(READS_IN_A_CHILD, tmp_path).split() == ["0"] * 5
