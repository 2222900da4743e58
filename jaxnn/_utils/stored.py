"""Marks the dataclass fields that go into the model file, each with a key that does not follow its name."""

from dataclasses import fields


def stored(key: str) -> dict[str, str]:
    """The metadata of a field that the model file holds under `key`.

    The key is part of the file format: the attribute may be renamed freely, but the key may not.
    """
    return {"key": key}


def stored_names(cls: type) -> dict[str, str]:
    """The attribute that each key of a dataclass stands for."""
    return {one.metadata["key"]: one.name for one in fields(cls) if "key" in one.metadata}
