"""When two names are the same."""

import unicodedata


def fold_case(text: str) -> str:
    """The form in which two names, or two levels, that differ only by letter case or outer spaces are equal."""
    return unicodedata.normalize("NFC", text.strip().casefold())
