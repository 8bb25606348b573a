"""Exports PyTorch modules and Keras models. Nothing here needs the compiled module."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import ExportError

__all__ = ["ExportError", "export"]


def export(
    model: Any,
    args: Any,
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    sample_axes: Mapping[str, int | None] | None = None,
    dynamic_axes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Writes a PyTorch module or a Keras model as an ONNX file, with a record of how it trains.

    `args` is an example: one input, a tuple of arguments, or a mapping of their names to them. `kwargs` adds keyword
    arguments. `sample_axes` gives the axis on which an input holds its samples, or None if it has none, and
    `dynamic_axes` lists its other axes that vary in length. Both are found by trial for the inputs that they leave out.

    The model is left as it was. Raises ExportError if the file would not train as the model does.
    """
    from . import axes, file

    path = Path(path)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise ExportError(f"cannot write {path}: expected a file's name in a folder that is writable")
    wishes = axes.Wishes(sample_axes or {}, dynamic_axes or {})
    # Keras comes first, since its models are also PyTorch modules on that back end.
    if is_instance(model, "keras", "Layer"):
        converter = "keras_model" if sys.modules["keras"].backend.backend() in ("tensorflow", "torch") else "keras_jax"
    elif is_instance(model, "torch.nn", "Module"):
        converter = "torch_model"
    else:
        raise TypeError(f"expected a torch.nn.Module or a Keras 3 model, not {type(model).__name__}")
    file.write(import_module(f".{converter}", __name__).convert(model, args, kwargs or {}, wishes), path)


def is_instance(model: Any, module: str, name: str) -> bool:
    """Imports nothing: whoever made the model has imported its framework."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))
