"""Runs commands in a working copy."""

from outlast.sandbox.bubblewrap import sandbox_problem
from outlast.sandbox.command import run_command
from outlast.sandbox.process import Stop
from outlast.state.shell import ShellResult

__all__ = ["ShellResult", "Stop", "run_command", "sandbox_problem"]
