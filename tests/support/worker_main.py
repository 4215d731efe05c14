"""What a worker process runs."""

import importlib
import os
import pickle
import sys
import traceback

import outlast
from outlast.runtime.service import run_as_main
from outlast.runtime.settings import Settings
from tests.support import event_loop, probes
from tests.support.outside import here


def main(directory, number, call, environment, kill_at, hold_at, prepare):
    os.chdir(directory)
    with open(f"{number}.stderr", "ab") as stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
    for name in [name for name in os.environ if name.startswith(("OUTLAST_", "AWS_"))]:
        del os.environ[name]
    os.environ.update(environment)
    event_loop.install()
    here.enter(directory, number, kill_at, hold_at)
    probes.report_what_is_unseen()
    if prepare:
        prepare()
    (directory / f"{number}.outcome").write_bytes(pickle.dumps(_outcome(call)))


def run(name, input, options):
    return outlast.run(_task(*name)(**input), **options)


def work(names, concurrency):
    tasks = [_task(*name) for name in names]
    run_as_main(Settings.load(), lambda client: client.work(tasks, concurrency=concurrency))


def _task(module, name):
    return getattr(importlib.import_module(module), name)


def _outcome(call):
    try:
        return call(), None
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        return None, error
