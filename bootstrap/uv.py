"""Installs uv into .tools, also with a Python that has neither pip nor ensurepip."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bootstrap.sources import run, unpack_debian

TOOLS = Path(__file__).parents[1] / ".tools"


def pip(scratch: Path) -> list[str | Path]:
    """A command that runs pip: this Python's, a new environment's, or Debian's wheel of it."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if find_spec("ensurepip"):
        run(sys.executable, "-m", "venv", scratch)
        return [scratch / "bin/python", "-m", "pip"]
    unpack_debian(["python3-pip-whl"], scratch)
    return [sys.executable, next(scratch.rglob("pip-*.whl")) / "pip"]


def main() -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            run(*pip(Path(scratch)), "install", "--upgrade", "--target", TOOLS, "uv")
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "output", None) or str(error)
        sys.exit(f"{said.strip()}\nuv could not be installed. It takes pip, and a way to PyPI.")


if __name__ == "__main__":
    main()
