"""The `cli` fixture, which runs the program that GRADLOOM names, in an empty working folder.

cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[2.0])
cli.data(x=[3.0], target=[0.0])
assert cli.grad("--loss mse")["w"] == 36
"""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

PROGRAM = Path(os.environ.get("GRADLOOM", Path(__file__).parents[2] / "build/bin/gradloom")).resolve()


def as_array(values):
    """NumPy's arrays keep their type; Python's floats become float32."""
    array = np.asarray(values)
    is_plain_float = array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic)
    return array.astype(np.float32) if is_plain_float else array


def folder_contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@dataclass
class Trained:
    weights: dict
    log: list
    stderr: str

    @property
    def losses(self):
        return [line["loss"] for line in self.log if "loss" in line]


class Cli:
    program = PROGRAM
    launcher = ()

    def model(self, text, /, *, path="model.onnx", opset=21, **initializers):
        """Writes and returns a model given in ONNX's text form, whose <header> may be left out."""
        if not text.lstrip().startswith("<"):
            text = f'<ir_version: 10, opset_import: ["": {opset}]> {text}'
        model = onnx.parser.parse_model(text)
        model.graph.initializer.extend(numpy_helper.from_array(as_array(v), k) for k, v in initializers.items())
        onnx.save(model, path)
        return model

    def data(self, *, path="data.npz", **arrays):
        np.savez(path, **{name: as_array(values) for name, values in arrays.items()})

    def __call__(self, command, status=0):
        """Runs a command line, given without the program's name, and checks its exit status."""
        done = subprocess.run(
            [*self.launcher, self.program, *shlex.split(command)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        return done

    def fails(self, command, *words, status=1):
        """Checks that a command fails with an error that holds the words, and that it leaves every file as it was."""
        before = folder_contents()
        stderr = self(command, status).stderr
        for word in words:
            assert word in stderr
        assert folder_contents() == before
        return stderr

    def train(self, options="", model="model.onnx", data="data.npz"):
        done = self(f"train {model} --data {data} --out trained.onnx --log log.jsonl {options}")
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load("trained.onnx").graph.initializer}
        return Trained(weights, [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()], done.stderr)

    def eval(self, options="", model="model.onnx", data="data.npz"):
        return json.loads(self(f"eval {model} --data {data} --json {options}").stdout)

    def run(self, options="", model="model.onnx", data="data.npz"):
        return self._arrays(f"run {model} --data {data} {options}")

    def grad(self, options="", model="model.onnx", data="data.npz"):
        return self._arrays(f"grad {model} --data {data} {options}")

    def _arrays(self, command):
        self(f"{command} --out out.npz")
        with np.load("out.npz") as arrays:
            return dict(arrays)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli()


@pytest.fixture
def mpi(tmp_path_factory, monkeypatch):
    """MPICH reads past a buffer of its own as it starts, and leaks others. AddressSanitizer is to let that pass."""
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    suppressions = tmp_path_factory.mktemp("mpi") / "suppressions"
    suppressions.write_text("interceptor_via_lib:libmpi.so\n")
    monkeypatch.setenv("ASAN_OPTIONS", f"suppressions={suppressions}:detect_leaks=0")
