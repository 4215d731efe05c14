"""The agent's shell tool. Its docstring is written for the model."""

from typing import Annotated, Any

from pydantic import Field
from pydantic_ai import Tool, ToolFailed

import outlast
from outlast.agent.access import Network, Variables
from outlast.agent.text import shorten

_LONGEST_STREAM = 12_000
_INTERRUPTED = (
    "The command was cut off by a restart, and its changes to files were rolled back. What it "
    "did over the network may or may not have happened: check before you run it again."
)


def shell_tool(network: Network, env: Variables) -> Tool[Any]:
    """Makes the shell tool."""

    async def shell(command: str, timeout: Annotated[int, Field(gt=0, le=86_400)] = 600) -> str:
        """Run a shell command in the workspace, and get its exit code and output.

        Every command starts afresh in the workspace's root, with no input. Only files carry over:
        variables and `cd` do not, and background processes end with the command. The middle of
        long output is left out, so filter it, or redirect it to a file and read that.

        Args:
            command: The command line.
            timeout: Seconds before the command is killed.
        """
        if "\0" in command:
            raise ToolFailed("A command cannot hold a NUL character.")
        result = await outlast.shell(command, timeout=timeout, network=network, env=env)
        if result.interrupted:
            return _INTERRUPTED
        ending = f"exit code {result.exit_code}"
        report = [f"killed after {timeout} seconds" if result.timed_out else ending]
        for name, output in ("stdout", result.stdout), ("stderr", result.stderr):
            if output:
                report += [f"{name}:", shorten(output, _LONGEST_STREAM).removesuffix("\n")]
        return "\n".join(report)

    # `outlast.shell` records the whole output. The tool only words it, so it needs no record.
    return Tool(shell, durable=False, sequential=True)
