"""Writes a workload as the files that a user would bring: an ONNX model and its data.

usage: export.py JOB
"""

import inspect
import os
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import torch
import workload
from jobs import ALL_JOBS
from large_jobs import LARGE_JOBS
from workload import Workload

CACHE = Path(os.environ["GRADLOOM_CACHE"]) / "bench"


def write_model(job: Workload, path: Path) -> None:
    """Exports in training mode and unoptimised, so that every parameter keeps its own name."""
    model, data = job.model(), job.data(1)
    *names, _ = data
    state = {key: value.clone() for key, value in model.state_dict().items()}
    options: dict[str, object]
    if job.exporter == "dynamo":
        options = {"dynamo": True, "optimize": False, "external_data": True, "verbose": False}
    else:
        options = {
            "dynamo": False,
            "training": torch.onnx.TrainingMode.TRAINING,
            "do_constant_folding": False,
            "dynamic_axes": {name: {0: "batch"} for name in [*names, "output"]},
            "opset_version": job.opset,
        }
    inputs = tuple(data[name] for name in names)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, str(path), input_names=names, output_names=["output"], **options)
    if job.exporter == "torchscript":  # its trace ran the model, which moved the running statistics
        proto = onnx.load(path)
        for tensor in proto.graph.initializer:
            if tensor.name in state:
                tensor.CopyFrom(onnx.numpy_helper.from_array(state[tensor.name].numpy(), tensor.name))
        onnx.save(proto, path)


def folder_of(name: str, job: Workload) -> Path:
    """It is named after the code that makes them, so is never stale."""
    sources = [inspect.getfile(job.build), workload.__file__, __file__]
    digest = zlib.crc32(b"".join(Path(source).read_bytes() for source in sources))
    return CACHE / f"{name}-{torch.__version__}-{digest:08x}"


def exported(name: str, job: Workload) -> Path:
    """The folder that holds model.onnx and data.npz."""
    folder = folder_of(name, job)
    if not (folder / "data.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_model(job, folder / "model.onnx")
        np.savez(folder / "data.npz", **{key: column.numpy() for key, column in job.data().items()})
    return folder


if __name__ == "__main__":
    print(exported(sys.argv[1], (ALL_JOBS | LARGE_JOBS)[sys.argv[1]]))
