"""Packs in S3. Its endpoint and credentials come from the usual AWS_ variables."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from obstore.exceptions import BaseError, PermissionDeniedError
from obstore.store import S3Store

from outlast.state.errors import StoreError
from outlast.store.pack_storage import bucket_failures
from outlast.store.pack_storage.credentials import client_options

T = TypeVar("T")

PART = 2 << 20
STREAMS = 8
"""S3 limits the speed of one connection far more than that of a machine."""
LONGER_TIMEOUTS = ("10min", "2h")
"""The client limits a whole request, not its silences, so a slow link needs a longer limit."""

log = logging.getLogger("outlast")


class Bucket:
    directory: Path | None = None

    def __init__(self, url: str) -> None:
        self._url = url
        self._options = client_options()
        with self._explained("use"):
            self._store = self._client()
        self._slowness = 0
        """How many of the `LONGER_TIMEOUTS` transfers have been found to need."""

    def __str__(self) -> str:
        return self._url

    def put(self, name: str, data: bytes) -> None:
        with self._explained("write"):
            self._transfer(name, lambda store: store.put(name, data, use_multipart=False))

    def get(self, name: str) -> bytes | None:
        with self._explained("read"):
            return self._transfer(name, partial(_download, name))

    def sizes(self) -> dict[str, int]:
        with self._explained("list"):
            return {found["path"]: found["size"] for page in self._store.list() for found in page}

    def delete(self, name: str) -> None:
        with self._explained("delete"):
            self._store.delete(name)

    def _transfer(self, name: str, move: Callable[[S3Store], T]) -> T:
        """Tries again with a longer time limit, if the bucket answers and only the link is slow."""
        for slowness in range(self._slowness, len(LONGER_TIMEOUTS) + 1):
            store = self._client(LONGER_TIMEOUTS[slowness - 1]) if slowness else self._store
            try:
                moved = move(store)
            except BaseError as error:
                if not bucket_failures.is_timeout(error):
                    raise
                with suppress(FileNotFoundError, PermissionDeniedError):  # Each is an answer.
                    self._store.head(name)
                log.warning("The link to %s is slow. A transfer has timed out.", self._url)
            else:
                self._slowness = slowness
                return moved
        raise StoreError(
            f"The link to {self._url} is too slow: one pack took over {LONGER_TIMEOUTS[-1]}."
        )

    def _client(self, timeout: str | None = None) -> S3Store:
        bucket, _, prefix = self._url.removeprefix("s3://").partition("/")
        # As one of `client_options`, the timeout would displace all of the AWS_ variables' options.
        options: dict[str, Any] = self._options | ({"timeout": timeout} if timeout else {})
        return S3Store(
            bucket,
            prefix=prefix,
            # A worker goes on trying for as long as it takes, and can be stopped meanwhile.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            **options,
        )

    @contextmanager
    def _explained(self, action: bucket_failures.Action) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise bucket_failures.explained(self._url, action, error) from None


def _download(name: str, store: S3Store) -> bytes | None:
    def part(start: int) -> bytes:
        return bytes(store.get_range(name, start=start, length=PART))

    with suppress(FileNotFoundError):
        try:
            first = store.get(name, options={"range": (0, PART)})
        except BaseError as error:
            if "<Code>InvalidRange</Code>" in str(error):  # An empty object has no range.
                return b""
            raise
        with ThreadPoolExecutor(STREAMS) as pool:
            rest = pool.map(part, range(PART, first.meta["size"], PART))
            return b"".join([bytes(first.bytes()), *rest])
    return None
