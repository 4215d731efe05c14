"""Shortens text for the model."""

from outlast.integrations._common.surrogates import without_surrogates


def shorten(text: str, limit: int) -> str:
    """Leaves out the middle of `text`, beyond `limit` characters.

    Both ends stay, since commands say what they are doing first, and fail last.
    """
    if len(text) > limit:
        head = limit // 3
        left_out = f"\n[... {len(text) - limit:,} characters left out ...]\n"
        text = text[:head] + left_out + text[len(text) - (limit - head) :]
    return without_surrogates(text)
