from dataclasses import fields

from jaxnn.core.network import Network
from jaxnn.families import FAMILIES
from jaxnn.features import ENCODERS
from jaxnn.storage.codec import OPERATIONS
from jaxnn.storage.schema import KEYS, NETWORKS, keys_of


def test_every_field_of_a_saved_class_has_a_key():
    """A field without one would silently get its default after `load`."""
    classes = {*KEYS, *FAMILIES.values(), *ENCODERS.values(), *OPERATIONS.values(), *NETWORKS.values()}
    without_key = set()
    for cls in classes:
        names = cls._fields if issubclass(cls, tuple) else [field.name for field in fields(cls)]
        inherited = [field.name for field in fields(Network)] if issubclass(cls, Network) else []  # the codec's own
        without_key |= {f"{cls.__name__}.{name}" for name in {*names} - {*keys_of(cls).values(), *inherited}}
    # The user gives the first again, and only fitting or a parsed table needs the others.
    assert without_key == {
        "Custom.function",
        "Text.max_components",
        "Text.has_scores",
        "Scorer.requested_metric",
        "Text.corpus",
    }
