"""The examples, and what the library exports."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("GRADLOOM_BUILD", ROOT / "build"))


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def outputs(path, x):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    "program",
    [[BUILD / "bin/fine_tune"], [BUILD / "bin/fine_tune_c"], [sys.executable, ROOT / "examples/python/fine_tune.py"]],
)
def test_fine_tuning(program, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((3, 3), "f"), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    x = np.random.default_rng(0).normal(size=(1000, 3)).astype("f")
    np.savez(tmp_path / "data.npz", x=x, target=x.argmax(1))
    run(*program, tmp_path / "model.onnx", tmp_path / "data.npz", tmp_path / "trained.onnx")
    assert (outputs(tmp_path / "trained.onnx", x).argmax(1) == x.argmax(1)).mean() > 0.9


def test_a_model_from_scratch(tmp_path):
    run(BUILD / "bin/from_scratch", tmp_path / "sine.onnx")
    x = np.linspace(-2, 2, 9, dtype="f")[:, None]
    np.testing.assert_allclose(outputs(tmp_path / "sine.onnx", x), np.sin(x), atol=0.1)


@pytest.mark.parametrize("library", ["libgradloom.so", "libgradloom-runtime.so"])
def test_a_library_exports_only_what_its_headers_mark(library):
    own = [
        path for path in (ROOT / "include/gradloom").iterdir() if (path.name == "runtime.h") == ("runtime" in library)
    ]
    headers = "".join(path.read_text() for path in own)
    marked = set(re.findall(r"(?:class|struct) GRADLOOM_API (\w+)", headers))
    marked |= set(re.findall(r"^GRADLOOM_API [^(;]*?(\w+[-+*/]?)\(", headers, re.MULTILINE))
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", BUILD / "lib" / library)
    exported = {re.match(r"(?:.* for )?(?:gradloom::)?(\w+[-+*/]?)", line)[1] for line in symbols.splitlines()}
    assert exported == marked - {"Symbol"}  # which is all inline
