"""Finishes an exported graph: its names, its record, and the file."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray

from .axes import Arrays, SampleAxes, agree
from .errors import ConversionError, ExportError
from .ports import unique

RECORD = "gradloom.record"
# Node metadata by which a converter marks what the record is to list.
DETACHED, PADDING_ROW = "gradloom.detached", "gradloom.padding_row"
OWN_DOMAIN = "gradloom"  # of placeholders, which never reach a file

LARGEST_SINGLE_FILE = 1 << 30
SMALLEST_EXTERNAL_TENSOR = 1024


@dataclass
class Export:
    model: onnx.ModelProto
    framework: str
    names: dict[str, str]  # the framework's, by those that the initializers have now
    trains: dict[str, bool]  # for each parameter
    samples: SampleAxes
    batch: SampleAxes
    example: Arrays
    expected: Arrays  # the outputs in inference
    is_noisy: bool  # whether those are random
    tolerance: float


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def rename(top: onnx.GraphProto, new_name: Callable[[str], str]) -> None:
    for graph in graphs(top):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = new_name(value.name)
        for node in graph.node:
            node.input[:] = [name and new_name(name) for name in node.input]
            node.output[:] = [name and new_name(name) for name in node.output]


def give_names(top: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Renames some tensors, and moves any other that has one of the new names out of their way."""
    others = {name for graph in graphs(top) for node in graph.node for name in node.output}
    others |= {value.name for graph in graphs(top) for value in (*graph.input, *graph.initializer)}
    taken = others | set(names.values())
    moved = dict(names)
    for name in sorted((others - names.keys()) & set(names.values())):
        moved[name] = unique(name, taken)
        taken.add(moved[name])
    rename(top, lambda name: moved.get(name, name))


def name_tensors(export: Export) -> None:
    """Gives the weights, the inputs and the outputs their names, in that order of priority."""
    graph = export.model.graph
    names, taken = dict(export.names), set(export.names.values())
    for value, name in zip((*graph.input, *graph.output), (*export.example, *export.expected), strict=True):
        names[value.name] = unique(name, taken)
        taken.add(names[value.name])
    give_names(graph, names)


def name_sizes(export: Export) -> None:
    """Replaces the tracer's symbols."""
    graph = export.model.graph
    inputs = {name: value.type.tensor_type.shape.dim for name, value in zip(export.example, graph.input, strict=True)}
    names = {inputs[name][axis].dim_param: "batch" for name, axis in export.batch.items() if axis is not None}
    for name, sizes in inputs.items():
        for axis, size in enumerate(sizes):
            names.setdefault(size.dim_param, f"{name}_length" + f"_{axis}" * (axis > 1))
    for value in (*graph.input, *graph.output):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param.isdigit():
                size.dim_value = int(size.dim_param)
            elif size.dim_param and size.dim_param in names:
                size.dim_param = names[size.dim_param]
            elif size.dim_param:
                size.ClearField("dim_param")


def read_names(top: onnx.GraphProto) -> set[str]:
    return {name for graph in graphs(top) for node in graph.node for name in node.input} | {
        output.name for graph in graphs(top) for output in graph.output
    }


def take_marks(top: onnx.GraphProto, key: str) -> dict[str, str]:
    """Removes one kind of mark from the nodes, and gives its values by their outputs' names."""
    marks = {}
    for graph in graphs(top):
        for node in graph.node:
            for entry in [entry for entry in node.metadata_props if entry.key == key]:
                if graph is not top:
                    what = "a detached tensor" if key == DETACHED else "an embedding with a padding row"
                    raise ExportError(f"{what} inside a branch or a loop cannot be recorded; move it outside")
                marks[node.output[0]] = entry.value
                node.metadata_props.remove(entry)
    return marks


def add_record(export: Export) -> None:
    graph = export.model.graph
    inputs = {name: value.name for name, value in zip(export.example, graph.input, strict=True)}
    record = {
        "version": 1,
        "framework": export.framework,
        "parameters": [name for name, trains in export.trains.items() if trains],
        "frozen": [name for name, trains in export.trains.items() if not trains],
        "detached": list(take_marks(graph, DETACHED)),
        "padding_rows": {name: int(row) for name, row in take_marks(graph, PADDING_ROW).items()},
        "sample_axes": {inputs[name]: axis for name, axis in export.samples.items()},
    }
    export.model.metadata_props.add(key=RECORD, value=json.dumps(record))


def move_weights(model: onnx.ModelProto, folder: Path, stem: str) -> None:
    """Writes them to a file named after its contents, so that it never replaces what an older model needs."""
    tensors = [tensor for tensor in model.graph.initializer if tensor.ByteSize() >= SMALLEST_EXTERNAL_TENSOR]
    digest, places = hashlib.sha256(), []
    with (folder / "weights").open("wb") as file:
        for tensor in tensors:
            data = tensor.raw_data
            places.append({"offset": file.tell(), "length": len(data)})
            file.write(data + bytes(-len(data) % 64))
            digest.update(data)
    name = f"{stem}.{digest.hexdigest()[:16]}.data"
    (folder / "weights").rename(folder / name)
    for tensor, place in zip(tensors, places, strict=True):
        if place["length"]:
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": name, **place}.items():
                tensor.external_data.add(key=key, value=str(value))


def run_in_runtime(model: Path | bytes, inputs: Iterable[NDArray[Any]]) -> list[NDArray[Any]] | None:
    """None if ONNX Runtime has no kernels for the model's types."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        return None
    return list(session.run(None, {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}))


def check_outputs(
    model: Path | bytes, inputs: Iterable[NDArray[Any]], expected: Arrays, tolerance: float | None
) -> None:
    """Guards against faults of the converters. With no tolerance, only the shapes of the outputs count."""
    outputs = run_in_runtime(model, inputs)
    for (name, right), found in zip(expected.items(), outputs or [], strict=False):
        # Rounding can change an index, such as that of the larger of two equal scores.
        is_comparable = tolerance is not None and right.dtype.kind == "f"
        if found.shape != right.shape or (is_comparable and not agree(found, right, 10 * (tolerance or 0))):
            raise RuntimeError(f"its output '{name}' differs from the model's")


def has_bfloat16(graph: onnx.GraphProto) -> bool:
    """ONNX Runtime has few kernels for it, and NumPy has no such type."""
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return onnx.TensorProto.BFLOAT16 in types | {tensor.data_type for tensor in graph.initializer}


def write(export: Export, path: Path) -> None:
    name_tensors(export)
    name_sizes(export)
    add_record(export)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gradloom-") as scratch:
        folder = Path(scratch)
        if sum(tensor.ByteSize() for tensor in export.model.graph.initializer) > LARGEST_SINGLE_FILE:
            move_weights(export.model, folder, path.name)
        weights, written = list(folder.iterdir()), folder / path.name
        written.write_bytes(export.model.SerializeToString())
        try:
            onnx.checker.check_model(written)
            if not has_bfloat16(export.model.graph):
                tolerance = None if export.is_noisy else export.tolerance
                check_outputs(written, export.example.values(), export.expected, tolerance)
        except Exception as error:  # ONNX Runtime's have no common base
            raise ConversionError(f"the converter wrote a faulty file: {error}") from error
        for file in (*weights, written):
            file.replace(path.parent / file.name)
