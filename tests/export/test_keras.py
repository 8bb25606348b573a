"""Runs on the back end that KERAS_BACKEND names."""

from pathlib import Path

import gradloom
import keras
import numpy as np
import pytest
from keras import layers, ops

BACKEND = keras.backend.backend()


@pytest.fixture(autouse=True)
def seed():
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)


def floats(*shape):
    return np.random.normal(size=shape).astype("float32")


def gradients_in_keras(model, inputs, target):
    def loss(values):
        output = model.stateless_call(values, model.non_trainable_variables, inputs, training=True)[0]
        return ops.mean(ops.square(keras.tree.flatten(output)[0] - ops.convert_to_tensor(target)))

    values = [weight.value for weight in model.trainable_variables]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        values = list(map(tf.convert_to_tensor, values))
        with tf.GradientTape() as tape:
            tape.watch(values)
            result = loss(values)
        gradients = [g if g is None else tf.convert_to_tensor(g) for g in tape.gradient(result, values)]
    elif BACKEND == "torch":
        import torch

        gradients = torch.autograd.grad(loss(values), values, allow_unused=True)
    else:
        import jax

        gradients = jax.grad(loss)(values)
    pairs = zip(model.trainable_variables, gradients, strict=True)
    return {weight.path: ops.convert_to_numpy(gradient) for weight, gradient in pairs if gradient is not None}


@pytest.fixture
def assert_same(monkeypatch):
    def check(file, model, *inputs):
        """The same weights, outputs in inference, and gradients in training with nothing dropped."""
        assert file.record["parameters"] == [w.path for w in model.weights if w.trainable]
        for weight in model.trainable_weights:
            np.testing.assert_array_equal(file.weights[weight.path], weight.numpy())
        given = inputs[0] if len(inputs) == 1 else list(inputs)
        expected = [ops.convert_to_numpy(output) for output in keras.tree.flatten(model(given, training=False))]
        for found, output in zip(file.run(*inputs), expected, strict=True):
            np.testing.assert_allclose(found, output, rtol=1e-3, atol=1e-5)
        monkeypatch.setattr(keras.src.backend.random, "dropout", lambda inputs, *args, **kwargs: inputs)
        target = floats(*expected[0].shape)
        file.assert_gradients(inputs, target, gradients_in_keras(model, given, target))

    return check


def test_a_sequential_model(exported, assert_same):
    statistics = layers.Normalization()
    statistics.adapt(floats(20, 6) * 3 + 1)
    norm = layers.BatchNormalization(momentum=0.8, name="norm")
    frozen = layers.Dense(8, "gelu", trainable=False, name="frozen")
    stack = [statistics, frozen, layers.Dense(8, "swish"), norm, layers.Dropout(0.4), layers.Dense(3)]
    model = keras.Sequential([keras.Input((6,), name="features"), *stack], name="net")
    before = [variable.numpy() for variable in model.variables]
    file = exported(model, np.ones((1, 6)))
    assert all(np.array_equal(old, new.numpy()) for old, new in zip(before, model.variables, strict=True))
    assert (file.record["framework"], file.record["frozen"]) == ("keras", ["net/frozen/kernel", "net/frozen/bias"])
    assert (file.inputs, file.record["sample_axes"]) == ({"features": ["batch", 6]}, {"features": 0})
    (node,) = file.nodes("BatchNormalization")
    assert node.input[1:] == [weight.path for weight in norm.weights]
    assert file.attributes(node) == pytest.approx({"momentum": 0.8, "epsilon": 1e-3})
    assert file.ratios() == [0.4]
    assert_same(file, model, floats(9, 6))


def test_convolutions_and_shared_masks(exported, assert_same):
    x = keras.Input((8, 8, 3))
    h = layers.BatchNormalization(scale=False)(layers.Conv2D(4, 3, padding="same", activation="relu")(x))
    h = layers.DepthwiseConv2D(3, strides=2)(layers.SpatialDropout2D(0.25)(h))
    h = layers.Flatten()(layers.MaxPooling2D()(layers.Conv2DTranspose(2, 2)(h)))
    h = layers.Dropout(0.5, noise_shape=(None, 1))(h)
    model = keras.Model(x, layers.BatchNormalization()(h, training=False))
    file = exported(model, floats(2, 8, 8, 3))
    assert (file.ratios(), len(file.nodes("BatchNormalization"))) == ([0.25, 0.5], 1)
    assert set((file.run(floats(50, 8, 8, 3), dropping=True)[0] == 0).mean(1)) == {0, 1}
    assert_same(file, model, floats(5, 8, 8, 3))


