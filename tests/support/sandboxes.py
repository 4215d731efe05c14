"""Marks for the tests that need a back end or an image, and a root that is quick to make."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from bootstrap import debian_image
from bootstrap.packages import find
from outlast.sandbox import bubblewrap, gvisor, interpreter, sandbox_problem
from tests.workspace import bench

problem_of = functools.cache(sandbox_problem)

needs_oci = pytest.mark.skipif(
    not (find("skopeo") and find("umoci")), reason="skopeo or umoci is not installed"
)
needs_debian = pytest.mark.skipif(
    not debian_image.is_built(), reason="The Debian image is not built (make servers)"
)
PROGRAMS = "bash cat chown env id ls mkdir mv ln rm sleep touch true unshare"


def require(backend):
    """Skips the test unless this back end works. Trying one is too slow to do on import."""
    if problem := problem_of(backend):
        pytest.skip(problem)
    return backend


def make_tiny_root(root):
    """A root with a shell and a few of the host's programs, and no Python."""
    programs = [shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS.split()]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    places = {path: path for path in re.findall(r"(/\S+) \(0x", listing)}
    for path, place in (places | {path: f"/bin/{Path(path).name}" for path in programs}).items():
        (target := root / place.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    (root / "bin/sh").symlink_to("/bin/bash")
    return root


@contextmanager
def python_for_all(top):
    """Has supervisors run on a copy of Python in `top`, as another user may be kept from ours."""
    own = interpreter.in_a_sandbox()
    copy = own._replace(mounts=[_copied(mount, top) for mount in own.mounts])
    with ExitStack() as patches:
        for backend in bubblewrap, gvisor:
            patches.enter_context(mock.patch.object(backend, "in_a_sandbox", return_value=copy))
        yield


def as_ordinary_user(scenario):
    with tempfile.TemporaryDirectory(dir="/tmp") as top, python_for_all(Path(top)):
        os.chmod(top, 0o755)
        bench.as_ordinary_user(scenario)


def _copied(mount, top):
    if mount.kind != "read-only":
        return mount
    place = top / mount.target.replace("/", "-")
    if os.path.isdir(mount.source):
        unneeded = shutil.ignore_patterns("site-packages", "test", "config-*", "__pycache__")
        shutil.copytree(mount.source, place, ignore=unneeded)
        (place / "site-packages").mkdir()
    else:
        shutil.copy(mount.source, place)
    return mount._replace(source=str(place))
