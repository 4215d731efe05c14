"""Downloads a task's package and wheels from PyPI, once, and lays them out as its workspace."""

import hashlib
import io
import tarfile
import tempfile
from pathlib import Path

import httpx

from benchmarks.horizon.task import PIP, Task

_JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}


def untouched_workspace(task: Task, cache: Path) -> Path:
    pins = sorted([PIP, *task.wheels])
    digest = hashlib.sha256(" ".join([task.package, *pins]).encode()).hexdigest()
    workspace = cache / f"{task.name}-{digest[:8]}"
    if workspace.exists():
        return workspace
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        _, sdist = _download(task.package, ".tar.gz")
        with tarfile.open(fileobj=io.BytesIO(sdist)) as archive:
            archive.extractall(scratch, filter="data")
        [top] = Path(scratch).iterdir()
        (top / "wheels").mkdir()
        for pin in pins:
            name, wheel = _download(pin, "-none-any.whl")
            (top / "wheels" / name).write_bytes(wheel)
        top.rename(workspace)
    return workspace


def _download(pin: str, suffix: str) -> tuple[str, bytes]:
    """The name and the content of the release's file that ends in `suffix`."""
    project, version = pin.split("==")
    with httpx.Client(follow_redirects=True, timeout=120) as http:
        index = http.get(f"https://pypi.org/simple/{project.lower()}/", headers=_JSON)
        for file in index.raise_for_status().json()["files"]:
            name = file["filename"]
            if name.endswith(suffix) and version in name.removesuffix(suffix).split("-"):
                return name, http.get(index.url.join(file["url"])).raise_for_status().content
    raise SystemExit(f"PyPI has no file of {pin} that ends in {suffix}.")
