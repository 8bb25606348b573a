"""The `exported` fixture, which exports a model into an empty working folder and reads the file back.

The tests import the package from the checkout, with no compiled module, and run the program that GRADLOOM names.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

ROOT = Path(__file__).parents[2]
PROGRAM = Path(os.environ.get("GRADLOOM", ROOT / "build/bin/gradloom")).resolve()
sys.path.insert(0, str(ROOT / "python"))
onnxruntime.set_default_logger_severity(3)


class Exported:
    def __init__(self, model, args, **options):
        import gradloom

        gradloom.export(model, args, "model.onnx", **options)
        onnx.checker.check_model("model.onnx", full_check=True)
        self.model = onnx.load("model.onnx")
        graph = self.model.graph
        self.record = json.loads({entry.key: entry.value for entry in self.model.metadata_props}["gradloom.record"])
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.outputs = [output.name for output in graph.output]
        self.inputs = {
            value.name: [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in graph.input
        }

    def nodes(self, kind):
        return [node for node in self.model.graph.node if node.op_type == kind]

    def attributes(self, node):
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}

    def ratios(self):
        """Those of the Dropout nodes, which must be constants."""
        constants = {node.output[0]: next(iter(self.attributes(node).values())) for node in self.nodes("Constant")}
        values = [(self.weights | constants)[node.input[1]] for node in self.nodes("Dropout")]
        return [round(float(numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v), 4) for v in values]

    def feed(self, inputs):
        return dict(zip(self.inputs, map(np.asarray, inputs), strict=True))

    def run(self, *inputs, dropping=False):
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.initializer.append(numpy_helper.from_array(np.array(True), "switched_on"))
        for node in model.graph.node:
            if dropping and node.op_type == "Dropout":
                node.input[2:] = ["switched_on"]
        onnxruntime.set_seed(0)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it removes Dropout
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, self.feed(inputs))

    def gradients(self, inputs, target):
        """gradloom's, of the first output's mean squared error, with BatchNorm training and nothing left out."""
        np.savez("data.npz", **self.feed(inputs), target=target)
        options = ["--output", self.outputs[0], "--loss", "mse", "--dropout", "off", "--padding-mask", "none"]
        command = [PROGRAM, "grad", "model.onnx", "--data", "data.npz", *options, "--out", "gradients.npz"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return dict(np.load("gradients.npz"))

    def assert_gradients(self, inputs, target, expected):
        found = self.gradients(inputs, target)
        largest = max(np.abs(gradient).max() for gradient in expected.values())
        assert found.keys() >= expected.keys()
        for name, gradient in found.items():
            np.testing.assert_allclose(gradient, expected.get(name, 0), rtol=1e-3, atol=1e-4 * largest, err_msg=name)


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Exported
