"""Turns the arguments and results of declared functions into stored data, and back.

This needs pydantic, which is slow to import. So it is apart from `declaring`, which needs none.
"""
