"""One pass through a Keras model in which randomness, BatchNormalization and recurrence are taken over."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import keras
from keras import layers, ops

from .errors import ExportError
from .keras_nodes import Converter, Node
from .keras_recurrent import inner_loop

UNSUPPORTED_DRAWS = ("beta", "binomial", "categorical", "gamma", "randint", "shuffle", "truncated_normal")


class Pass:
    """With a converter it writes ONNX's nodes. Without one, it computes what those give in inference, with fixed noise.

    `lasting` holds the layers that draw in inference too, and `noisy` those that draw more than masks only in training.
    """

    def __init__(self, converter: Converter | None = None, lasting: Any = (), noisy: Any = ()) -> None:
        self.converter, self.lasting, self.noisy = converter, lasting, noisy
        self.stack: list[Any] = []
        self.dropping: set[Any] = set()
        self.drawing: set[Any] = set()
        self.results: list[tuple[Any, Any]] = []

    @contextmanager
    def over(self, model: Any) -> Iterator[None]:
        draws: dict[str, Any] = {name: partial(self.refuse, name) for name in UNSUPPORTED_DRAWS}
        draws |= {"dropout": self.dropout, "normal": self.normal, "uniform": self.uniform}
        with mock.patch.multiple(keras.src.backend.random, **draws), ExitStack() as patches:
            for layer in model._flatten_layers():
                # The attributes are put back with all else that a call leaves on the layer.
                patches.callback(restore, vars(layer), dict(vars(layer)))
                vars(layer)["call"] = partial(self.call, layer, layer.call)
                if isinstance(layer, layers.RNN) and self.converter:
                    vars(layer)["inner_loop"] = partial(inner_loop, self.converter, layer)
            yield

    def call(self, layer: Any, own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.stack.append(layer)
        try:
            if layer in self.noisy:
                result = self.noise_in_training(own, args, kwargs)
            elif isinstance(layer, layers.BatchNormalization):
                result = self.batch_norm(layer, own, *args, **kwargs)
            elif self.converter and type(layer) is layers.TimeDistributed and not has_batch_norm(layer):
                result = all_steps_at_once(layer.layer, *args, **kwargs)
            else:
                result = own(*args, **kwargs)
        finally:
            self.stack.pop()
        if isinstance(layer, layers.RNN) and not kwargs.get("training"):
            self.dropping -= set(layer._flatten_layers())  # it draws its masks in both modes, and leaves them unused
        if not self.converter:
            self.results.append((layer, result))
        return result

    def node(self, kind: str, inputs: list[Any], **attributes: Any) -> Any:
        """One whose result is shaped like its first input."""
        assert self.converter
        name = self.stack[-1].name if self.stack else "cell"
        return self.converter.add(Node(kind, name, inputs, attributes), inputs[:1])[0]

    def noise_in_training(self, own: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        plain = own(*args, **kwargs | {"training": False})
        if not self.converter:
            return plain
        # A Dropout of 1 gives 0 or 2 in training, and 1 in inference.
        is_inference = ops.equal(self.node("Dropout", [ops.ones((1,), "float32"), 0.5]), 1)
        return keras.tree.map_structure(partial(ops.where, is_inference), plain, own(*args, **kwargs))

    def batch_norm(self, layer: Any, own: Callable[..., Any], x: Any, training: Any = None, mask: Any = None) -> Any:
        if training and layer.trainable:
            if mask is not None or getattr(layer, "renorm", False):
                option = "renorm" if mask is None else "a mask"
                raise ExportError(f"the layer '{layer.name}' has {option}, which ONNX's BatchNormalization has not")
        elif layer.trainable or not layer.scale:
            return own(x, training=False)  # as arithmetic, since gradloom would switch the node to training
        if not self.converter:
            return own(x, training=False)
        shape = layer.moving_mean.shape
        scale, bias = layer.gamma if layer.scale else ops.ones(shape), layer.beta if layer.center else ops.zeros(shape)
        x = ops.moveaxis(ops.cast(x, layer.variable_dtype), layer.axis, 1)
        weights = [ops.cast(w, layer.variable_dtype) for w in (scale, bias, layer.moving_mean, layer.moving_variance)]
        y = self.node("BatchNormalization", [x, *weights], epsilon=float(layer.epsilon), momentum=float(layer.momentum))
        return ops.cast(ops.moveaxis(y, 1, layer.axis), layer.compute_dtype)

    def dropout(self, inputs: Any, rate: float, noise_shape: Any = None, seed: Any = None) -> Any:
        x = ops.convert_to_tensor(inputs)
        if rate in (0, 1):
            return x if rate == 0 else ops.zeros_like(x)
        self.dropping.update(self.stack[-1:])
        if not self.converter:
            return x
        sizes = ops.shape(x)
        shape = sizes if noise_shape is None else [sizes[i] if n is None else n for i, n in enumerate(noise_shape)]
        if self.stack and self.stack[-1] in self.lasting:
            return x * ops.cast(self.uniform(shape) >= rate, x.dtype) / (1 - rate)
        if noise_shape is None:
            return self.node("Dropout", [x, float(rate)])
        return x * self.node("Dropout", [ops.ones(shape, x.dtype), float(rate)])

    def draw(self, kind: str, shape: Any, dtype: Any) -> Any:
        self.drawing.update(self.stack[-1:])
        like = ops.ones(shape, "float32")
        return ops.cast(self.node(kind, [like]) if self.converter else like / 3, dtype or keras.config.floatx())

    def normal(self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
        return self.draw("RandomNormalLike", shape, dtype) * stddev + mean

    def uniform(self, shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
        return self.draw("RandomUniformLike", shape, dtype) * (maxval - minval) + minval

    def refuse(self, function: str, *args: Any, **kwargs: Any) -> None:
        raise ExportError(f"the layer '{self.stack[-1].name}' calls keras.random.{function}, which cannot be exported")


def has_batch_norm(layer: Any) -> bool:
    return any(isinstance(part, layers.BatchNormalization) for part in layer._flatten_layers())


def all_steps_at_once(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """TimeDistributed's own loop would fix the length, and copy the layer for each step."""

    def merged(x: Any) -> Any:
        return ops.reshape(x, (-1, *ops.shape(x)[2:]))

    options = {"training": training} if layer._call_has_training_arg else {}
    options |= {"mask": merged(mask)} if layer._call_has_mask_arg and mask is not None else {}
    y = layer.call(merged(inputs), **options)
    return ops.reshape(y, (*ops.shape(inputs)[:2], *ops.shape(y)[1:]))


def restore(attributes: dict[str, Any], before: dict[str, Any]) -> None:
    attributes.clear()
    attributes.update(before)
