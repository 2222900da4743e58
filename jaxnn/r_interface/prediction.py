"""R's `prediction`: the networks' outputs beside the mean response, for each distinct row of inputs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn.errors import SettingError
from jaxnn.families.own import Own

if TYPE_CHECKING:
    from jaxnn.r_interface.result import NeuralNet


def summarise(nn: "NeuralNet", others: Mapping[str, object]) -> dict[str, pd.DataFrame | float]:
    if not isinstance(others, Mapping):
        raise SettingError('list_glm must name its models, as in list_glm={"main": fitted_values}.')
    _, firsts, groups = np.unique(nn.covariate[:, ::-1], axis=0, return_index=True, return_inverse=True)
    means = pd.DataFrame(nn.response).groupby(groups).transform("mean").to_numpy()
    outputs = {f"rep{rep}": result for rep, result in enumerate(nn.net_result, 1)}
    outputs["data"] = means
    outputs |= {f"glm_{name}": _fitted_values(name, model, means.shape) for name, model in others.items()}

    names = [*nn.model_list.variables, *nn.model_list.response]
    index = pd.RangeIndex(1, len(firsts) + 1)
    tables = {
        name: pd.DataFrame(np.hstack([nn.covariate[firsts], values[firsts]]), index, names)
        for name, values in outputs.items()
    }
    return {**tables, "data_error": _error(nn, means)}


def _error(nn: "NeuralNet", outputs: np.ndarray) -> float:
    family = nn.repetitions.network.family
    if isinstance(family, Own):  # which knows how to call a user's function on each row
        return float(np.sum(family.loss_of_predictions(outputs.T, nn.response.T)))
    return float(np.sum(nn.err_fct(outputs, nn.response)))


def _fitted_values(name: str, model: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray(getattr(model, "fittedvalues", model), float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"list_glm[{name!r}] must be a fitted value for each of the {shape[0]:,} training rows and each output, "
            "or a model that has them as fittedvalues."
        ) from error
