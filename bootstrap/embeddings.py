"""What the tests of memory by meaning need: PostgreSQL with pgvector, and a small real model."""

import shutil
import sys
from pathlib import Path
from subprocess import CalledProcessError

from bootstrap.packages import SERVERS
from bootstrap.sources import conda_create

PGVECTOR = SERVERS / "pgvector"
"""A second PostgreSQL, since Debian 12 has no pgvector. Its programs stay off the PATH."""
MODEL = SERVERS / "embedding-model"
READY = ".ready"
"""Made last in each folder, so that an interrupted installation is not taken for a whole one."""


def install_pgvector(folder: Path) -> None:
    conda_create(folder.resolve(), "postgresql", "pgvector")


def download_model(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for name in "tokenizer.json", "onnx/model.onnx":
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=folder)


def main() -> int:
    failures = 0
    for folder, make in (PGVECTOR, install_pgvector), (MODEL, download_model):
        if (folder / READY).exists():
            continue
        print(f"Making .servers/{folder.name}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            make(folder)
            (folder / READY).touch()
        except Exception as error:  # The hub's client raises those of its HTTP library too.
            said = error.output if isinstance(error, CalledProcessError) else str(error)
            print(f"That failed: {said.strip()[-500:]}")
            failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main())
