"""Trains ONNX models. The keyword options have the names and the meanings of the command line's."""

from ._native import (
    Dataset,
    Error,
    Executor,
    Metrics,
    Model,
    Port,
    Progress,
    UsageError,
    __version__,
    evaluate,
    gradients,
    predict,
    run,
    train,
)
from ._options import Options
from ._trainer import Trainer

__all__ = [
    "Dataset",
    "Error",
    "Executor",
    "Metrics",
    "Model",
    "Options",
    "Port",
    "Progress",
    "Trainer",
    "UsageError",
    "__version__",
    "evaluate",
    "gradients",
    "predict",
    "run",
    "train",
]
