"""R's `plot` and `gwplot`, in the terms of `jaxnn.plots`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnn import plots
from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn._plumbing.wording import listing
from jaxnn.core.ending import Status
from jaxnn.core.network import unflatten
from jaxnn.errors import SettingError
from jaxnn.r_interface.arguments import flag
from jaxnn.r_interface.outputs import generalized_weights
from jaxnn.r_interface.table import point_of, position_of
from jaxnn.results.repetitions import Repetitions
from jaxnn.results.wiring import Wiring

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def wiring(repetitions: Repetitions, rep: int | str) -> Wiring:
    net = repetitions.network
    columns = repetitions.columns
    params = unflatten(net, point_of(repetitions, rep))
    return Wiring(net, params, columns.input_names, columns.output_names, _caption(repetitions, rep))


def plot(
    repetitions: Repetitions, rep: int | str, information: bool, ax: "Axes | None", **options: Any
) -> "Axes | Figure":
    """`options` are those of `plots.network`."""
    wiring_of = _informed_wiring if flag("information", information) else wiring
    if not (isinstance(rep, str) and rep == "all"):
        return plots.network(wiring_of(repetitions, rep), ax=ax, **options)
    if ax is not None:
        raise SettingError('rep="all" makes a figure of its own. Leave ax out, or name one repetition.')
    usable = np.flatnonzero(repetitions.ending.status != Status.DIVERGED) + 1
    return plots.networks([wiring_of(repetitions, one) for one in usable.tolist()], **options)


def gwplot(
    repetitions: Repetitions,
    x: np.ndarray,
    rep: int | str,
    covariate: int | str,
    response: int | str,
    limits: tuple[float | None, float | None],
    ax: "Axes | None",
) -> "Axes":
    inputs = repetitions.columns.input_names
    outputs = repetitions.columns.output_names
    i = _select("selected_covariate", covariate, inputs)
    k = _select("selected_response", response, outputs)
    if not all(bound is None or is_number(bound) for bound in limits):
        raise SettingError(f"min={limits[0]!r} and max={limits[1]!r} must be numbers or None.")
    values = generalized_weights(repetitions, x, point_of(repetitions, rep))[:, k * len(inputs) + i]
    caption = _caption(repetitions, rep)
    return plots.generalized_weights(x[:, i], values, inputs[i], outputs[k], caption, limits=limits, ax=ax)


def _caption(repetitions: Repetitions, rep: int | str) -> str:
    position = position_of(repetitions, rep)
    caption = f"Repetition {position + 1} of {len(repetitions)}"
    if repetitions.ending.status[position] != Status.CONVERGED:
        caption += ", not converged"
    return caption


def _informed_wiring(repetitions: Repetitions, rep: int | str) -> Wiring:
    plain = wiring(repetitions, rep)
    ending = repetitions.ending.take(position_of(repetitions, rep))
    return replace(plain, caption=f"{plain.caption}   Error: {ending.objective:.6g}   Steps: {ending.steps}")


def _select(name: str, value: object, options: Sequence[str]) -> int:
    if isinstance(value, str) and value in options:
        return options.index(value)
    if is_number(value) and value in range(1, len(options) + 1):
        return int(value) - 1
    raise refuse(name, value, f"{listing(options, 'or')}, or 1 to {len(options)}")
