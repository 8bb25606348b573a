"""Writes the demo as one page, with the runtime and a compiled step inside it. Run it with `./dev demo-page`."""

import base64
import math
import subprocess
from pathlib import Path

import numpy as np
import onnx

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"
OUT = BUILD / "cross/wasm/demo"

# From a drawing of 28 by 28 pixels, each from 0 to 255, to ten classes.
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
drawings (float[N,1,28,28] image) => (float[N,10] scores) {
    white = Constant<value_float = 255.0>()  x = Div(image, white)
    a = Conv<pads = [1,1,1,1]>(x, first, first_bias)  b = Relu(a)
    c = MaxPool<kernel_shape = [2,2], strides = [2,2]>(b)
    d = Conv<pads = [1,1,1,1]>(c, second, second_bias)  e = Relu(d)
    f = MaxPool<kernel_shape = [2,2], strides = [2,2]>(e)
    flat = Flatten(f)  scores = Gemm<transB = 1>(flat, head, head_bias)
}"""
SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "head": (10, 32 * 7 * 7)}


def make_model() -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(NETWORK), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        for own, size in {name: shape, f"{name}_bias": shape[:1]}.items():
            values = random.uniform(-1, 1, size) / math.sqrt(math.prod(shape[1:]))
            model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), own))
    return model


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(), OUT / "model.onnx")
    options = ["--loss", "cross-entropy", "--lr", "0.003", "--batch-size", "32", "--threads", "1"]
    subprocess.run(
        [BUILD / "bin/gradloom", "compile", "model.onnx", *options, "--out", "step.loom"], cwd=OUT, check=True
    )
    worker = (BUILD / "cross/wasm/package/index.js").read_bytes() + b"\n" + (HERE / "worker.js").read_bytes()
    parts = {
        "@WORKER@": base64.b64encode(worker).decode(),
        "@STEP@": base64.b64encode((OUT / "step.loom").read_bytes()).decode(),
        "@PAGE@": (HERE / "page.js").read_text(),
    }
    page = (HERE / "page.html").read_text()
    for mark, part in parts.items():
        page = page.replace(mark, part)
    (OUT / "index.html").write_text(page)
    print(f"Open {OUT / 'index.html'} in a browser.")


if __name__ == "__main__":
    main()
