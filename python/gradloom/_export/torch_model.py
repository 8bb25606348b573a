"""Converts a PyTorch module: traces it in training mode, puts that graph in inference form, and checks each step."""

import ast
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import onnx
import torch
from onnxscript import ir
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from . import axes, file, ports
from . import torch_checks as checks
from . import torch_rewrite as rewrite
from .axes import Arrays, Places, Wishes
from .errors import ConversionError, ExportError
from .torch_noise import Spellings
from .torch_operators import TRANSLATIONS
from .torch_trace import STORED, Call, borrowed, is_tensor, state_of, to_arrays, trace

OPSET = 20
CALL, SCOPES = "pkg.torch.onnx.fx_node", "pkg.torch.onnx.name_scopes"
LONGEST_TRIAL = 8192


class WithoutNoise(TorchDispatchMode):
    """Makes every draw the same number, so that a sample's result does not depend on its place in the batch."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_draw = torch.Tag.nondeterministic_seeded in getattr(function, "tags", ()) and is_tensor(result)
        return result.fill_(0.5) if is_draw else result


def run_with_layers(call: Call, arrays: Arrays) -> tuple[Arrays, Arrays]:
    """The layers' results are kept only for a model that returns nothing but numbers, such as its loss."""
    layers: Arrays = {}

    def keep(path: str, module: nn.Module, args: Any, result: Any) -> None:
        layers.update(to_arrays(ports.named({path: [result]}, is_tensor, "")))

    with WithoutNoise(), ExitStack() as hooks:
        outputs = call.run(arrays)
        if all(output.size == 1 for output in outputs.values()):
            for path, module in call.model.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(keep, path)))
            call.run(arrays)
    return outputs, layers


@contextmanager
def exporting(model: nn.Module) -> Iterator[None]:
    """Lends the model with gradients on, and keeps the exporter's advice about its own options from the user."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        if any(hasattr(module, "_orig_mod") or module._compiled_call_impl for module in model.modules()):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # In eval mode, the fast path would give zeros at padded positions.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for parameter in model.parameters():
            stack.callback(setattr, parameter, "grad", parameter.grad)
        stack.enter_context(borrowed(model, [*model.parameters(), *state_of(model).values()]))
        yield


@contextmanager
def without_zeros(model: nn.Module) -> Iterator[None]:
    """A layer that starts at zero would hide from the checks all that comes before it."""
    zeros = [parameter for parameter in model.parameters() if parameter.is_floating_point() and not parameter.any()]
    generator = torch.Generator().manual_seed(0)
    with borrowed(model, zeros):
        for parameter in zeros:
            parameter.data.copy_(torch.rand(parameter.shape, generator=generator) / 10)
        yield


def input_shapes(program: Any) -> list[Any]:
    names = program.graph_signature.user_inputs
    return [node.meta["val"].shape for node in program.graph.nodes if node.op == "placeholder" and node.name in names]


def free_sizes(program: Any, example: Arrays) -> dict[Any, list[tuple[str, int]]]:
    """The inputs' axes that stayed dynamic, grouped by the expression for their size."""
    groups: dict[Any, list[tuple[str, int]]] = {}
    for name, shape in zip(example, input_shapes(program), strict=True):
        for axis, size in enumerate(shape):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                groups.setdefault(size.node.expr, []).append((name, axis))
    return groups


def check_sizes(call: Call, program: Any, example: Arrays, tolerance: float) -> None:
    """The trace follows one side of each test on a size, so it is tried beside the example and past its bounds."""
    groups = free_sizes(program, example)
    lengths = {(name, axis): example[name].shape[axis] for places in groups.values() for name, axis in places}
    for size, places in groups.items():
        own = lengths[places[0]]
        bounds = program.range_constraints.get(size)
        beyond = [int(n) for n in ((bounds.lower - 1, bounds.upper + 1) if bounds else ()) if n <= LONGEST_TRIAL]
        # The tracer may not know that tokens and their mask go together, so axes of one length change together first.
        alike = [place for place, length in lengths.items() if length == own]
        for length in sorted({own - 1, own + 1, *beyond} - {-1, 0}):
            for changed in (alike, places):
                arrays = axes.resized(example, changed, length)
                try:
                    expected = call.run(arrays)
                except Exception:  # the model does not take these sizes either
                    continue
                if axes.all_agree(checks.run_in_inference(call, program, arrays, expected), expected, tolerance):
                    break
                raise RuntimeError(f"the trace is wrong where axis {places[0][1]} of '{places[0][0]}' is {length} long")


def checked_program(call: Call, example: Arrays, dynamic: Places, is_noisy: bool, tolerance: float) -> Any:
    model = call.model
    lasting = set()
    if is_noisy:
        model.eval()
        lasting = rewrite.draws(trace(call, example, set()))
    model.train()
    program = trace(call, example, dynamic)
    placeholders = program.graph_signature.inputs_to_parameters
    frozen = {name for name, target in placeholders.items() if not program.state_dict[target].requires_grad}
    rewrite.mark_gradients(program)
    with without_zeros(model):
        checks.check_gradients(call, program, example, tolerance)
    spellings: Spellings = {}
    switched = rewrite.to_inference_form(program, lasting, frozen, spellings)
    model.eval()
    with without_zeros(model):
        checks.check_modes(call, program, example, switched, spellings, tolerance)
        check_sizes(call, program, example, tolerance)
    model.train()
    return program


