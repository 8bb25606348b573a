"""Turns a function of Keras operations into ONNX, on the TensorFlow back end."""

import logging
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from numpy.typing import NDArray

from .errors import ExportError
from .file import DETACHED, OWN_DOMAIN, graphs

OPSET = 18


def placeholder(token: str, inputs: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    """No optimizer looks into a PyFunc, or moves anything across it."""
    outputs = tf.raw_ops.PyFunc(input=list(inputs), token=token, Tout=[like.dtype for like in likes])
    return [tf.ensure_shape(output, like.shape) for output, like in zip(outputs, likes, strict=True)]


def keep_node(context: Any, node: Any, name: str, args: Any) -> Any:
    node.domain = OWN_DOMAIN
    return node


def write_erfc(context: Any, node: Any, name: str, args: Any) -> Any:
    """GELU uses it, and tf2onnx does not know it."""
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(context.get_dtype(node.output[0]))
    one = context.make_const(f"{name}/one", np.ones((), dtype))
    erf = context.make_node("Erf", list(node.input), name=f"{name}/Erf")
    node.type = "Sub"
    context.replace_inputs(node, [one.output[0], erf.output[0]])
    return node


def inlined(function: Any = None, **options: Any) -> Any:
    """Keras compiles grouped convolutions with XLA, and tf2onnx cannot look into such a function."""
    return function or inlined


def check_graph(function: Any) -> None:
    if function.variables or any(tensor.dtype == tf.resource for tensor in function.captured_inputs):
        raise ExportError("the model reads a lookup table or a tf.Variable that is no Keras weight; move that outside")
    graph = function.graph.as_graph_def()
    for node in (*graph.node, *(node for called in graph.library.function for node in called.node_def)):
        # TensorFlow's own swish only saves memory that way.
        if node.op == "IdentityN" and "_gradient_op_type" in node.attr and not is_swish(node, graph):
            raise ExportError(f"'{node.name}' has a custom gradient, which ONNX cannot carry; use stop_gradient")


def is_swish(node: Any, graph: Any) -> bool:
    def source(reader: Any, position: int) -> Any:
        return next((other for other in graph.node if other.name == reader.input[position]), reader)

    product = source(node, 0)
    return bool(product.op == "Mul" and source(product, 1).op == "Sigmoid" and product.input[0] == node.input[1])


def convert(function: Callable[..., Any], arrays: list[NDArray[Any]], dynamic: list[list[int]]) -> onnx.ModelProto:
    shapes = [
        [None if axis in axes else size for axis, size in enumerate(array.shape)]
        for array, axes in zip(arrays, dynamic, strict=True)
    ]
    specs = [tf.TensorSpec(shapes[i], array.dtype, f"argument_{i}") for i, array in enumerate(arrays)]
    graph_function = tf.function(lambda *tensors: function(tensors), autograph=False)
    with mock.patch.object(tf, "function", inlined):
        traced = graph_function.get_concrete_function(*specs)
    check_graph(traced)
    inputs, outputs = [tensor.name for tensor in traced.inputs[: len(specs)]], [t.name for t in traced.outputs]
    frozen = tf2onnx.tf_loader.from_function(traced, inputs, outputs)
    with tf.Graph().as_default() as graph, tf2onnx.logging.set_scope_level(logging.CRITICAL):
        tf.import_graph_def(frozen, name="")
        handlers: dict[str, Any] = dict.fromkeys(("PyFunc", "StopGradient"), (keep_node, [])) | {
            "Erfc": (write_erfc, [])
        }
        converted = tf2onnx.tfonnx.process_tf_graph(
            graph, opset=OPSET, input_names=inputs, output_names=outputs, custom_op_handlers=handlers
        )
        optimizers = {"fold_constants": tf2onnx.optimizer.ConstFoldOptimizer}
        optimizers |= {"optimize_transpose": tf2onnx.optimizer.TransposeOptimizer}
        optimizers |= {"remove_identity": tf2onnx.optimizer.IdentityOptimizer}
        model: onnx.ModelProto = tf2onnx.optimizer.optimize_graph(converted, False, optimizers).make_model("")
    # tf2onnx drops the inputs that nothing reads.
    model.graph.ClearField("input")
    for name, array, shape in zip(inputs, arrays, shapes, strict=True):
        sizes = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(shape)]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, sizes))
    for node in (node for graph in graphs(model.graph) for node in graph.node if node.op_type == "StopGradient"):
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
        node.metadata_props.add(key=DETACHED)
    return model
