"""`demo`: the coding agent repairs a project, and is killed twice on the way."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from typer import Exit

from outlast.cli import formatting, output
from outlast.cli.options import Json, Sandbox


def demo(sandbox: Sandbox = None, json: Json = False) -> None:
    """Kill an agent twice, and watch it finish. Needs no key."""
    from outlast.cli.demo.tour import Tour

    with tempfile.TemporaryDirectory(prefix="outlast-demo-") as directory:
        tour = Tour(Path(directory), sandbox)
        state, claims = tour.run()
        console = _keep(Path(directory, "store"), state.id)
    if json:
        ok = all(claims.values())
        output.show_json({"ok": ok, "claims": claims, "state": state, "console": console})
    else:
        verdicts = [("ok" if held else "FAILED", claim) for claim, held in claims.items()]
        output.show(f"\n{formatting.recoveries(state.recoveries)}\n")
        output.show(formatting.section("Checked", ("RESULT", "CLAIM"), verdicts))
        if console:
            output.show(f"\nIts store is kept until the next demo. To see the run:\n  {console}")
    if tour.sandbox_problem:
        output.tell(f"Skipped the sandbox. {tour.sandbox_problem}")
    if not all(claims.values()):
        raise Exit(1)


def _keep(store: Path, run: str) -> str | None:
    """Puts the store in place of the last demo's, and gives the command that opens the run."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = Path(caches, "outlast", "demo").absolute()
    try:
        if kept.exists():
            shutil.rmtree(kept)
        shutil.copytree(store, kept)
    except OSError as error:
        output.tell(f"The demo's store cannot be kept in {kept}: {error}. Set XDG_CACHE_HOME.")
        return None
    return shlex.join(["outlast", "serve", "--no-worker", "--store", str(kept), "--show", run])
