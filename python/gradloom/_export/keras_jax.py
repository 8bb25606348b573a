"""Exports a Keras model of the JAX back end, through a process that loads it on a back end that has a converter."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import numpy as np

from . import file, keras_model, ports
from .axes import Wishes
from .errors import ExportError

BACK_ENDS = {"torch": ("torch", "onnxscript"), "tensorflow": ("tensorflow", "tf2onnx")}


def convert(model: Any, args: Any, kwargs: Mapping[str, Any], wishes: Wishes) -> file.Export:
    keras_model.check_layers(model)
    backend = next((name for name, packages in BACK_ENDS.items() if all(map(find_spec, packages))), None)
    if not backend:
        raise ExportError("on this Keras back end, exporting needs torch and onnxscript, or tensorflow and tf2onnx")
    tensors = [np.asarray(tensor) for _, tensor in ports.leaves((args, kwargs), keras_model.is_tensor)]
    args, kwargs = ports.replaced((args, dict(kwargs)), keras_model.is_tensor, tensors)
    classes = {type(layer) for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras.")}
    custom = keras.saving.get_custom_objects() | {kind.__name__: kind for kind in classes}
    call = keras_model.Call(model, args, kwargs)
    expected, _ = call.infer(call.example)
    # Only cloudpickle can carry a class that the user's script defines.
    pickler = import_module("cloudpickle") if find_spec("cloudpickle") else pickle
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model.save(folder / "model.keras")
        (folder / "call").write_bytes(pickler.dumps((custom, args, kwargs, wishes, keras_model.weight_names(model))))
        paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        environment = os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": paths}
        done = subprocess.run([sys.executable, "-m", __name__, folder], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise ExportError(f"the model cannot be loaded on Keras's {backend} back end: {done.stderr[-600:]}")
        export: file.Export | ExportError = pickle.loads((folder / "result").read_bytes())
    if isinstance(export, ExportError):
        raise export
    export.expected = expected
    return export


def main(folder: Path) -> None:
    custom, *call = pickle.loads((folder / "call").read_bytes())
    model = keras.saving.load_model(folder / "model.keras", custom, compile=False, safe_mode=False)
    try:
        result: file.Export | ExportError = keras_model.convert(model, *call)
    except ExportError as error:
        result = error
    (folder / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