def to_onnx(program: Any) -> onnx.ModelProto:
    options = {"custom_translation_table": TRANSLATIONS, "opset_version": OPSET, "optimize": False, "verbose": False}
    model = torch.onnx.export(program, **options).model
    graph = model.graph
    ir.passes.common.InlinePass()(model)
    # An output that is an input, a parameter or another output needs a tensor of its own to carry its name.
    for position, output in enumerate(graph.outputs):
        if output.producer() is None or output in graph.outputs[:position]:
            copy = ir.Value(name=f"gradloom_output_{position}", type=output.type, shape=output.shape)
            graph.append(ir.Node("", "Identity", [output], outputs=[copy]))
            graph.outputs[position] = copy
    ir.passes.common.RemoveUnusedNodesPass()(model)
    ir.passes.common.RemoveUnusedOpsetsPass()(model)
    proto: onnx.ModelProto = ir.to_proto(model)
    return proto


def keep_useful_metadata(top: onnx.GraphProto) -> None:
    """Stack traces hold the user's paths, and the record replaces the signature."""
    for graph in file.graphs(top):
        for item in (graph, *graph.input, *graph.output, *graph.initializer):
            item.ClearField("metadata_props")
        graph.ClearField("value_info")
        for node in graph.node:
            kept = {entry.key: entry.value for entry in node.metadata_props}
            if SCOPES in kept:
                *modules, name = ast.literal_eval(kept[SCOPES])
                kept[SCOPES] = repr([*(path.partition(".")[2] for path in modules[1:]), name])
            node.ClearField("metadata_props")
            for key in (CALL, SCOPES, file.DETACHED, file.PADDING_ROW):
                if key in kept:
                    node.metadata_props.add(key=key, value=kept[key])


def name_initializers(graph: onnx.GraphProto, model: nn.Module, program: Any) -> dict[str, str]:
    """Leaves one initializer for each tensor, and every parameter, read or not. Returns the names that they need."""
    own = state_of(model) | dict(model.named_parameters())
    identities = {id(tensor): name for name, tensor in own.items()}
    stored = program.graph_module.meta[STORED]
    names, present = {}, set()
    for initializer in list(graph.initializer):
        name = identities.get(id(stored.get(initializer.name)))
        if name is None:
            continue
        names[initializer.name] = name
        if name in present:
            graph.initializer.remove(initializer)
        present.add(name)
    for name, parameter in model.named_parameters():
        if name not in present:
            names[f"model.{name}"] = name
            graph.initializer.append(ir.to_proto(ir.tensor(parameter.detach().cpu(), name=f"model.{name}")))
    return names


def convert(model: nn.Module, args: Any, kwargs: Mapping[str, Any], wishes: Wishes) -> file.Export:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper would be in every name
    checks.check_layers(model)
    call = Call(model, args, kwargs)
    example = to_arrays(call.example)
    wishes = wishes.checked(example)
    trains = {name: parameter.requires_grad for name, parameter in model.named_parameters()}
    is_half = any(t.dtype in (torch.float16, torch.bfloat16) for t in (*model.parameters(), *call.example.values()))
    tolerance = 3e-2 if is_half else 2e-4
    with exporting(model):
        model.eval()
        with call.trial(), torch.no_grad():
            state = generator_states()
            expected = to_arrays(call(call.tensors(example)))
            is_noisy = state != generator_states()
        if not expected:
            raise ExportError("the model returns no tensor")
        with without_zeros(model):
            samples, batch = axes.find_samples(partial(run_with_layers, call), example, wishes.samples, tolerance)
        model.train()
        changed = checks.check_training_run(call, axes.with_several_samples(example, batch), expected)
        names: dict[str, str] = {}

        def attempt(arrays: Arrays, dynamic: Places) -> onnx.ModelProto:
            program = checked_program(call, arrays, dynamic, is_noisy, tolerance)
            proto = to_onnx(program)
            names.update(name_initializers(proto.graph, model, program))
            return proto

        try:
            proto = axes.most_dynamic(
                attempt, example, batch, axes.possible_lengths(example, batch, wishes.lengths), wishes
            )
        except ConversionError:
            refuse_state({name for name in changed & dict(model.named_buffers()).keys() if "num_batches" not in name})
            raise

    graph = proto.graph
    refuse_state(changed & {names.get(name, "") for name in file.read_names(graph)})
    keep_useful_metadata(graph)
    return file.Export(proto, "pytorch", names, trains, samples, batch, example, expected, is_noisy, tolerance)


def generator_states() -> list[Any]:
    devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.tolist() for state in (torch.get_rng_state(), *devices)]


def refuse_state(names: set[str]) -> None:
    if names:
        raise ExportError(f"training changes '{min(names)}', and ONNX has no state but BatchNorm's statistics")
