"""The first release, taken from the git history, so that one script can measure both versions."""

import subprocess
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
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=ROOT)
        with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
            subprocess.run(["tar", "-x"], input=archive, cwd=draft, check=True)
            try:
                Path(draft, "src").rename(source)
            except OSError:
                if not source.exists():  # If it does, another process was quicker.
                    raise
    return {"PYTHONPATH": str(source)}
