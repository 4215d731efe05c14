"""What a shell command returns."""

from pydantic import BaseModel


class ShellResult(BaseModel, defer_build=True):
    exit_code: int
    """As a shell reports it: 128 plus the signal for a command that was killed."""
    stdout: str
    stderr: str
    timed_out: bool = False
    interrupted: bool = False
