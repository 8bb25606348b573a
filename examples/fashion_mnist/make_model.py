"""Writes a seeded, untrained convolutional network for 28x28 images, as PyTorch would export it in training mode."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 17


class Layers:
    """Collects nodes and parameters. Each method adds a layer, and returns the name of its output."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.parameters: list[onnx.TensorProto] = []

    def node(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str, value: np.generic) -> str:
        return self.node("Constant", name, value=numpy_helper.from_array(np.array(value)))

    def parameter(self, name: str, values: NDArray[np.float64]) -> str:
        self.parameters.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def weight_and_bias(self, name: str, *shape: int) -> tuple[str, str]:
        """PyTorch's default for both: uniform within 1 / sqrt(fan-in)."""
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        weight = self.parameter(f"{name}.weight", self.random.uniform(-bound, bound, shape))
        return weight, self.parameter(f"{name}.bias", self.random.uniform(-bound, bound, shape[0]))

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        return self.node("Gemm", name, x, *self.weight_and_bias(name, outputs, inputs), transB=1)

    def batch_norm(self, name: str, x: str, channels: int) -> str:
        initial = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
        state = [self.parameter(f"{name}.{part}", np.full(channels, value)) for part, value in initial.items()]
        outputs = [name, f"{name}.next_mean", f"{name}.next_var"]
        self.nodes.append(helper.make_node("BatchNormalization", [x, *state], outputs, name, training_mode=1))
        return name

    def dropout(self, name: str, x: str, ratio: float) -> str:
        ratio_input = self.constant(f"{name}.ratio", np.float32(ratio))
        return self.node("Dropout", name, x, ratio_input, self.constant(f"{name}.training_mode", np.True_))

    def block(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """Convolves, normalises, rectifies, and halves the height and the width."""
        parameters = self.weight_and_bias(f"{name}.conv", outputs, inputs, 3, 3)
        x = self.node("Conv", f"{name}.conv", x, *parameters, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
        x = self.batch_norm(f"{name}.norm", x, outputs)
        x = self.node("Relu", f"{name}.relu", x)
        return self.node("MaxPool", f"{name}.pool", x, kernel_shape=[2, 2], strides=[2, 2])


def make_model(seed: int = 0) -> onnx.ModelProto:
    """The input `image` holds raw pixels from 0 to 255, and the output `logits` scores ten classes."""
    layers = Layers(seed)
    x = layers.node("Mul", "scaled", "image", layers.constant("pixel_scale", np.float32(1 / 255)))
    x = layers.block("block1", x, 1, 32)
    x = layers.block("block2", x, 32, 64)
    x = layers.node("Flatten", "flatten", x)
    x = layers.dropout("dropout", x, 0.25)
    x = layers.linear("hidden", x, 64 * 7 * 7, 128)
    x = layers.node("Relu", "hidden.relu", x)
    x = layers.linear("logits", x, 128, 10)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 28, 28])
    logits = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(layers.nodes, "fashion_mnist", [image], [logits], layers.parameters)
    # The oldest IR version that has the opset: onnx's default can be newer than ONNX Runtime reads.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the ONNX file to write")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    onnx.save(make_model(arguments.seed), arguments.out)


if __name__ == "__main__":
    main()
