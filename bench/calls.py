"""Times what a step costs through Python beyond its time inside the library, on a model that is all overhead."""

import statistics
import time
from typing import Any

import gradloom
import numpy as np
import onnx

STEPS = 20_000


def main() -> None:
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[N,8] x) => (float[N,4] y) { y = MatMul(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((8, 4), np.float32), "w"))
    trainer = gradloom.Trainer(model.SerializeToString(), loss="cross-entropy")
    batch = {"x": np.ones((4, 8), np.float32), "target": np.arange(4)}
    forms: dict[str, Any] = {"dict": batch, "tuple": tuple(batch.values())}
    for form, given in forms.items():
        inside, beyond = [], []
        for _ in range(STEPS):
            start = time.perf_counter()
            inside.append(trainer.step(given).seconds)
            beyond.append(time.perf_counter() - start - inside[-1])
        own, more = (1e6 * statistics.median(seconds) for seconds in (inside, beyond))
        print(f"A step on a {form} takes {own:.1f} microseconds in the library, and {more:.1f} more through Python.")


if __name__ == "__main__":
    main()
