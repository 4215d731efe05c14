"""A store with `--blobs`, whose runs have a service, an image, gVisor and saved memory."""

from pathlib import Path

from tests.releases.stage import CWD, run
from tests.support.sandboxes import make_tiny_root

APP = "sandboxes_app.py"
SANDBOXES = "bubblewrap", "gvisor"
RESULTS = {
    "host": "3 starts, stocked: True",
    "newcomer": "Welcome.\n",
    "resident": "Welcome.\nChanged.\n",
    "dreamer": "Welcome.\nChanged.\n",
}
NOT_YET_RUN = {}
BLOBS = f"{CWD}/blobs"


def make_image():
    """Its shell is a script, and all its other programs are those that the run has borrowed."""
    for folder in "bin", "etc", "usr":
        Path("image", folder).mkdir(parents=True)
    Path("image/etc/motd").write_text("Welcome.\n")
    Path("image/bin/sh").write_text('#!/usr/bin/bash\nexec bash "$@"\n')
    Path("image/bin/sh").chmod(0o755)
    Path("image/usr/bin").symlink_to("/workspace/programs/bin")
    for folder in "lib", "lib64", "usr/lib", "usr/lib64":
        Path("image", folder).symlink_to(f"/workspace/programs/{folder}")


def fill(stage):
    make_image()
    make_tiny_root(Path("programs"))
    with_image = "--detach", "--blobs", BLOBS, "--image", "image"
    with stage.running("worker", APP, "--blobs", BLOBS):
        stage.do(*run(f"{APP}:resident", "resident", *with_image))
        stage.do(*run(f"{APP}:resident", "dreamer", *with_image, "--sandbox=gvisor", "--ram=pause"))
        for id in "resident", "dreamer":
            stage.wait_for("waiting", id)
            stage.tell(id)
        stage.client.gc(keep=1)  # This frees the programs, and the memory that has copies of them.

        stage.do(*run(f"{APP}:newcomer", "newcomer", *with_image))
        stage.do(*run(f"{APP}:host", "host", "--detach"))
        stage.wait_for("waiting", "newcomer", "host")
        stage.tell("host")


def move_on(stage, then):
    make_tiny_root(Path("programs"))
    for id in then:
        stage.client.get(id).signal("word")


def verify(stage):
    assert [*Path("blobs").glob("*/" + "[0-9a-f]" * 32)]
    assert [*Path("store/packs").glob("*")] == []
