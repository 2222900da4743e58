"""A fitted model as a pytree of weights and a pure JAX function.

`encode` does all that needs float64 or text, in NumPy: it reads the columns, and makes standardised inputs and
embedding ids of them. `apply` runs the networks, the inverse link and the ensemble's average, for which float32 serves.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from jaxnn._utils.arrays import Array, namespace, standard_promotion
from jaxnn.core.backprop import propagate
from jaxnn.core.layers import Role
from jaxnn.core.network import Network
from jaxnn.core.types import Params
from jaxnn.data.frames import Table
from jaxnn.ensemble.member import Ensemble, stack_params
from jaxnn.errors import DataError
from jaxnn.fitted.record import Fitted
from jaxnn.ops import run

Encoded: TypeAlias = Sequence[dict[str, Array]]  # for each group of members, its "inputs" and perhaps an "offset"
EnsembleParams: TypeAlias = Sequence[Params]  # for each shape of network, its layers, with a leading axis of members
ApplyFunction: TypeAlias = Callable[[EnsembleParams, Encoded], Array]


def encode(fitted: Fitted, new: Table) -> Encoded:
    """The networks' inputs and offsets for a table, in float64 and with the rows first."""
    predictors = fitted.design.predictors(new)
    encoded: list[dict[str, Array]] = []
    for first, *_ in _weighted_groups(fitted.ensemble):
        x, offset = fitted.ensemble.members[first].encode(predictors)
        encoded.append({"inputs": x.T} if offset is None else {"inputs": x.T, "offset": offset.T})
    return tuple(encoded)


def to_jax(fitted: Fitted) -> tuple[EnsembleParams, ApplyFunction]:
    """The trainable weights in JAX's default float type, and the function of them and of `encode`'s rows."""
    import jax
    import jax.numpy as jnp

    ensemble = fitted.ensemble
    groups = _weighted_groups(ensemble)
    by_network: dict[Network, dict[int, list[int]]] = defaultdict(dict)
    for source, group in enumerate(groups):
        by_network[ensemble.members[group[0]].network][source] = group
    stacks = [_Stack(ensemble, own) for own in by_network.values()]
    sizes = [ensemble.members[first].network.sizes[0] for first, *_ in groups]
    has_classes = bool(fitted.design.response.classes)

    @jax.jit
    @standard_promotion()
    def apply(params: EnsembleParams, encoded: Encoded) -> Array:
        if not isinstance(encoded, Sequence) or [one["inputs"].shape[-1] for one in encoded] != sizes:
            raise DataError("apply takes rows as this model encodes them. Call apply(params, model.encode(new)).")
        row_shape = encoded[0]["inputs"].shape[:-1]  # empty for a single row, as under vmap
        rows_last = jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]).T, encoded)
        outputs = jnp.stack([stack.apply(own, rows_last) for stack, own in zip(stacks, params, strict=True)]).sum(0)
        if len(outputs) == 1:
            if not has_classes:
                return outputs.reshape(row_shape)
            outputs = jnp.concatenate([1 - outputs, outputs])
        return outputs.T.reshape(*row_shape, len(outputs))

    return jax.tree.map(jnp.asarray, tuple(stack.trainable for stack in stacks)), apply


def _weighted_groups(ensemble: Ensemble) -> list[list[int]]:
    """`Ensemble.groups` without the members that have no weight, in the order of `encode`'s result."""
    groups = ([position for position in group if ensemble.weights[position]] for group in ensemble.groups)
    return [group for group in groups if group]


class _Stack:
    """Members of one shape. They run as one `vmap`, so that their network is compiled only once."""

    def __init__(self, ensemble: Ensemble, groups: dict[int, list[int]]) -> None:
        """`groups` has the members' positions, under the position of their rows in `encode`'s result."""
        positions = np.concatenate(list(groups.values()))
        self.members = [ensemble.members[position] for position in positions]
        self.weights = ensemble.weights[positions]
        self.network = self.members[0].network
        self.sources = np.repeat(list(groups), [len(group) for group in groups.values()])
        # What training never moves, such as the edges of an embedding's bins, stays out of an optimizer's reach.
        self.constants = []
        self.trainable = []
        for layer, arrays in zip(self.network.layers, stack_params(self.members, float), strict=True):
            fixed = {name for name, parameter in layer.parameters.items() if parameter.role is Role.CONSTANT}
            self.constants.append({name: array for name, array in arrays.items() if name in fixed})
            self.trainable.append({name: array for name, array in arrays.items() if name not in fixed})

    def apply(self, trainable: Params, encoded: Encoded) -> Array:
        """The weighted sum of the members' predictions, (outputs, rows). Here the rows come last."""
        import jax

        xp = namespace(encoded[0]["inputs"])
        params = [own | constants for own, constants in zip(trainable, self.constants, strict=True)]
        rows = jax.tree.map(lambda *arrays: xp.stack(arrays), *(encoded[source] for source in self.sources))
        z, _ = jax.vmap(partial(propagate, self.network))(params, rows["inputs"], rows.get("offset"))
        terms = []
        for source in np.unique(self.sources):  # each preprocessor has its own scaling of the response
            own = np.flatnonzero(self.sources == source)
            predictions = run(self.members[own[0]].output_operations, z[own])[:, : self.network.family.width]
            terms.append(self.weights[own, None, None] * predictions)
        return xp.concatenate(terms).sum(0)
