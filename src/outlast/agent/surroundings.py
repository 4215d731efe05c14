"""Tells the model what lasts in its sandbox, and what its commands can reach."""

from pydantic import SecretStr

from outlast.agent.access import Network, Variables
from outlast.state.sandbox import Ram, SandboxOptions

_PROXY = "through the proxy in http_proxy and https_proxy. A program that ignores those gets none."

_MEMORY: dict[Ram | None, str] = {
    None: "After a crash, a wait, an interrupted call or a rewind, services are started again from "
    "their commands. What they held only in memory is lost, so keep what matters in files.",
    "pause": "Services usually keep their memory through a wait. After a crash, an interrupted "
    "call or a rewind they may be started again from their commands, so keep what matters in "
    "files.",
    "call": "Services' memory is saved after every call, and usually survives a crash or a wait. "
    "Where it cannot be restored, as after most rewinds, they are started again from their "
    "commands, so keep what matters in files.",
}


def describe(
    backend: str, options: SandboxOptions, network: Network, env: Variables, *, services: bool
) -> list[str]:
    """The facts, one an item. `services` is whether the model has the tools for those."""
    facts = [_files(backend, options), _network(backend, network)]
    if services:
        facts += [_services(backend), _MEMORY[options.ram]]
    if env:
        facts.append(f"Your user has set these variables for commands: {', '.join(env)}.")
    if masked := [name for name, value in env.items() if isinstance(value, SecretStr)]:
        facts.append(
            f"Output shows ********** wherever it has the value of {' or '.join(masked)}. "
            "Use such a value by its variable, and never write it to a file."
        )
    return facts


def _files(backend: str, options: SandboxOptions) -> str:
    if backend == "none":
        return (
            "There is no sandbox: commands run on your user's machine. Only the files in the "
            "workspace and in $HOME are saved. A change anywhere else is real and no rewind takes "
            "it back, so make none."
        )
    if options.image:
        return (
            f"You are root in your own copy of the image {options.image}, and cannot become "
            "another user. All files last, installed packages too, except /tmp and /var/tmp, "
            "which are empty for each command. Your user is handed only the workspace."
        )
    return (
        "Files in the workspace and in $HOME last. /tmp is empty for each command. The rest of the "
        "system is read-only, so system packages cannot be installed."
    )


def _network(backend: str, network: Network) -> str:
    if isinstance(network, list):
        return f"Commands can reach only these hosts: {', '.join(network)}. They do so {_PROXY}"
    if network and backend == "gvisor":
        return f"Commands can reach public hosts, and no private address. They do so {_PROXY}"
    if network:
        return "Commands can reach the network."
    if backend == "none":
        return "Do not use the network. Use what is already installed."
    return "Commands have no network, so use what is already installed."


def _services(backend: str) -> str:
    start = "No process outlives its command, so run a server with start_service."
    if backend == "none":
        return f"{start} Commands reach it on 127.0.0.1."
    return (
        f"{start} Commands share its files, except /tmp, and reach the port that you named on "
        "127.0.0.1. They cannot see it in ps or kill it."
    )
