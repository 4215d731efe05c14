"""What a worker process runs."""

import importlib
import os
import pickle
import sys
import traceback

import outlast
from tests.support import probes
from tests.support.outside import here


def main(directory, number, call, environment, kill_at, hold_at, prepare):
    os.chdir(directory)
    with open(f"{number}.stderr", "ab") as stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        del os.environ[name]
    os.environ.update(environment)
    here.enter(directory, number, kill_at, hold_at)
    probes.report_what_is_unseen()
    if prepare:
        prepare()
    (directory / f"{number}.outcome").write_bytes(pickle.dumps(_outcome(*call)))


def _outcome(module, name, input, options):
    task = getattr(importlib.import_module(module), name)
    try:
        return outlast.run(task(**input), **options), None
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        return None, error
