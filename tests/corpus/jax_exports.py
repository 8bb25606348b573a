"""Exports the Flax and Equinox models that come with jax2onnx, and one from Flax's tutorial."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox
import jax
import jax2onnx
import numpy as np
import onnx
from flax import nnx
from jax2onnx.plugins.examples.eqx.dino import VisionTransformer
from jax2onnx.plugins.examples.linen.cnn import LinenCNN
from jax2onnx.plugins.examples.nnx.gpt import GPT
from truth import Array, Task, floats, noise, store_export, tokens

Change = Callable[[Any], Any]  # of a tree of parameters
DIGITS = floats(2, 28, 28, 1)


def changed(model: Any, change: Change) -> Any:
    nnx.update(model, change(nnx.state(model, nnx.Param)))
    return model


def convnet(change: Change) -> Any:
    rngs, pool = nnx.Rngs(0), partial(nnx.avg_pool, window_shape=(2, 2), strides=(2, 2))
    stack = []
    for inputs, outputs in (1, 8), (8, 16):
        stack += [nnx.Conv(inputs, outputs, (3, 3), rngs=rngs), nnx.BatchNorm(outputs, rngs=rngs), nnx.relu, pool]
    stack += [lambda x: x.reshape(x.shape[0], -1), nnx.Linear(784, 32, rngs=rngs), nnx.relu]
    model = nnx.Sequential(*stack, nnx.Dropout(0.1, rngs=rngs), nnx.Linear(32, 10, rngs=rngs))
    model.eval()
    return changed(model, change)


def dino(change: Change) -> Any:
    model = VisionTransformer(img_size=32, patch_size=16, embed_dim=32, depth=2, num_heads=2, key=jax.random.key(0))
    arrays, rest = equinox.partition(model, equinox.is_inexact_array)
    # The rotary periods are an array like any other, but the model stops their gradient.
    return equinox.tree_at(lambda tree: tree.dino_rope, equinox.combine(change(arrays), rest), model.dino_rope)


def gpt(change: Change) -> Any:
    model = GPT(vocab_size=100, n_layer=2, n_head=2, n_embd=32, block_size=7, dropout=0.0, rngs=nnx.Rngs(0))
    # The causal masks are declared as parameters, but they are only compared with zero, so they get no gradient.
    learnt = nnx.All(nnx.Param, nnx.Not(nnx.PathContains("causal_mask")))
    nnx.update(model, change(nnx.state(model, learnt)))
    return model


def linen(change: Change) -> Any:
    return partial(LinenCNN().apply, change(LinenCNN().init(jax.random.key(0), DIGITS)))


FILES: dict[str, tuple[Callable[[Change], Any], Array, Task]] = {
    "convnet.jax2onnx": (convnet, DIGITS, Task(-1)),
    "dino.jax2onnx": (dino, floats(2, 3, 32, 32), Task()),
    "gpt.jax2onnx": (gpt, tokens(2, 7, dtype=np.int32), Task(-1)),
    "linen.jax2onnx": (linen, DIGITS, Task(-1)),
}


def export(name: str, seed: int | None) -> onnx.ModelProto:
    build, x, _ = FILES[name]
    change = noise(seed or 0)
    model = build(partial(jax.tree.map, lambda value: value + change(value.shape)))
    proto: onnx.ModelProto = jax2onnx.to_onnx(model, [jax.ShapeDtypeStruct(("B", *x.shape[1:]), x.dtype)])
    return proto


def main() -> None:
    for name, (_, x, task) in FILES.items():
        store_export(name, partial(export, name), [x], task, exporter="jax2onnx")


if __name__ == "__main__":
    main()
