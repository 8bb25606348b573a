"""Exports Keras's applications and the networks of its guides, directly and through SavedModel or TFLite."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from keras import layers
from truth import Array, Task, floats, noise, store_export, tokens


def application(name: str, **settings: Any) -> keras.Model:
    return getattr(keras.applications, name)(weights=None, input_shape=(64, 64, 3), classes=10, **settings)


def bidirectional() -> keras.Model:
    recurrent = [layers.Bidirectional(layers.LSTM(8, return_sequences=True)), layers.Bidirectional(layers.GRU(8))]
    stack = [layers.Embedding(100, 16), *recurrent, layers.Dense(1, activation="sigmoid")]
    return keras.Sequential([keras.Input((7,), dtype="int32"), *stack])


def convnet() -> keras.Model:
    stack = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)]
    for _ in range(2):
        stack += [layers.Conv2D(16, 3, activation="relu"), layers.BatchNormalization(), layers.MaxPooling2D()]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dropout(0.5), layers.Dense(10, activation="softmax")])


def regression() -> keras.Model:
    normalization = layers.Normalization()
    normalization.adapt(floats(64, 9, scale=100))
    hidden = [layers.Dense(64, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input((9,)), normalization, *hidden, layers.Dense(1)])


class Positions(layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.table = layers.Embedding(7, 32)

    def call(self, x: Any) -> Any:
        return x + self.table(keras.ops.arange(7))


def transformer() -> keras.Model:
    ids = keras.Input((7,), dtype="int32")
    x = Positions()(layers.Embedding(100, 32)(ids))
    x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(2, 16)(x, x)))
    x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, activation="relu")(x)))
    return keras.Model(ids, layers.Dense(3, activation="softmax")(layers.GlobalAveragePooling1D()(x)))


def by_keras(model: keras.Model, file: str) -> None:
    model.export(file, format="onnx", verbose=False)


def by_tflite(model: keras.Model, file: str) -> None:
    flat = Path(file).with_suffix(".tflite")
    flat.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    tf2onnx.convert.from_tflite(str(flat), output_path=file)


def by_saved_model(model: keras.Model, file: str) -> None:
    folder = str(Path(file).with_suffix(""))
    model.export(folder, verbose=False)
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", "--saved-model", folder, "--output", file], check=True)


EXPORTERS = {"keras": by_keras, "tflite": by_tflite, "savedmodel": by_saved_model}
CLASSES = Task(class_axis=-1, probability=True)
PIXELS = floats(2, 64, 64, 3, scale=255)
FILES: dict[str, tuple[Callable[[], keras.Model], Array, Task]] = {
    "bidirectional.keras": (bidirectional, tokens(2, 7, dtype=np.int32), Task(probability=True)),
    "convnet.keras.fresh": (convnet, floats(2, 28, 28, 1, scale=255), CLASSES),
    "efficientnet.keras": (partial(application, "EfficientNetB0"), PIXELS, CLASSES),
    "mobilenet2.tflite": (partial(application, "MobileNetV2", alpha=0.35), floats(2, 64, 64, 3), CLASSES),
    "mobilenet3.keras": (partial(application, "MobileNetV3Small"), PIXELS, CLASSES),
    "regression.keras": (regression, floats(2, 9, scale=100), Task()),
    "regression.savedmodel": (regression, floats(2, 9, scale=100), Task()),
    "transformer.keras": (transformer, tokens(2, 7, dtype=np.int32), CLASSES),
}


def export(name: str, seed: int | None) -> onnx.ModelProto:
    build, x, _ = FILES[name]
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = build()
    model(x)
    if seed is not None:
        statistics = [value for value in model.weights if value.name.startswith("moving_")]
        for values, change in (statistics, noise(0)), (model.trainable_weights, noise(seed)):
            for value in values:
                value.assign_add(change(value.shape))
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder) / "model.onnx")
        EXPORTERS[name.split(".")[1]](model, file)
        return onnx.load(file)


def main() -> None:
    for name, (_, x, task) in FILES.items():
        _, way, *fresh = name.split(".")
        exporter = "keras" if way == "keras" else "tf2onnx"
        store_export(name, partial(export, name), [x], task, exporter=exporter, fresh=bool(fresh))


if __name__ == "__main__":
    main()
