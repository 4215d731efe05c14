"""Snapshots of a run's files: capture, restore and comparison."""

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
