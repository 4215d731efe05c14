"""The agent's tools for services. Their docstrings are written for the model."""

from typing import Annotated, Any

from pydantic import Field
from pydantic_ai import Tool, ToolFailed

import outlast
from outlast.agent.access import Network, Variables
from outlast.agent.text import shorten
from outlast.state.errors import ServiceFailed, UsageError

_LONGEST_OUTPUT = 12_000

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]


def service_tools(network: Network, env: Variables) -> list[Tool[Any]]:
    """Makes the tools that start, read and stop services."""

    async def start_service(
        name: Name,
        command: str,
        port: Annotated[int, Field(gt=0, lt=65_536)] | None = None,
        ready_timeout: Annotated[int, Field(gt=0, le=3_600)] = 60,
    ) -> str:
        """Start a process that keeps running between commands, such as a server or a database.

        It replaces a service of the same name, so start it again to restart it.

        Args:
            name: A short name, such as web.
            command: The command line, run in the workspace's root. It must stay in the
                foreground, and be safe to run again.
            port: The TCP port that it listens on. The call returns once that answers.
            ready_timeout: Seconds to wait for the port.
        """
        try:
            await outlast.service(name, command, port, ready_timeout, network, env)
        except (ServiceFailed, UsageError) as error:
            raise ToolFailed(shorten(str(error), _LONGEST_OUTPUT)) from None
        if port:
            return f"The service {name} answers on 127.0.0.1:{port}."
        return f"Started the service {name}. Use read_service to see whether it works."

    # The runtime records each of these calls. The tools only word them, so they need no record.
    tools = start_service, read_service, stop_service
    return [Tool(tool, durable=False, sequential=True) for tool in tools]


async def read_service(name: Name) -> str:
    """Get what a service has printed since it last started, and how it ended if it has.

    Args:
        name: The name that it was started with.
    """
    output = await outlast.Service(name).output()
    return shorten(output, _LONGEST_OUTPUT) or f"The service {name} runs, and has printed nothing."


async def stop_service(name: Name) -> str:
    """Stop a service, and every process that it started.

    Args:
        name: The name that it was started with.
    """
    await outlast.Service(name).stop()
    return f"No service called {name} is running now."
