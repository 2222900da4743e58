"""A small builder of ONNX graphs, in which a tensor is its name."""

from collections.abc import Hashable, Iterable

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSETS = {"": 20, "ai.onnx.ml": 4}
ROWS = "rows"


def tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Call it to add a node: `graph("Add", x, 1.0)`. Equal nodes and equal constants are added only once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.proto = onnx.GraphProto(name="jaxnn")
        self._reserved = set(reserved)
        self._known: dict[Hashable, str] = {}

    def __call__(
        self,
        operator: str,
        *arguments: object,
        domain: str = "",
        **attributes: int | str | list[int] | onnx.TensorProto,
    ) -> str:
        """An argument that is not the name of a tensor becomes a constant."""
        inputs = [one if isinstance(one, str) else self.constant(one) for one in arguments]
        node = helper.make_node(operator, inputs, [], domain=domain)
        node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
        if (key := node.SerializeToString()) not in self._known:
            self._known[key] = self._free(f"{operator}_{len(self._known)}")
            node.output.append(self._known[key])
            self.proto.node.append(node)
        return self._known[key]

    def constant(self, value: object) -> str:
        """Real numbers become doubles, and whole numbers int64."""
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array.astype({"f": float, "i": np.int64}.get(array.dtype.kind, array.dtype)))
        if (key := ("constant", tensor.SerializeToString())) not in self._known:
            tensor.name = self._known[key] = self._free(f"constant_{len(self._known)}")
            self.proto.initializer.append(tensor)
        return self._known[key]

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self("Cast", tensor, to=tensor_type(dtype))

    def input(self, name: str, dtype: DTypeLike, meaning: str) -> None:
        self.proto.input.append(helper.make_tensor_value_info(name, tensor_type(dtype), [ROWS], meaning))

    def output(self, name: str, tensor: str, dtype: DTypeLike, *width: int) -> None:
        name = self._free(name)
        self.proto.node.append(helper.make_node("Identity", [tensor], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, tensor_type(dtype), [ROWS, *width]))

    def _free(self, name: str) -> str:
        while name in self._reserved:
            name += "_"
        return name
