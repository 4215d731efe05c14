"""What the S3 client cannot find out for itself: the settings of an `AWS_PROFILE`."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from outlast.state.errors import StoreError, StoreMaybeAway

ASK_AGAIN = timedelta(minutes=9)
"""botocore hands out no credentials that have under ten minutes left."""


def client_options() -> dict[str, Any]:
    """Arguments for `S3Store`. As in AWS's own tools, a variable wins over the profile."""
    _refuse_unsendable_keys()
    if not os.environ.get("AWS_PROFILE") or os.environ.get("AWS_ACCESS_KEY_ID"):
        return {}
    profile = _Profile(os.environ["AWS_PROFILE"])
    options: dict[str, Any] = {"credential_provider": profile.credentials}
    if "region" in profile.settings and not _any_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        options["region"] = profile.settings["region"]
    endpoints = "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"
    if "endpoint_url" in profile.settings and not _any_set(*endpoints):
        options["endpoint"] = profile.settings["endpoint_url"]
    return options


class _Profile:
    """A profile as botocore reads it: with keys, a role, single sign-on or a process."""

    def __init__(self, name: str) -> None:
        from botocore.exceptions import BotoCoreError, ClientError  # It is slow to import.
        from botocore.session import Session

        try:
            session = Session()
            self.settings: dict[str, Any] = session.get_scoped_config()
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise StoreError(f"The AWS_PROFILE {name!r} has no credentials. Give it some.")
            self.credentials()  # The client would hide the reason for a failure.
        except (BotoCoreError, ClientError, OSError) as error:
            kind = StoreMaybeAway if "Connect" in type(error).__name__ else StoreError
            raise kind(f"Cannot use the AWS_PROFILE {name!r}: {error}") from None

    def credentials(self) -> dict[str, Any]:
        found = self._credentials.get_frozen_credentials()
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + ASK_AGAIN,
        }


def _any_set(*names: str) -> bool:
    return any(map(os.environ.get, names))


def _refuse_unsendable_keys() -> None:
    """Refuses a credential with a control character, at which the S3 client would panic.

    A secret that was made from a file often ends in a newline.
    """
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION":
        if not os.environ.get(name, "").isprintable():
            raise StoreError(f"{name} has a newline or another control character. Remove it.")
