"""Converts a Keras model: traces it in training mode as a function of its weights, and stores those as they are."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import keras
import numpy as np
import onnx
from keras import ops
from numpy.typing import NDArray

from . import axes, file, ports
from .axes import Arrays, Places, Wishes
from .errors import ExportError
from .keras_nodes import Converter
from .keras_pass import Pass

IR_VERSION = 10


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or bool(ops.is_tensor(value))


def to_arrays(tensors: Mapping[str, Any]) -> Arrays:
    arrays = {name: np.asarray(ops.convert_to_numpy(tensor)) for name, tensor in tensors.items()}
    return {
        name: array.astype("float32") if array.dtype.name == "bfloat16" else array for name, array in arrays.items()
    }


class Call:
    """A model with its example. Arguments that are no tensors keep the example's values."""

    def __init__(self, model: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        self.model = model
        is_graph = isinstance(model, keras.Function | keras.Sequential)
        if not isinstance(args, tuple) or (is_graph and len(args) > 1):
            args = (list(args) if isinstance(args, tuple) else args,)
        try:
            bound = inspect.signature(model.call).bind(*args, **kwargs)
        except TypeError as error:
            raise ExportError(f"the example does not fit the model's call: {error}") from None
        bound.arguments.pop("training", None)
        self.arguments = (bound.args, bound.kwargs)
        example = to_arrays(ports.named(bound.arguments, is_tensor, "input"))
        if not example:
            raise ExportError("the example holds no array")
        declared = (getattr(model, "inputs", None) or []) if is_graph else []
        if len(declared) == len(example) and not isinstance(args[0], Mapping):
            names = [
                name if port.name.startswith("keras_tensor") else port.name
                for name, port in zip(example, declared, strict=True)
            ]
            example = {
                name: array.astype(port.dtype)
                for name, array, port in zip(names, example.values(), declared, strict=True)
            }
        types = {port.name: port.dtype for port in declared}
        self.example = {
            name: array.astype(types.get(name, keras.config.floatx() if array.dtype.kind == "f" else array.dtype))
            for name, array in example.items()
        }

    def __call__(self, tensors: Iterable[Any], training: bool, values: Sequence[Any] = ()) -> dict[str, Any]:
        """Leaves the weights alone, and reads `values` in their place if there are any."""
        args, kwargs = ports.replaced(self.arguments, is_tensor, tensors)
        weights = self.model.weights
        with keras.StatelessScope(list(zip(weights, values, strict=False)), collect_losses=True) as scope:
            before = dict(scope.state_mapping)
            result = self.model(*args, **kwargs, training=training)
        for weight in self.model.variables:
            if scope.get_current_value(weight) is not before.get(id(weight)):
                raise ExportError(
                    f"the model changes '{weight.path}', and ONNX has no state but BatchNorm's statistics"
                )
        if scope.losses:
            raise ExportError(
                "the model adds a loss of its own, with add_loss or an activity_regularizer; return it as an output"
            )
        if isinstance(self.model, keras.Function) and isinstance(result, list | tuple) and len(result) > 1:
            names = self.model.output_names
            result = dict(zip(names, result, strict=True)) if len(set(names)) == len(result) else result
        return ports.named(result, is_tensor, "output")

    def run(self, arrays: Arrays, training: bool, own: Pass) -> dict[str, Any]:
        with own.over(self.model):
            return self([ops.convert_to_tensor(array, array.dtype.name) for array in arrays.values()], training)

    def infer(self, arrays: Arrays) -> tuple[Arrays, Arrays]:
        return to_arrays(self.run(arrays, False, Pass())), {}


def check_layers(model: Any) -> None:
    if not model.built:
        raise ExportError("the model is not built; call it once before exporting it")
    for layer in model._flatten_layers():
        if type(layer).__name__ in ("TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TFSMLayer"):
            raise ExportError(f"the layer '{layer.name}' wraps another framework's model; export that by itself")
        if getattr(layer, "stateful", False):
            raise ExportError(f"the layer '{layer.name}' is stateful; make its state an input and an output")
    for weight in model.trainable_weights:
        for option in ("regularizer", "constraint"):
            if getattr(weight, option, None) is not None:
                raise ExportError(
                    f"'{weight.path}' has a {option}, which ONNX cannot hold; set the weight's .{option} to None"
                    + " and train with weight decay" * (option == "regularizer")
                )


def check_modes(call: Call, tolerance: float) -> tuple[set[Any], set[Any]]:
    """Returns the layers that draw in inference, and those whose noise is switched as a whole."""
    inference, training = Pass(), Pass()
    expected = to_arrays(call.run(call.example, False, inference))
    call.run(call.example, True, training)
    lasting, noisy = inference.drawing | inference.dropping, training.drawing - inference.drawing
    for layer in noisy:
        if layer.trainable_weights or len(layer._flatten_layers()) > 1 or not layer._call_has_training_arg:
            raise ExportError(f"the layer '{layer.name}' draws noise only in training; move that to a layer of its own")
    switched = Pass(None, lasting, noisy)
    outputs = call.run(call.example, True, switched)
    if keras.backend.backend() == "torch":
        Converter().backend.check_gradients(list(outputs.values()))

    def results(own: Pass) -> dict[Any, Arrays]:
        """Each layer's first, with inner layers before outer ones. Cells run inside a back end's loop."""
        cells = {
            part
            for layer in call.model._flatten_layers()
            if hasattr(layer, "cell")
            for part in layer.cell._flatten_layers()
        }
        found: dict[Any, Arrays] = {}
        for layer, result in own.results:
            if layer not in cells and layer not in found:
                found[layer] = to_arrays(ports.named(result, is_tensor, "output"))
        return found

    before = results(inference)
    for layer, found in (*results(switched).items(), (call.model, None)):
        pair = (to_arrays(outputs), expected) if found is None else (found, before.get(layer, found))
        if not axes.all_agree(*pair, tolerance):
            raise ExportError(
                f"the layer '{layer.name}' computes something else in training than in inference, "
                "beyond dropout and BatchNormalization, and one ONNX graph cannot hold both"
            )
    return lasting, noisy


def free_lengths(call: Call, possible: Places) -> Places:
    """Those with which the model still runs when they are longer: alone, or with all of the same length."""

    def runs(places: Places, length: int) -> bool:
        try:
            call.infer(axes.resized(call.example, places, length))
        except Exception:
            return False
        return True

    sizes = {(name, axis): call.example[name].shape[axis] for name, axis in possible}
    alike = {size: {place for place in possible if sizes[place] == size} for size in sizes.values()}
    together = {size for size, places in alike.items() if len(places) > 1 and runs(places, size + 1)}
    return {place for place, size in sizes.items() if size in together or runs({place}, size + 1)}


def check_sizes(
    call: Call, proto: onnx.ModelProto, example: Arrays, weights: list[NDArray[Any]], tolerance: float | None
) -> None:
    """A trace follows one side of each test on a size, such as the one for 'same' padding."""
    shapes = {name: port.type.tensor_type.shape.dim for name, port in zip(example, proto.graph.input, strict=False)}
    free = {
        (name, axis): example[name].shape[axis]
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
        if size.dim_param and not size.dim_param.isdigit()
    }
    for own, step in product(set(free.values()), (-1, 1)):
        arrays = axes.resized(example, [place for place in free if free[place] == own], max(own + step, 1))
        try:
            expected, _ = call.infer(arrays)
        except Exception:  # the model does not take these sizes either
            continue
        file.check_outputs(proto.SerializeToString(), [*arrays.values(), *weights], expected, tolerance)


def weight_names(model: Any) -> list[str]:
    names: dict[str, None] = {}
    for weight in model.weights:
        names[ports.unique(weight.path, names)] = None
    return list(names)


def convert(model: Any, args: Any, kwargs: Mapping[str, Any], wishes: Wishes, names: Sequence[str] = ()) -> file.Export:
    check_layers(model)
    call = Call(model, args, kwargs)
    example = call.example
    wishes = wishes.checked(example)
    tolerance = 3e-2 if any("16" in layer.compute_dtype for layer in model._flatten_layers()) else 2e-4
    lasting, noisy = check_modes(call, tolerance)
    samples, batch = axes.find_samples(call.infer, example, wishes.samples, tolerance)
    values: list[NDArray[Any]] = [ops.convert_to_numpy(weight) for weight in model.weights]

    def attempt(arrays: Arrays, dynamic: Places) -> onnx.ModelProto:
        def function(tensors: Sequence[Any]) -> list[Any]:
            return list(call(tensors[: len(example)], True, tensors[len(example) :]).values())

        converter = Converter()
        free = [[axis for owner, axis in dynamic if owner == name] for name in example] + [[] for _ in values]
        with Pass(converter, lasting, noisy).over(model):
            proto = converter.convert(function, [*arrays.values(), *values], free)
        proto.ir_version = IR_VERSION
        if not file.has_bfloat16(proto.graph):
            check_sizes(call, proto, arrays, values, None if lasting else tolerance)
        return proto

    lengths = free_lengths(call, axes.possible_lengths(example, batch, wishes.lengths))
    proto = axes.most_dynamic(attempt, example, batch, lengths, wishes)
    graph, read = proto.graph, file.read_names(proto.graph)
    # A frozen layer still lists its parameters apart from its statistics.
    parameters = {id(weight) for layer in model._flatten_layers() for weight in layer._trainable_variables}
    trainable = {id(weight) for weight in model.trainable_weights}
    stored, trains = {}, {}
    for port, weight, value, name in zip(
        graph.input[len(example) :], model.weights, values, names or weight_names(model), strict=True
    ):
        if id(weight) in parameters:
            trains[name] = id(weight) in trainable
        if id(weight) in parameters or port.name in read:
            graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
            stored[port.name] = name
    del graph.input[len(example) :]
    expected, _ = call.infer(example)
    return file.Export(proto, "keras", stored, trains, samples, batch, example, expected, bool(lasting), tolerance)
