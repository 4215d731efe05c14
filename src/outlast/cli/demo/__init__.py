"""`demo`: the coding agent repairs a project, and is killed twice on the way."""

import tempfile
from pathlib import Path

from typer import Exit

from outlast.cli import output, show
from outlast.cli.options import Json, Sandbox


def demo(sandbox: Sandbox = None, json: Json = False) -> None:
    """Kill an agent twice, and watch it finish. Needs no key."""
    from outlast.cli.demo.tour import Tour

    with tempfile.TemporaryDirectory(prefix="outlast-demo-") as directory:
        state, claims = Tour(Path(directory), sandbox).take()
    if json:
        output.show_json({"ok": all(claims.values()), "claims": claims, "state": state})
    else:
        verdicts = [("ok" if held else "FAILED", claim) for claim, held in claims.items()]
        output.show(f"\n{show.recoveries(state.recoveries)}\n")
        output.show(show.section("Checked", ("RESULT", "CLAIM"), verdicts))
    if not all(claims.values()):
        raise Exit(1)
