"""Trains ONNX models. The keyword options have the names and the meanings of the command line's."""

import sys
from importlib.util import find_spec

from ._export import ExportError, export

# Exporting is pure Python, so these files alone are enough for it, in any Python that has the model's framework.
if f"{__name__}._native" in sys.modules or find_spec(f"{__name__}._native"):
    from ._native import (
        Dataset,
        Error,
        Executor,
        Generated,
        Metrics,
        Model,
        OpenQuestions,
        Port,
        Progress,
        Question,
        UsageError,
        __version__,
        evaluate,
        generate,
        gradients,
        plan,
        predict,
        run,
        tokenize,
        train,
    )
    from ._options import Options
    from ._trainer import Trainer

__all__ = [
    "Dataset",
    "Error",
    "Executor",
    "ExportError",
    "Generated",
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
    "export",
    "generate",
    "gradients",
    "plan",
    "predict",
    "run",
    "tokenize",
    "train",
]
