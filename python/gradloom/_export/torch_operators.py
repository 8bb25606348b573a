"""The operators that PyTorch's exporter would lose or take apart, and the ONNX nodes that each becomes.

Called on real tensors, each computes what its nodes compute in inference. While tracing, it stays one operator.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .file import DETACHED, PADDING_ROW

Function = Callable[..., Any]

TRANSLATIONS: dict[Any, Function] = {}
FUNCTIONS: dict[Any, Function] = {}  # by the operator that tracing leaves for them


def operator(translation: Function, shapes: Function | None = None) -> Callable[[Function], Function]:
    def define(function: Function) -> Function:
        traced = torch.library.custom_op(f"gradloom::{function.__name__}", function, mutates_args=())
        traced.register_fake(shapes or function)

        @wraps(function)
        def call(x: Tensor, *args: Any) -> Any:
            return (traced if is_fake(x) else function)(x, *args)

        target = getattr(torch.ops.gradloom, function.__name__).default
        TRANSLATIONS[target], FUNCTIONS[target] = translation, call
        return call

    return define


def marked(value: Any, key: str, text: str) -> Any:
    value.producer().metadata_props[key] = text
    return value


def write_detach(x: Any) -> Any:
    return marked(op.Identity(x), DETACHED, "")


@operator(write_detach)
def detach(x: Tensor) -> Tensor:
    return x.detach().clone()


def write_dropout(x: Any, ratio: float) -> Any:
    return op.Dropout(x, op.Constant(value_float=ratio))[0]


@operator(write_dropout)
def dropout(x: Tensor, ratio: float) -> Tensor:
    return x.clone()


def write_batch_norm(x: Any, scale: Any, bias: Any, mean: Any, variance: Any, momentum: float, epsilon: float) -> Any:
    return op.BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon, momentum=1 - momentum)


@operator(write_batch_norm, shapes=lambda x, *_: torch.empty_like(x))
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, momentum: float, epsilon: float
) -> Tensor:
    return torch.batch_norm(x, scale, bias, mean, variance, False, momentum, epsilon, False)


def write_recurrent(x: Any, states: Sequence[Any], weights: Sequence[Any], kind: str, directions: int) -> Any:
    gates = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}.get(kind, [0])  # PyTorch's, in ONNX's order
    each = len(weights) // directions
    hidden = weights[1].shape[1]

    def stacked(position: int) -> Any:
        rows = [
            op.Slice(weight, [gate * hidden], [(gate + 1) * hidden], [0])
            for weight in weights[position::each]
            for gate in gates
        ]
        return op.Reshape(op.Concat(*rows, axis=0), [directions, *weights[position].shape])

    inputs = [
        x,
        stacked(0),
        stacked(1),
        op.Concat(stacked(2), stacked(3), axis=1) if each == 4 else None,
        None,
        *states,
    ]
    attributes = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if kind == "lstm":
        y, *last = op.LSTM(*inputs, **attributes)
    elif kind == "gru":
        y, *last = op.GRU(*inputs, linear_before_reset=1, **attributes)
    else:
        y, *last = op.RNN(*inputs, activations=[kind.removeprefix("rnn_").title()] * directions, **attributes)
    return [op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, directions * hidden]), *last]


def recurrent_shapes(x: Tensor, states: list[Tensor], _: Any, __: str, directions: int) -> list[Tensor]:
    return [x.new_empty(*x.shape[:2], directions * states[0].shape[2]), *(x.new_empty(state.shape) for state in states)]


@operator(write_recurrent, recurrent_shapes)
def recurrent(x: Tensor, states: list[Tensor], weights: list[Tensor], kind: str, directions: int) -> list[Tensor]:
    """One layer, with time on the first axis. Gives the outputs, and then the last states."""
    has_biases = len(weights) == 4 * directions
    first = states if kind == "lstm" else states[0]
    return list(getattr(torch, kind)(x, first, weights, has_biases, 1, 0.0, True, directions == 2, False))


def write_embedding(
    weight: Any, indices: Any, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    rows = op.Gather(weight, indices)
    return marked(rows, PADDING_ROW, str(padding_idx)) if padding_idx >= 0 else rows


TRANSLATIONS[torch.ops.aten.embedding.default] = write_embedding
