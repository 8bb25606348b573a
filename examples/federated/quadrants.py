"""Writes model.onnx, a small untrained classifier from two numbers to four classes."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
quadrants (float[N,2] x) => (float[N,4] scores) {
    sums = Gemm(x, first, first_bias)  hidden = Relu(sums)  scores = Gemm(hidden, second, second_bias)
}""")
random = np.random.default_rng(0)
for name, shape in {"first": (2, 16), "first_bias": (16,), "second": (16, 4), "second_bias": (4,)}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), name))
onnx.save(model, "model.onnx")
