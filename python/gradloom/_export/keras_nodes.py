"""Puts chosen ONNX nodes into a traced Keras function. The converter sees a placeholder, which is filled in later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import keras
import numpy as np
import onnx
from numpy.typing import NDArray

from .file import OWN_DOMAIN, graphs, rename

Function = Callable[[Sequence[Any]], Sequence[Any]]


@dataclass
class Node:
    kind: str
    name: str
    inputs: list[Any]  # tensors, numbers, and None for those left out
    attributes: dict[str, Any]
    # A Scan's, which takes all of `inputs`. The last `captured` are read from the outer graph.
    body: Function | None = None
    captured: int = 0


def is_given(value: Any) -> bool:
    return value is not None and not isinstance(value, float)


def example_of(tensor: Any, skipped: int) -> tuple[NDArray[Any], list[int]]:
    """An array like the tensor without its first axes, and which axes are dynamic."""
    shape = tuple(tensor.shape)[skipped:]
    dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    sizes = [2 if axis in dynamic else size for axis, size in enumerate(shape)]
    return np.zeros(sizes, keras.backend.standardize_dtype(tensor.dtype)), dynamic


class Converter:
    def __init__(self) -> None:
        self.backend = import_module(f".keras_{keras.backend.backend()}", __package__)
        self.nodes: list[Node] = []

    def add(self, node: Node, likes: Sequence[Any]) -> list[Any]:
        """Gives the node's outputs, which have the types and shapes of `likes`."""
        self.nodes.append(node)
        return list(self.backend.placeholder(str(len(self.nodes) - 1), list(filter(is_given, node.inputs)), likes))

    def convert(self, function: Function, arrays: list[NDArray[Any]], dynamic: list[list[int]]) -> onnx.ModelProto:
        model: onnx.ModelProto = self.backend.convert(function, arrays, dynamic)
        for graph in list(graphs(model.graph)):
            nodes = [new for old in graph.node for new in (self.fill(old) if old.domain == OWN_DOMAIN else [old])]
            graph.ClearField("node")
            graph.node.extend(nodes)
        opsets = [opset for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        model.ClearField("opset_import")
        model.opset_import.extend(opsets)
        return model

    def fill(self, placeholder: onnx.NodeProto) -> list[onnx.NodeProto]:
        token = int(onnx.helper.get_node_attr_value(placeholder, "token"))
        node, given = self.nodes[token], iter(placeholder.input)
        name = f"{node.name}/{node.kind}_{token}"
        constants = {f"{name}/{i}": value for i, value in enumerate(node.inputs) if isinstance(value, float)}
        inputs = [
            next(given) if is_given(value) else f"{name}/{i}" * (value is not None)
            for i, value in enumerate(node.inputs)
        ]
        attributes = dict(node.attributes)
        if node.body:
            own = len(inputs) - node.captured
            attributes["body"] = self.scan_body(node, node.body, name, inputs[own:])
            inputs = inputs[:own]
        return [
            *(onnx.helper.make_node("Constant", [], [key], key, value_float=value) for key, value in constants.items()),
            onnx.helper.make_node(node.kind, inputs, placeholder.output, name, **attributes),
        ]

    def scan_body(self, node: Node, function: Function, name: str, captured: list[str]) -> onnx.GraphProto:
        own = len(node.inputs) - node.captured
        scanned = range(own - node.attributes["num_scan_inputs"], own)
        examples = [example_of(tensor, position in scanned) for position, tensor in enumerate(node.inputs)]
        body = self.convert(function, [array for array, _ in examples], [axes for _, axes in examples]).graph
        outer = {value.name: outside for value, outside in zip(body.input[own:], captured, strict=True)}
        del body.input[own:]
        rename(body, lambda inner: outer.get(inner, f"{name}/body/{inner}"))
        for inner in body.node:
            inner.name = f"{name}/body/{inner.name}"
        for value in (*body.input, *body.output):
            for size in value.type.tensor_type.shape.dim:
                size.ClearField("dim_param")
        return body
