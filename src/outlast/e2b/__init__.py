"""The sandbox service: E2B's protocol, over runs. Nothing here is public but that protocol.

`app.py` routes each request. `control.py` creates, lists, pauses and copies sandboxes, on any
server. Whatever goes on inside one is for the server that holds its run, in a `session.py`.
"""
