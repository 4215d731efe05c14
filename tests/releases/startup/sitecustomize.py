"""Keeps the machine's paths out of the tracebacks that a fixture holds.

`make.py` puts this folder on the PYTHONPATH of the processes that fill the stores.
"""

import os
import re
import traceback

_extract = traceback.StackSummary.extract


def _extract_with_relative_paths(*arguments, **options):
    stack = _extract(*arguments, **options)
    for frame in stack:
        installed = re.search(r"\w+-packages/.*", frame.filename)
        frame.filename = installed[0] if installed else os.path.basename(frame.filename)
    return stack


traceback.StackSummary.extract = _extract_with_relative_paths
