"""What the sandbox service's tests need: an image with Jupyter, and E2B's SDK for JavaScript."""

import shutil
import sys
from subprocess import CalledProcessError

from bootstrap import debian_image
from bootstrap.packages import SERVERS, find
from bootstrap.sources import run

JUPYTER_ROOT = debian_image.FOLDER / "jupyter"
JAVASCRIPT = SERVERS / "e2b-javascript"
UV = SERVERS.parent / ".tools/bin/uv"


def build_jupyter_root() -> None:
    shutil.rmtree(draft := JUPYTER_ROOT.with_suffix(".draft"), ignore_errors=True)
    run("cp", "--archive", "--link", debian_image.ROOT, draft)
    target = "--target", draft / "usr/local/lib/python3.11/dist-packages"
    run(UV, "pip", "install", *target, "--python-version", "3.11", "ipykernel", "matplotlib")
    draft.rename(JUPYTER_ROOT)


def install_javascript_sdk() -> None:
    (draft := JAVASCRIPT.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
    run(find("npm") or "npm", "install", "--prefix", draft, "--ignore-scripts", "e2b@2")
    draft.rename(JAVASCRIPT)


def main() -> int:
    failures = 0
    for place, make in (JUPYTER_ROOT, build_jupyter_root), (JAVASCRIPT, install_javascript_sdk):
        if not place.exists():
            print(f"Making .servers/{place.relative_to(SERVERS)}", flush=True)
            try:
                make()
            except (OSError, CalledProcessError) as error:
                print(
                    f"That failed: {(getattr(error, 'output', None) or str(error)).strip()[-500:]}"
                )
                failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main())
