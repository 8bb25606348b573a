"""What a file's author meant, and how that is stored beside the file with a batch of data."""

import copy
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
FOLDER = Path(os.environ["GRADLOOM_CACHE"]) / "corpus"


@dataclass(frozen=True)
class Task:
    """What the first output is, and where the samples are."""

    class_axis: int | None = None  # None where there are no classes
    probability: bool = False
    sample_axes: Mapping[str, int | None] = field(default_factory=dict)  # for the inputs where it is not 0
    training: bool = False  # the file runs in training mode, so its output is not the one that evaluation gives


@dataclass
class Truth:
    exporter: str
    labels: str  # "derived" from the model's source, or "model-labelled"
    parameters: dict[str, int]  # for each, how many equal parameters the exporter merged into it
    constants: list[str]  # statistics included
    shapes: list[list[int]]  # of the parameters, in a file with functions, where names are not unique
    ties: list[list[str]]  # copies of one parameter
    source_names: list[str]  # of parameters, which may come back under them if the exporter removed some
    batch_norm: int  # nodes that use the batch's statistics
    dropout: tuple[int, int]  # those that the file holds, and those that the model had
    sample_axes: dict[str, int | None]
    probability: bool
    options: list[str]  # that go with the data
    loss: float | None  # on the data, from ONNX Runtime's output


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    # jax2onnx's functions name other versions of their own domains than the model does, which stops the inliner.
    if model.functions:
        model = copy.deepcopy(model)
        for function in model.functions:
            del function.opset_import[:]
            function.opset_import.extend(model.opset_import)
        model = onnx.inliner.inline_local_functions(model)
    return [node for graph in graphs(model.graph) for node in graph.node]


def float_tensors(model: onnx.ModelProto) -> dict[str, Array]:
    found = {t.name: onnx.numpy_helper.to_array(t) for graph in graphs(model.graph) for t in graph.initializer}
    for node in nodes(model):
        for attribute in node.attribute:
            if node.op_type == "Constant":
                value = onnx.helper.get_attribute_value(attribute)
                found[node.output[0]] = (
                    onnx.numpy_helper.to_array(value) if attribute.HasField("t") else np.array(value)
                )
            elif attribute.name in ("coefficients", "intercepts"):
                found[f"{node.name}.{attribute.name}"] = np.array(attribute.floats)
    return {name: value for name, value in found.items() if value.dtype.kind == "f"}


def readers(model: onnx.ModelProto, name: str) -> Iterator[onnx.NodeProto]:
    """The nodes that compute with a tensor, other than as a running statistic."""
    for node in nodes(model):
        for operand in node.input[:3] if node.op_type == "BatchNormalization" else node.input:
            if operand == name:
                yield from readers(model, node.output[0]) if node.op_type == "Identity" else [node]


def dropouts(model: onnx.ModelProto) -> int:
    tensors = float_tensors(model)
    operands = [[*node.input, ""] for node in nodes(model) if node.op_type == "Dropout"]
    return sum(bool(tensors.get(inputs[1], 0.5) > 0) for inputs in operands)


def scores_of(outputs: Sequence[Any]) -> Array:
    """The first output, or the probabilities that scikit-learn's classifiers give after their label."""
    if isinstance(outputs[-1], list):
        return np.array([list(row.values()) for row in outputs[-1]], np.float32)
    return np.asarray(outputs[0])


def target_and_loss(output: Array, task: Task) -> tuple[str, Array, float]:
    """A loss, its target and its value. Labels are the likeliest, so that no probability has rounded to zero."""
    scores = output.astype(np.float64)
    if task.class_axis is None:
        if task.probability:
            return "bce", output.round(), -np.log(np.maximum(scores, 1 - scores)).mean()
        target = floats(*output.shape)
        return "mse", target, float(np.mean((scores - target) ** 2))
    scores = np.moveaxis(scores, task.class_axis, -1)
    labels = scores.argmax(-1)
    own = scores.max(-1)
    surprise = -np.log(own) if task.probability else np.logaddexp.reduce(scores, -1) - own
    return "cross-entropy", labels, surprise.mean()


