"""Keeps text short, on its way to and from the model."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from outlast.integrations._common.surrogates import without_surrogates

# The schema leaves the longest length out. At over 2,000, llama.cpp cannot build its grammar, and
# then holds the model to no tool's schema at all.
Note = Annotated[
    str, Field(min_length=1, max_length=4_000), WithJsonSchema({"type": "string", "minLength": 1})
]


def shorten(text: str, limit: int) -> str:
    """Leaves out the middle of `text`, beyond `limit` characters.

    Both ends stay, since commands say what they are doing first, and fail last.
    """
    if len(text) > limit:
        head = limit // 3
        left_out = f"\n[... {len(text) - limit:,} characters left out ...]\n"
        text = text[:head] + left_out + text[len(text) - (limit - head) :]
    return without_surrogates(text)
