"""Trains an exported job in JAX, the whole step under one jit, and prints each step's seconds as JSON.

It knows just the operators, in just the forms, that the six jobs use.
usage: peer_jax.py FOLDER OPTIMIZER LR BATCH STEPS
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
import onnx
import optax
from jax import lax, nn
from jax import numpy as jnp
from onnx import helper, numpy_helper

Array = Any  # NumPy's or JAX's; `xp` is whichever module an operator is to compute with
Arrays = dict[str, Array]
Ints = list[int]


def conv(xp: ModuleType, x: Array, w: Array, *, strides: Ints, pads: Ints, group: int, **_: object) -> Array:
    return lax.conv_general_dilated(
        x, w, strides, list(zip(pads[:2], pads[2:], strict=True)), feature_group_count=group
    )


def batch_norm(xp: ModuleType, x: Array, scale: Array, bias: Array, *_: Array, epsilon: float, **__: object) -> Array:
    return nn.standardize(x, (0, 2, 3), epsilon=epsilon) * scale[:, None, None] + bias[:, None, None]


def max_pool(xp: ModuleType, x: Array, *, kernel_shape: Ints, strides: Ints, pads: Ints, **_: object) -> Array:
    padding = [(0, 0), (0, 0), *zip(pads[:2], pads[2:], strict=True)]
    return lax.reduce_window(x, -np.inf, lax.max, (1, 1, *kernel_shape), (1, 1, *strides), padding)


def cut(xp: ModuleType, x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def split(xp: ModuleType, x: Array, size: Array, *, axis: int, **_: object) -> Array:
    return xp.split(x, x.shape[axis] // int(size), axis)


def constant(xp: ModuleType, **attributes: object) -> Array:
    (value,) = attributes.values()
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)


NUMPY_NAMES = {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Pow": "power", "Max": "maximum", "Sqrt": "sqrt",
    "Tanh": "tanh", "MatMul": "matmul", "Where": "where", "IsNaN": "isnan", "Equal": "equal", "And": "logical_and",
    "Not": "logical_not", "GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal", "Range": "arange",
    "Clip": "clip",
}  # fmt: skip
OPS: dict[str, Callable[..., Array]] = {
    **{op: lambda xp, *xs, name=name: getattr(xp, name)(*xs) for op, name in NUMPY_NAMES.items()},
    "BatchNormalization": batch_norm,
    "Cast": lambda xp, x, *, to, **_: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "CastLike": lambda xp, x, like, **_: x.astype(like.dtype),
    "Concat": lambda xp, *xs, axis: xp.concatenate(xs, axis),
    "Constant": constant,
    "Conv": conv,
    "CumSum": lambda xp, x, axis, **_: xp.cumsum(x, int(axis)),
    "Dropout": lambda xp, x, *_, **__: x,
    "Expand": lambda xp, x, shape: xp.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda xp, x, **_: x.reshape(len(x), -1),
    "Gather": lambda xp, x, i, *, axis=0: xp.take(x, i, axis),
    "GatherElements": lambda xp, x, i, *, axis=0: xp.take_along_axis(x, i, axis),
    "GatherND": lambda xp, x, i, **_: xp.asarray(x)[tuple(xp.moveaxis(i, -1, 0))],
    "Gelu": lambda xp, x, **_: nn.gelu(x, approximate=False),
    "Gemm": lambda xp, x, w, b, *, transB=0, **_: x @ (w.T if transB else w) + b,
    "GlobalAveragePool": lambda xp, x: x.mean((2, 3), keepdims=True),
    "Identity": lambda xp, x: x,
    "LayerNormalization": lambda xp, x, scale, bias, *, epsilon, **_: nn.standardize(x, epsilon=epsilon) * scale + bias,
    "MaxPool": max_pool,
    "Relu": lambda xp, x: nn.relu(x),
    "Reshape": lambda xp, x, shape, **_: x.reshape(shape),
    "SequenceAt": lambda xp, xs, i: xs[int(i)],
    "Shape": lambda xp, x, *, start=0, end=None: np.array(x.shape[start:end]),
    "Slice": cut,
    "Softmax": lambda xp, x, *, axis: nn.softmax(x, axis),
    "SplitToSequence": split,
    "Transpose": lambda xp, x, *, perm: x.transpose(perm),
    "Unsqueeze": lambda xp, x, axes: xp.expand_dims(x, tuple(np.ravel(axes))),
}


def evaluate(graph: onnx.GraphProto, values: Arrays) -> jax.Array:
    """Work on constants stays in NumPy, so shapes are known while tracing."""
    for node in graph.node:
        inputs = [values[name] for name in node.input if name]
        xp = jnp if any(isinstance(x, jax.Array) for x in inputs) else np
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        values[node.output[0]] = OPS[node.op_type](xp, *inputs, **attributes)
    return values["output"]


def main(folder: Path, optimizer_name: str, lr: float, size: int, steps: int) -> None:
    graph = onnx.load(folder / "model.onnx").graph
    stored = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    weights = {k: jnp.array(stored.pop(k)) for k in list(stored) if stored[k].dtype == "f4" and "running_" not in k}
    optimizer = optax.sgd(lr, 0.9) if optimizer_name == "sgd" else optax.adamw(lr, weight_decay=0.01)

    def objective(weights: Arrays, batch: Arrays) -> jax.Array:
        logits = evaluate(graph, stored | weights | batch)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["target"]).mean()

    def step(weights: Arrays, state: optax.OptState, batch: Arrays) -> tuple[Arrays, optax.OptState, jax.Array]:
        loss, gradients = jax.value_and_grad(objective)(weights, batch)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    compiled = jax.jit(step, donate_argnums=(0, 1))
    data = dict(np.load(folder / "data.npz"))
    state, seconds = optimizer.init(weights), []
    for i in range(steps):
        row = i * size % len(data["target"])
        start = time.perf_counter()
        weights, state, loss = compiled(weights, state, {k: v[row : row + size] for k, v in data.items()})
        loss.block_until_ready()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