def store(
    name: str,
    model: onnx.ModelProto,
    inputs: Sequence[Array],
    task: Task,
    *,
    exporter: str,
    labels: str,
    parameters: dict[str, int],
    ties: Sequence[list[str]] = (),
    source_names: Sequence[str] = (),
    source_dropouts: int = 0,
) -> None:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    data: dict[str, Any] = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=False)}
    axes = {key: task.sample_axes.get(key, 0) for key in data}
    # Keras's export leaves a Normalization layer's mean and variance as further inputs.
    for each in session.get_inputs()[len(inputs) :]:
        data[each.name], axes[each.name] = floats(*each.shape), None
    kind, target, loss = target_and_loss(scores_of(session.run(None, data)), task)
    samples = next((data[key].shape[axis] for key, axis in axes.items() if axis is not None), 1)
    if samples == 1 and target.shape[:1] != (1,):
        target = target[None]
    tensors = float_tensors(model)
    truth = Truth(
        exporter=exporter,
        labels=labels,
        parameters=parameters,
        constants=[key for key in tensors if key not in parameters],
        shapes=[list(tensors[key].shape) for key in parameters if model.functions],
        ties=list(ties),
        source_names=list(source_names),
        batch_norm=sum(node.op_type == "BatchNormalization" for node in nodes(model)),
        dropout=(dropouts(model), max(dropouts(model), source_dropouts)),
        sample_axes=axes,
        probability=task.probability,
        options=["--loss", kind, "--batch-size", str(samples)],
        loss=None if task.training else float(loss),
    )
    FOLDER.mkdir(parents=True, exist_ok=True)
    onnx.save(model, FOLDER / f"{name}.onnx")
    np.savez(FOLDER / f"{name}.npz", target=target, **data)
    (FOLDER / f"{name}.truth.json").write_text(json.dumps(asdict(truth), indent=1))
    print(f"Made {name}", file=sys.stderr)


def store_export(
    name: str,
    export: Callable[[int | None], onnx.ModelProto],
    inputs: Sequence[Array],
    task: Task,
    *,
    exporter: str,
    fresh: bool = False,
    source_names: Sequence[str] = (),
    source_dropouts: int = 0,
) -> None:
    """Derives the truth from two exports that differ only in their trainable parameters.

    export(seed) adds that seed's noise to them, as training would, and export(None) leaves them as initialized. So a
    constant is in both files, and two parameters with the same values are one. In a fresh model, which must share no
    weights, equal values mean nothing, and each reader of a parameter has one of its own.
    """
    model = export(None if fresh else 1)
    in_both = {(value.shape, value.tobytes()) for value in float_tensors(export(2)).values()}
    changed = {key: v for key, v in float_tensors(model).items() if (v.shape, v.tobytes()) not in in_both}
    # Tracing in training mode moves the running statistics.
    for key in {key for node in nodes(model) if node.op_type == "BatchNormalization" for key in node.input[3:]}:
        if not any(readers(model, key)):
            changed.pop(key, None)
    parameters = dict.fromkeys(changed, 1)
    copies: dict[bytes, list[str]] = {}
    if fresh:
        parameters = {key: count for key in changed if (count := len(list(readers(model, key))))}
    else:
        for key, value in changed.items():
            copies.setdefault(np.sort(value, None).tobytes(), []).append(key)
    store(
        name,
        model,
        inputs,
        task,
        exporter=exporter,
        labels="derived",
        parameters=parameters,
        ties=[group for group in copies.values() if len(group) > 1],
        source_names=source_names,
        source_dropouts=source_dropouts,
    )


def floats(*shape: int, scale: float = 1) -> Array:
    return np.asarray(np.random.default_rng(0).random(shape) * scale, np.float32)


def tokens(*shape: int, dtype: type = np.int64) -> Array:
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def noise(seed: int) -> Callable[[Sequence[int]], Array]:
    """A source of small changes, by shape."""
    random = np.random.default_rng(seed)
    return lambda shape: random.uniform(-0.03, 0.03, tuple(shape)).astype(np.float32)
