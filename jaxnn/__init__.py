"""Neural networks for tables, in JAX: tuned, restarted and cross-validated in one call."""

from typing import TYPE_CHECKING

from jaxnn.errors import JaxnnError, JaxnnWarning

if TYPE_CHECKING:
    from jaxnn import core, datasets, plots
    from jaxnn.api import compare, cross_validate, fit, load
    from jaxnn.core.engine.compilation_cache import enable_cache
    from jaxnn.fitted.evaluation import Sweep
    from jaxnn.inference.contrasts import contrast
    from jaxnn.io.read import read_table
    from jaxnn.model import Model
    from jaxnn.r_interface import neuralnet

__version__ = "0.3.0.dev0"
__all__ = [
    "JaxnnError",
    "JaxnnWarning",
    "Model",
    "Sweep",
    "compare",
    "contrast",
    "core",
    "cross_validate",
    "datasets",
    "enable_cache",
    "fit",
    "load",
    "neuralnet",
    "plots",
    "read_table",
]

# JAX, pandas and matplotlib take seconds to import, so each name is imported when it is first used.
_MODULES = {"core": "jaxnn.core", "datasets": "jaxnn.datasets", "plots": "jaxnn.plots"}
_HOMES = {
    "Model": "jaxnn.model",
    "Sweep": "jaxnn.fitted.evaluation",
    "compare": "jaxnn.api",
    "contrast": "jaxnn.inference.contrasts",
    "cross_validate": "jaxnn.api",
    "enable_cache": "jaxnn.core.engine.compilation_cache",
    "fit": "jaxnn.api",
    "load": "jaxnn.api",
    "neuralnet": "jaxnn.r_interface",
    "read_table": "jaxnn.io.read",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES and name not in _HOMES:
        raise AttributeError(f"module 'jaxnn' has no attribute {name!r}")
    from jaxnn._utils.system import import_without_gc

    return import_without_gc(_MODULES[name]) if name in _MODULES else getattr(import_without_gc(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
