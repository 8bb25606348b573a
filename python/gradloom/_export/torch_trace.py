"""Runs and traces a PyTorch module on a flat list of tensors, without changing it."""

import inspect
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from . import ports
from . import torch_operators as operators
from .axes import Arrays, Places
from .errors import ExportError

Tensors = dict[str, Tensor]

STORED = "gradloom.stored"  # in a graph's meta: the module's own tensors, by the names that the graph gives them


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def to_arrays(tensors: Tensors) -> Arrays:
    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
        for name, tensor in tensors.items()
    }


@contextmanager
def borrowed(model: nn.Module, tensors: Iterable[Tensor]) -> Iterator[None]:
    """Afterwards the modules' attributes, these tensors and the random generators are as they were."""
    attributes = [vars(module) for module in model.modules()]
    members = [value for own in attributes for value in own.values()]
    containers = [(value, value.copy()) for value in attributes + members if isinstance(value, dict | list)]
    values = [(tensor, tensor.data) for tensor in tensors]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        for tensor, value in values:
            tensor.data = value.clone()
        with torch.random.fork_rng({tensor.device for tensor in model.parameters() if tensor.is_cuda}):
            yield
    finally:
        for tensor, value in reversed(values):
            tensor.data = value
        for container, contents in containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def state_of(model: nn.Module) -> Tensors:
    """The buffers, and the tensors that are plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if is_tensor(value) and not value.requires_grad
    }
    return dict(model.named_buffers()) | plain


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = (), own: Any = torch.cond) -> Any:
    """Once the compiler behind torch.cond has run under the checks' dispatch modes, it can no longer trace it."""
    if torch.compiler.is_exporting():
        return own(pred, true_fn, false_fn, operands)
    return (true_fn if pred else false_fn)(*operands)


class Call:
    """A module with its example. Arguments that are no tensors keep the example's values."""

    def __init__(self, model: nn.Module, args: Any, kwargs: Mapping[str, Any]) -> None:
        if isinstance(args, Mapping):
            args, kwargs = (), {**args, **kwargs}
        self.model = model
        self.arguments = (tuple(args) if type(args) in (tuple, list) else (args,), dict(kwargs))
        try:
            bound = inspect.signature(model.forward).bind(*self.arguments[0], **self.arguments[1])
        except TypeError as error:
            raise ExportError(f"the example does not fit the model's forward: {error}") from None
        if ports.leaves(self.arguments, lambda value: isinstance(value, np.ndarray)):
            raise ExportError("the example holds a NumPy array; give PyTorch tensors")
        # Keyword arguments are put in the signature's order, as the names are.
        self.arguments = (bound.args, bound.kwargs)
        self.example: Tensors = ports.named(bound.arguments, is_tensor, "input")
        if not self.example:
            raise ExportError("the example holds no tensor")

    def __call__(self, tensors: Iterable[Tensor]) -> Tensors:
        args, kwargs = ports.replaced(self.arguments, is_tensor, tensors)
        with mock.patch.object(torch, "cond", cond):
            return ports.named(self.model(*args, **kwargs), is_tensor, "output")

    def tensors(self, arrays: Arrays) -> list[Tensor]:
        return [torch.tensor(arrays[name], dtype=like.dtype, device=like.device) for name, like in self.example.items()]

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Every trial starts from the same state, and draws the same numbers."""
        with borrowed(self.model, state_of(self.model).values()):
            torch.manual_seed(0) if torch.cuda.is_initialized() else torch.default_generator.manual_seed(0)
            yield

    def run(self, arrays: Arrays) -> Arrays:
        with self.trial(), torch.no_grad():
            return to_arrays(self(self.tensors(arrays)))


def recurrent_layers(kind: str, x: Tensor, first: Any, weights: list[Tensor], *settings: Any) -> Any:
    _, layers, ratio, training, bidirectional, batch_first = settings
    directions, each = 1 + bidirectional, len(weights) // layers
    x, last = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        x = torch.dropout(x, ratio, training) if layer and ratio else x
        states = [state.narrow(0, layer * directions, directions) for state in (first if kind == "lstm" else [first])]
        x, *states = operators.recurrent(x, states, weights[layer * each : (layer + 1) * each], kind, directions)
        last.append(states)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*last, strict=True))


class Tracing(torch.overrides.TorchFunctionMode):
    """Steps in where tracing alone would fix a sequence's length, lose a tensor, or stop at a random number."""

    def __init__(self) -> None:
        self.draws: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if function == Tensor.data.__get__:
            return args[0].detach()
        if name == "_pack_padded_sequence":
            raise ExportError("the model calls pack_padded_sequence, which cannot be traced; mask the padding instead")
        if function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            is_projected = name == "lstm" and args[1][0].shape[2] != args[1][1].shape[2]
            if not is_projected:
                return recurrent_layers(name, *args)
        # LayerDrop compares a draw with its ratio even when that is zero.
        is_draw = name in ("lt", "__lt__") and any(args[0] is draw for draw in self.draws)
        if is_draw and not is_tensor(args[1]) and args[1] <= 0:
            return False
        result = function(*args, **(kwargs or {}))
        if function is torch.rand and result.ndim == 0:
            self.draws.append(result)
        return result


def length(value: Any) -> Any:
    """len() must return an int, which would fix the size of the batch."""
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def export_program(function: Callable[..., Any], model: Any, tensors: list[Tensor], dynamic: list[list[int]]) -> Any:
    """The tracer fixes those of the `dynamic` axes that cannot vary."""

    class Wrapper(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
            with Tracing():
                return tuple(function(tensors))

    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic)
    try:
        return torch.export.export(Wrapper(), tuple(tensors), dynamic_shapes=(shapes,), strict=False)
    except GuardOnDataDependentSymNode as error:
        libraries = tuple(f"{Path(path).parent}{os.sep}" for path in (torch.__file__, __file__))
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(
            frame for frame in reversed(frames) if not frame.filename.startswith(libraries) or frame is frames[0]
        )
        raise RuntimeError(
            f"it branches on a tensor's value ({Path(frame.filename).name}, line {frame.lineno}), which a trace cannot "
            "follow. If that is LayerDrop, set its ratio to 0; otherwise use torch.where or torch.cond"
        ) from None


def trace(call: Call, example: Arrays, dynamic: Places) -> Any:
    """The module's graph in its present mode."""
    axes = [[axis for owner, axis in dynamic if owner == name] for name in example]
    sources = {type(module).__module__ for module in call.model.modules()}
    with call.trial(), ExitStack() as patches:
        for source in (sys.modules.get(name) for name in sources if not name.startswith("torch.")):
            if source and not hasattr(source, "len"):
                patches.enter_context(mock.patch.object(source, "len", length, create=True))
        program = export_program(lambda tensors: call(tensors).values(), call.model, call.tensors(example), axes)
    # The tracer takes a parameter for a constant where the model reaches it through a plain list or a closure.
    parameters = {place(parameter): parameter for parameter in call.model.parameters()}
    constants = {name: parameters.get(place(value), value) for name, value in program.constants.items()}
    program.graph_module.meta[STORED] = program.state_dict | constants
    return program


def place(tensor: Tensor) -> Any:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def run_program(program: Any, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Runs the graph with no check of the inputs' shapes, as the file will be run."""
    stored, given = program.graph_module.meta[STORED], iter(tensors)
    specs = program.graph_signature
    inputs = [next(given) if spec.kind == InputKind.USER_INPUT else stored[spec.target] for spec in specs.input_specs]
    results = zip(program.graph_module(*inputs), specs.output_specs, strict=True)
    return [result for result, spec in results if spec.kind == OutputKind.USER_OUTPUT]
