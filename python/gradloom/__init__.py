"""Trains ONNX models. The keyword options have the names and the meanings of the command line's."""

from ._native import (
    Dataset,
    Error,
    Executor,
    Metrics,
    Model,
    OpenQuestions,
    Port,
    Progress,
    Question,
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
    "OpenQuestions",
    "Options",
    "Port",
    "Progress",
    "Question",
    "Trainer",
    "UsageError",
    "__version__",
    "evaluate",
    "gradients",
    "predict",
    "run",
    "train",
]
