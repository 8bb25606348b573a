"""Keras's recurrent layers as ONNX's, or as a Scan where they have a mask, recurrent dropout or another cell."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import activations, layers, ops, tree
from keras.src.backend.common import AutocastScope

from .keras_nodes import Converter, Node

# Keras's gates, in ONNX's order.
KINDS = {
    layers.LSTMCell: ("LSTM", [0, 3, 1, 2]),
    layers.GRUCell: ("GRU", [0, 1, 2]),
    layers.SimpleRNNCell: ("RNN", [0]),
}
MASKS = ("_dropout_mask", "_recurrent_dropout_mask")


def is_standard(cell: Any) -> bool:
    return (
        type(cell) in KINDS
        and cell.activation is activations.tanh
        and getattr(cell, "recurrent_activation", activations.sigmoid) is activations.sigmoid
        and not cell.recurrent_dropout
        and not (cell.dropout and getattr(cell, "implementation", 2) == 1)
    )


def standard_loop(converter: Converter, layer: Any, x: Any, states: list[Any], training: bool) -> Any:
    cell = layer.cell
    kind, gates = KINDS[type(cell)]

    def reordered(weight: Any) -> Any:
        parts = ops.split(ops.convert_to_tensor(weight), len(gates), axis=-1)
        return ops.concatenate([parts[gate] for gate in gates], axis=-1)

    bias = None
    if cell.use_bias:
        bias = ops.reshape(reordered(cell.bias), (1, -1))
        if len(cell.bias.shape) == 1:  # ONNX has a second one, for the state
            bias = ops.concatenate([bias, ops.zeros(bias.shape, cell.compute_dtype)], axis=1)
    if training and cell.dropout:
        x = x * cell.get_dropout_mask(x[0])
    weights = [ops.expand_dims(ops.transpose(reordered(weight)), 0) for weight in (cell.kernel, cell.recurrent_kernel)]
    first = [ops.expand_dims(state, 0) for state in states]
    attributes = {"hidden_size": cell.units} | ({"linear_before_reset": int(cell.reset_after)} if kind == "GRU" else {})
    like = ops.zeros((ops.shape(x)[0], 1, ops.shape(x)[1], cell.units), cell.compute_dtype)
    y, *last = converter.add(Node(kind, layer.name, [x, *weights, bias, None, *first], attributes), [like, *first])
    return ops.squeeze(last[0], 0), ops.squeeze(y, 1), [ops.squeeze(state, 0) for state in last]


def scan_loop(converter: Converter, layer: Any, x: Any, states: list[Any], mask: Any, training: bool) -> Any:
    cell = layer.cell
    options = {"training": training} if cell._call_has_training_arg else {}
    owners = [(vars(part), key) for part in cell._flatten_layers() for key in MASKS if vars(part).get(key) is not None]
    dropout_masks = [owner[key] for owner, key in owners]
    carried = [ops.zeros_like(cell(x[0], states, **options)[0]), *tree.flatten(states)]
    scanned = [x] if mask is None else [x, mask]
    with AutocastScope(None):
        weights = [weight.value for weight in cell.weights]
    captured = [*weights, *tree.flatten(dropout_masks)]

    def step(tensors: Sequence[Any]) -> list[Any]:
        given = iter(tensors)
        old, (item, *valid), values = ([next(given) for _ in group] for group in (carried, scanned, weights))
        for (owner, key), value in zip(owners, tree.pack_sequence_as(dropout_masks, list(given)), strict=True):
            owner[key] = value
        with keras.StatelessScope(list(zip(cell.weights, values, strict=True))):
            new = tree.flatten(cell(item, tree.pack_sequence_as(states, old[1:]), **options))
        for owner, key in owners:
            owner[key] = None
        if valid:
            old[0] = ops.zeros_like(old[0]) if layer.zero_output_for_mask else old[0]
            shapes = [(-1, *[1] * (len(value.shape) - 1)) for value in new]
            new = [
                ops.where(ops.reshape(valid[0], shape), *pair) for shape, *pair in zip(shapes, new, old, strict=True)
            ]
        return [*new, new[0]]

    node = Node(
        "Scan", layer.name, carried + scanned + captured, {"num_scan_inputs": len(scanned)}, step, len(captured)
    )
    like = ops.zeros((ops.shape(x)[0], *ops.shape(carried[0])), cell.compute_dtype)
    output, *last, y = converter.add(node, [*carried, like])
    return output, y, tree.pack_sequence_as(states, last)


def inner_loop(
    converter: Converter, layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> Any:
    """Stands in for RNN.inner_loop, which gives the last output, all the outputs and the last states."""

    def time_first(tensor: Any) -> Any:
        tensor = ops.swapaxes(tensor, 0, 1)
        return ops.flip(tensor, 0) if layer.go_backwards else tensor

    x, states, mask = time_first(sequences), list(initial_state), tree.flatten(mask)[0]
    if mask is None and is_standard(layer.cell):
        output, y, last = standard_loop(converter, layer, x, states, training)
    else:
        output, y, last = scan_loop(converter, layer, x, states, mask if mask is None else time_first(mask), training)
    return output, ops.swapaxes(y, 0, 1), last
