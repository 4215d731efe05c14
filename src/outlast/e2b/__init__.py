"""The sandbox service: E2B's protocol, over runs. Nothing here is public but that protocol.

`app.py` routes each request. `control.py` creates, lists, pauses and copies sandboxes, on any
server. A request for a sandbox's commands, files or ports goes to the server that holds the
sandbox's run, where a `Session` answers it.
"""
