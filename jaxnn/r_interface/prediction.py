"""R's `prediction`: the networks' outputs beside the mean response, for each distinct row of inputs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxnn.core.network import Network
from jaxnn.errors import SettingError
from jaxnn.families.own import Own
from jaxnn.r_interface.outputs import all_outputs
from jaxnn.r_interface.values import RList, error_function
from jaxnn.results.repetitions import Repetitions


def summarise(repetitions: Repetitions, x: np.ndarray, y: np.ndarray, others: Mapping[str, object]) -> RList:
    if not isinstance(others, Mapping):
        raise SettingError('list_glm must name its models, as in list_glm={"main": fitted_values}.')
    _, firsts, groups = np.unique(x[:, ::-1], axis=0, return_index=True, return_inverse=True)
    means = pd.DataFrame(y).groupby(groups).transform("mean").to_numpy()
    outputs = {f"rep{rep}": result for rep, result in enumerate(all_outputs(repetitions, x), 1)}
    outputs["data"] = means
    outputs |= {f"glm_{name}": _fitted_values(name, model, means.shape) for name, model in others.items()}

    names = [*repetitions.columns.input_names, *repetitions.columns.output_names]
    index = pd.RangeIndex(1, len(firsts) + 1)
    tables = {
        name: pd.DataFrame(np.hstack([x[firsts], values[firsts]]), index, names) for name, values in outputs.items()
    }
    return RList(tables, data_error=_error(repetitions.network, means, y))


def _error(net: Network, outputs: np.ndarray, y: np.ndarray) -> float:
    family = net.family
    if isinstance(family, Own):  # which knows how to call a user's function on each row
        return float(np.sum(family.loss_of_predictions(outputs.T, y.T)))
    return float(np.sum(error_function(net)(outputs, y)))


def _fitted_values(name: str, model: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray(getattr(model, "fittedvalues", model), float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"list_glm[{name!r}] must be a fitted value for each of the {shape[0]:,} training rows and each output, "
            "or a model that has them as fittedvalues."
        ) from error
