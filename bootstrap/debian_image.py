"""Builds the Debian image that tests and benchmarks use: a tar file, a root and an OCI layout."""

import shutil
import sys
from subprocess import CalledProcessError

from bootstrap.packages import SERVERS, find
from bootstrap.sources import debian_mirror, run

FOLDER = SERVERS / "debian-image"
TAR, ROOT, LAYOUT = FOLDER / "root.tar", FOLDER / "root", FOLDER / "layout"
REFERENCE = f"oci:{LAYOUT}:debian"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def is_built() -> bool:
    return ROOT.exists()


def build() -> None:
    mmdebstrap, umoci = find("mmdebstrap"), find("umoci")
    if not (mmdebstrap and umoci):
        raise FileNotFoundError("mmdebstrap and umoci are needed")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    options = "--variant=apt", "--include=python3", "--skip=output/dev"
    run(mmdebstrap, *options, "bookworm", TAR, debian_mirror())
    image = "--image", f"{LAYOUT}:debian"
    run(umoci, "init", "--layout", LAYOUT)
    run(umoci, "new", *image)
    run(umoci, "raw", "add-layer", *image, TAR)
    run(umoci, "config", *image, "--config.env", f"PATH={PATH}", "--config.env", "IMAGE=debian")
    # The root comes last, so that an interrupted build is not taken for a whole one.
    run(umoci, "raw", "unpack", "--rootless", *image, FOLDER / "draft")
    (FOLDER / "draft").rename(ROOT)


if __name__ == "__main__" and not is_built():
    print("Building a Debian image into .servers", flush=True)
    try:
        build()
    except (OSError, CalledProcessError) as error:
        sys.exit(f"That failed: {(getattr(error, 'output', None) or str(error)).strip()[-500:]}")
