"""Fits scikit-learn's pipelines to the data that comes with it, and exports them."""

import copy
from functools import partial
from typing import Any

import numpy as np
import onnx
import skl2onnx
from sklearn import datasets, decomposition, linear_model, neural_network, pipeline, preprocessing
from truth import Array, Task, noise, store_export

CLASSES = Task(class_axis=-1, probability=True)
FILES = {
    "logistic.skl2onnx": (
        datasets.load_digits,
        [decomposition.PCA(8, whiten=True), linear_model.LogisticRegression()],
        CLASSES,
    ),
    "mlp-classifier.skl2onnx": (
        datasets.load_wine,
        [preprocessing.StandardScaler(), neural_network.MLPClassifier((16, 8), max_iter=20, random_state=0)],
        CLASSES,
    ),
    "mlp-regressor.skl2onnx": (
        datasets.load_diabetes,
        [preprocessing.MinMaxScaler(), neural_network.MLPRegressor(max_iter=20, random_state=0)],
        Task(),
    ),
}


def export(fitted: Any, x: Array, seed: int | None) -> onnx.ModelProto:
    model, change = copy.deepcopy(fitted), noise(seed or 0)
    last = model[-1]
    for value in [*last.coefs_, *last.intercepts_] if hasattr(last, "coefs_") else [last.coef_, last.intercept_]:
        value += change(value.shape)
    proto: onnx.ModelProto = skl2onnx.to_onnx(model, x)
    return proto


def main() -> None:
    for name, (load, steps, task) in FILES.items():
        x, y = load(return_X_y=True)
        batch = x[:2].astype(np.float32)
        fitted = pipeline.make_pipeline(*steps).fit(x, y)
        store_export(name, partial(export, fitted, batch), [batch], task, exporter="skl2onnx")


if __name__ == "__main__":
    main()
