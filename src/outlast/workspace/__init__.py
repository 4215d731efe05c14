"""Snapshots of a run's files: capture, restore and comparison.

Start at `working_copy.py`. It keeps a `Mirror`, a tree in memory of the files on disk. `scan.py`
updates the mirror from the disk, and `capture.py` turns the mirror into a snapshot. In the other
direction, `align.py` compares the mirror with a snapshot, and `restore.py` rewrites what differs.
The stored format is in `tree.py`, `lists.py` and `content.py`.
"""

from outlast.workspace.capture import Capture
from outlast.workspace.changes import Change, changes
from outlast.workspace.disk import DiskFull
from outlast.workspace.patch import patch
from outlast.workspace.restore import write_files
from outlast.workspace.source import capture_source
from outlast.workspace.working_copy import WorkingCopy

__all__ = [
    "Capture",
    "Change",
    "DiskFull",
    "WorkingCopy",
    "capture_source",
    "changes",
    "patch",
    "write_files",
]
