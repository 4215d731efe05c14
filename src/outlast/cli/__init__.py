"""The command line: a thin layer over `outlast.runtime.service`.

To add a verb, write a function and list it in `VERBS`. Its first docstring line is its help.
Every module that loads here imports the runtime inside its functions, so `--help` stays quick.
"""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from outlast.cli import (
    check,
    controls,
    demo,
    drill,
    files,
    listing,
    rewinding,
    running,
    schedules,
    serve,
    show,
    upkeep,
    worker,
)
from outlast.cli.options import with_settings
from outlast.cli.output import exit_code, printing_logs, tell
from outlast.state.errors import OutlastError

VERBS: list[Callable[..., None]] = [
    running.run,
    running.agent,
    worker.worker,
    serve.serve,
    listing.ls,
    show.show,
    listing.log,
    files.diff,
    files.files,
    controls.signal,
    controls.approve,
    controls.resolve,
    controls.pause,
    controls.resume,
    controls.cancel,
    schedules.schedules,
    rewinding.rewind,
    rewinding.fork,
    upkeep.export,
    upkeep.import_,
    drill.drill,
    check.check,
    upkeep.gc,
    upkeep.rm,
    demo.demo,
]

GC_THRESHOLDS = 2000, 1, 1000
"""Keeps garbage collections short, and full ones rare: a history's many objects live long."""

LINGER_S = 1.0
"""How long Python gets to shut down after a clean stop."""


def main() -> NoReturn:
    """The `outlast` program."""
    gc.set_threshold(*GC_THRESHOLDS)
    code = invoke(sys.argv[1:])
    if code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        # The run is released, but Python would still wait for any thread that a step left behind.
        timer = threading.Timer(LINGER_S, os._exit, [code])
        timer.daemon = True
        timer.start()
    sys.exit(code)


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command, and gives its exit code."""
    try:
        with printing_logs(logging.WARNING):
            typer.main.get_command(_app()).main(arguments, prog_name="outlast")
    except SystemExit as stop:
        return int(stop.code or 0)
    except OutlastError as error:
        tell(str(error))
        return exit_code(error)
    return 0


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"outlast {version('outlast')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    """The flags that come before any verb."""


def _app() -> typer.Typer:
    app = typer.Typer(
        help="A runtime for AI agents that outlive the machines under them. Flags follow the verb.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        subcommand_metavar="VERB [ARGS]...",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    for verb in VERBS:
        app.command(verb.__name__.rstrip("_"))(with_settings(verb))
    return app
