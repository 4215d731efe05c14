"""Imported by the fork server alone. It must start no thread, or forking would be unsafe."""

import gc

import pytest  # noqa: F401  Each child imports the test run's main module, and that imports this.
from pydantic import TypeAdapter

import outlast._api
import outlast.store.postgres  # A store imports its driver only when it is opened.
import outlast.store.sqlite  # noqa: F401
import tests.support.worker_main  # noqa: F401

TypeAdapter(int)  # The first one searches every installed package for plugins.
gc.freeze()  # Or each worker's first collection would copy all of the server's memory.
