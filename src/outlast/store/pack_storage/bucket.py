"""Packs in S3. Its endpoint and credentials come from the usual AWS_ variables."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from outlast.state.errors import StoreAway, StoreError

PART = 2 << 20
STREAMS = 8
"""S3 limits the speed of one connection far more than that of a machine."""


class Bucket:
    directory: Path | None = None

    def __init__(self, url: str) -> None:
        self._url = url
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        _refuse_unsendable_keys()
        with self._explained():
            self._store = S3Store(
                bucket,
                prefix=prefix,
                # A worker goes on trying for as long as it takes, and can be stopped meanwhile.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            )

    def __str__(self) -> str:
        return self._url

    def put(self, name: str, data: bytes) -> None:
        with self._explained():
            self._store.put(name, data, use_multipart=False)

    def get(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            try:
                first = self._store.get(name, options={"range": (0, PART)})
            except BaseError as error:
                if "<Code>InvalidRange</Code>" in str(error):  # An empty object has no range.
                    return b""
                raise
            starts = range(PART, first.meta["size"], PART)
            with ThreadPoolExecutor(STREAMS) as pool:
                rest = pool.map(partial(self._part, name), starts)
                return b"".join([bytes(first.bytes()), *rest])
        return None

    def _part(self, name: str, start: int) -> bytes:
        return bytes(self._store.get_range(name, start=start, length=PART))

    def sizes(self) -> dict[str, int]:
        with self._explained():
            return {found["path"]: found["size"] for page in self._store.list() for found in page}

    def delete(self, name: str) -> None:
        with self._explained():
            self._store.delete(name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            # S3's own words can repeat a key or a session token, so only its code is passed on.
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            refused = isinstance(
                error, PermissionDeniedError | UnauthenticatedError | FileNotFoundError | ValueError
            )
            raise (StoreError if refused else StoreAway)(
                f"Cannot use the blobs at {self._url}: {code[1] if code else 'no answer'}. Check "
                "that the bucket exists and is up, and the variables AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL and, for http, AWS_ALLOW_HTTP."
            ) from None


def _refuse_unsendable_keys() -> None:
    """Refuses a credential with a control character, at which the S3 client would panic.

    A secret that was made from a file often ends in a newline.
    """
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION":
        if not os.environ.get(name, "").isprintable():
            raise StoreError(f"{name} has a newline or another control character. Remove it.")
