"""Keeps SQLite off filesystems where its locks and shared memory do not work."""

import os
import re
from pathlib import Path

from outlast.state.errors import StoreError

MOUNTS = Path("/proc/self/mounts")
SHARED = re.compile(
    r"nfs\d?|cifs|smb\w*|9p|virtiofs|vboxsf|prl_fs|drvfs|fakeowner|ceph|lustre|gpfs|afs"
    r"|fuse\.(sshfs|glusterfs|s3fs|gcsfuse|rclone|juicefs|grpcfuse|vmhgfs-fuse|ceph-fuse)"
)


def refuse_shared_filesystem(directory: Path) -> None:
    kind = _filesystem(directory.resolve())
    if SHARED.fullmatch(kind):
        raise StoreError(
            f"The store at {directory} is on a network or VM-shared filesystem ({kind}), where "
            "SQLite can lose commits. Move it to a local disk, and name it with --store."
        )


def _filesystem(path: Path) -> str:
    if not MOUNTS.exists():
        return ""
    kinds = {}
    for line in MOUNTS.read_bytes().splitlines():
        _, point, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
        kinds[Path(os.fsdecode(point))] = os.fsdecode(kind)
    return next((kinds[place] for place in (path, *path.parents) if place in kinds), "")
