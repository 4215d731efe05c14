"""The code of the first release, for benchmarks to measure and for the upgrade's tests to run.

baseline.tar.xz is `git archive a7bcaa3 src`. It is kept here so that a shallow clone has it too.
"""

import tarfile
import tempfile
from pathlib import Path

COMMIT = "a7bcaa3"
ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".baseline"


def environment() -> dict[str, str]:
    """With these variables, `import outlast` finds the first release."""
    source = FOLDER / "src"
    if not source.exists():
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
            with tarfile.open(Path(__file__).with_suffix(".tar.xz")) as tar:
                tar.extractall(draft, filter="data")
            try:
                Path(draft, "src").rename(source)
            except OSError:
                if not source.exists():  # If it does, another process was quicker.
                    raise
    return {"PYTHONPATH": str(source)}
