"""The program that is process 1 of every sandbox, and the channel between it and the worker.

It runs on the worker's Python with no packages, so it imports only the standard library.
"""
