"""Turns a function of Keras operations into ONNX, on the PyTorch back end."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import torch_rewrite as rewrite
from .errors import ExportError
from .file import OWN_DOMAIN
from .torch_checks import autograd_functions
from .torch_model import exporting, keep_useful_metadata, to_onnx
from .torch_trace import export_program


def placeholder(token: str, inputs: Sequence[Tensor], likes: Sequence[Tensor]) -> list[Tensor]:
    results = {"dtypes": [like.dtype for like in likes], "shapes": [like.shape for like in likes]}
    return list(
        torch.onnx.ops.symbolic_multi_out(f"{OWN_DOMAIN}::Node", inputs, {"token": token}, **results, version=1)
    )


def check_gradients(outputs: Sequence[Tensor]) -> None:
    if names := autograd_functions(outputs):
        raise ExportError(f"the model has a custom gradient ({names[0]}), which ONNX cannot carry; use stop_gradient")


def convert(function: Callable[..., Any], arrays: list[NDArray[Any]], dynamic: list[list[int]]) -> onnx.ModelProto:
    tensors = [keras.ops.convert_to_tensor(array, array.dtype.name) for array in arrays]
    with exporting(torch.nn.Module()):
        program = export_program(function, None, tensors, dynamic)
        if any(bounds.upper < sys.maxsize for bounds in program.range_constraints.values()):
            raise RuntimeError("the trace holds only up to some length of a dynamic axis")
        rewrite.mark_gradients(program)
        model = to_onnx(program)
    keep_useful_metadata(model.graph)
    return model