def test_attention_with_two_inputs_and_outputs(exported, assert_same):
    ids, extra = keras.Input((None,), dtype="int32", name="ids"), keras.Input((8,), name="extra")
    h = layers.Embedding(12, 8, mask_zero=True)(ids)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 4, dropout=0.1)(h, h, use_causal_mask=True))
    h = layers.GlobalAveragePooling1D()(h)
    shared = layers.Dense(8)
    h = shared(h) + shared(ops.stop_gradient(h) * extra)
    model = keras.Model([ids, extra], [layers.Dense(2, name="scores")(h), layers.Dense(1, name="value")(h)])
    file = exported(model, [np.ones((1, 4), int), floats(1, 8)])
    assert (file.inputs, file.outputs) == ({"ids": ["batch", "ids_length"], "extra": ["batch", 8]}, ["scores", "value"])
    assert file.ratios() == [0.1]
    assert_same(file, model, np.random.randint(1, 12, (3, 6), "int32"), floats(3, 8))


def test_standard_recurrent_layers(exported, assert_same):
    stack = [
        layers.Bidirectional(layers.LSTM(4, return_sequences=True, dropout=0.2)),
        layers.GRU(3, return_sequences=True),
        layers.TimeDistributed(layers.Dense(4)),
        layers.Conv1D(4, 1, groups=2),
        layers.GRU(3, return_sequences=True, reset_after=False, go_backwards=True),
        layers.SimpleRNN(2, use_bias=False),
    ]
    model = keras.Sequential([keras.Input((None, 3)), *stack])
    file = exported(model, floats(2, 4, 3))
    assert [len(file.nodes(kind)) for kind in ("LSTM", "GRU", "RNN", "Dropout")] == [2, 2, 1, 2]
    assert_same(file, model, floats(3, 6, 3))


def test_recurrent_layers_with_a_mask_and_recurrent_dropout(exported, assert_same):
    stack = [
        layers.Embedding(6, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(4, return_sequences=True, recurrent_dropout=0.2)),
        layers.GRU(3, "relu"),
    ]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    file = exported(model, np.ones((2, 4), "int32"))
    assert set(file.ratios()) == {0.2}
    assert_same(file, model, np.array([[0, 0, 1, 2, 3], [4, 5, 1, 0, 0], [1, 0, 2, 3, 4]], "int32"))


def test_a_length_is_dynamic_only_where_the_file_is_right(exported, assert_same):
    model = keras.Sequential([keras.Input((None, 2)), layers.Conv1D(2, 3, strides=2, padding="same")])
    file = exported(model, floats(2, 6, 2))
    assert_same(file, model, floats(3, 6 if file.inputs["inputs"][1] == 6 else 9, 2))


class Noises(keras.Model):
    """One that only training draws, and two that inference draws too."""

    def __init__(self, **options):
        super().__init__(**options)
        self.noise, self.dropout = layers.GaussianNoise(0.5), layers.Dropout(0.25)

    def call(self, x):
        return self.noise(x), x + keras.random.normal(ops.shape(x), seed=1), self.dropout(x, training=True)


def test_noise(exported):
    ones, model = np.ones((2000, 4), "float32"), Noises()
    model(ones)
    file = exported(model, floats(2, 4))
    spreads = [[output.std() for output in file.run(ones, dropping=training)] for training in (False, True)]
    np.testing.assert_allclose(spreads, [[0, 1, 3**-0.5], [0.5, 1, 3**-0.5]], rtol=0.05)


class Scaled(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = layers.Dense(2)

    def call(self, batch):
        return {"scores": self.dense(batch["features"]) * batch["scale"]}


def test_a_subclass_with_named_inputs(exported):
    model, batch = Scaled(), {"features": floats(3, 4), "scale": floats(2)}
    expected = ops.convert_to_numpy(model(batch)["scores"])
    file = exported(model, batch)
    assert (file.record["sample_axes"], file.outputs) == ({"features": 0, "scale": None}, ["scores"])
    np.testing.assert_allclose(file.run(*batch.values())[0], expected, atol=1e-5)


class Moody(layers.Layer):
    def call(self, x, training=False):
        return x if training else ops.tanh(x)


class Reversal(layers.Layer):
    def call(self, x):
        return ops.custom_gradient(lambda x: (x * 1, lambda *args, upstream=None: -args[-1]))(x)


REFUSED = {
    "'moody' computes something else": Moody,
    "custom gradient": Reversal,
    "kernel' has a regularizer": lambda: layers.Dense(2, kernel_regularizer="l2"),
    "activity_regularizer": lambda: layers.Dense(2, activity_regularizer="l2"),
    "changes '.*(kernel|vector_u)'": lambda: layers.SpectralNormalization(layers.Dense(2)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_train_differently_is_refused_by_name(exported, cause):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), REFUSED[cause]()])
    with pytest.raises(gradloom.ExportError, match=cause):
        exported(model, floats(3, 4))
    assert not list(Path().iterdir())
