"""Compares a traced graph with its module, and names the cause where they differ."""

import pickle
import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice, product
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from .axes import MOST_TRIALS, Arrays, agree, all_agree
from .errors import ExportError
from .torch_graph import describe
from .torch_noise import Spellings
from .torch_trace import Call, run_program, state_of, to_arrays

# A large gradient shows a backward pass that clips.
GRADIENT_SCALES = (1.0, 2.0**14)


def check_layers(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise ExportError(f"{describe(path)} is TorchScript; export the Python module that it was made from")
        if getattr(module, "track_running_stats", False) and getattr(module, "momentum", 0) is None:
            raise ExportError(f"{describe(path)} has momentum=None, which ONNX cannot express; give it a number")
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ExportError(f"the parameter '{name}' has no values yet; load them, or run a lazy module once")
        if parameter.is_complex():
            raise ExportError(f"the parameter '{name}' is complex; store it as torch.view_as_real gives it")


class Writes(TorchDispatchMode):
    """Notes the memory that is written in place. BatchNorm's kernel does not declare its statistics as such."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.addresses: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = function._schema.arguments if hasattr(function, "_schema") else []
        given = dict(zip((argument.name for argument in schema), args, strict=False)) | (kwargs or {})
        for argument in schema:
            if argument.is_write:
                written = torch.utils._pytree.tree_leaves(given.get(argument.name))
                self.addresses.update(address(tensor) for tensor in written if tensor is not None)
        return function(*args, **(kwargs or {}))


def address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


@contextmanager
def only_torch_draws(model: nn.Module) -> Iterator[None]:
    """A trace would keep one draw of Python's or NumPy's generator as a constant."""
    states = {}

    def state() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    def before(module: nn.Module, *_: Any) -> None:
        states[module] = state()

    def after(path: str, module: nn.Module, *_: Any) -> None:
        if states[module] != state():
            raise ExportError(f"{describe(path)} draws Python's or NumPy's random numbers, which a graph cannot repeat")

    with ExitStack() as hooks:
        for path, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(before))
            hooks.enter_context(module.register_forward_hook(partial(after, path)))
        yield


def check_training_run(call: Call, example: Arrays, outputs: Arrays) -> set[str]:
    """Refuses what a trace would not show. Returns the names of the buffers that a training step changes."""
    model = call.model
    with call.trial(), torch.no_grad():
        before = dict(model.named_parameters()) | state_of(model)
        addresses = {name: address(tensor) for name, tensor in before.items() if tensor.numel()}
        with only_torch_draws(model), Writes() as writes:
            names = list(call(call.tensors(example)))
        after = dict(model.named_parameters()) | state_of(model)
        kept = {name for name in after if address(after[name]) == addresses.get(name)}
        changed = {name for name in addresses if name not in kept or addresses[name] in writes.addresses}
    if names != list(outputs):
        raise ExportError(
            f"the model returns ({', '.join(names)}) in training mode and ({', '.join(outputs)}) in eval mode; "
            "turn off auxiliary outputs, or return them in both modes"
        )
    if parameters := sorted(changed & dict(model.named_parameters()).keys()):
        raise ExportError(f"the model's forward changes the parameter '{parameters[0]}', which ONNX cannot express")
    return changed


def autograd_functions(outputs: Iterable[Tensor]) -> list[str]:
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    names = {node._forward_cls.__name__ for node in seen if hasattr(node, "_forward_cls")}
    return sorted(names - {"BackwardHookFunction"})


def custom_backwards(call: Call, example: Arrays) -> list[str]:
    """The autograd Functions and the hooks, which a trace leaves out."""
    with call.trial():
        functions = autograd_functions(call(call.tensors(example)).values())
    modules = [path for path, part in call.model.named_modules() if part._backward_hooks or part._backward_pre_hooks]
    return [
        *(f"the autograd Function {name}" for name in functions),
        *(f"a backward hook of {describe(path)}" for path in modules),
        *(
            f"a hook of the parameter '{name}'"
            for name, value in call.model.named_parameters()
            if value._backward_hooks
        ),
    ]


def training_step(call: Call, program: Any, example: Arrays, scale: float) -> tuple[Arrays, Arrays]:
    """The outputs and a digest of each gradient, from the program if there is one, and otherwise from the module."""
    parameters = {name: parameter for name, parameter in call.model.named_parameters() if parameter.requires_grad}
    with call.trial(), ExitStack() as stack:
        for parameter in parameters.values():
            parameter.grad = None
            for hooks in (parameter._post_accumulate_grad_hooks, parameter._backward_hooks if program else None):
                stack.enter_context(mock.patch.dict(hooks or {}, clear=True))
        tensors = call.tensors(example)
        outputs = run_program(program, tensors) if program else list(call(tensors).values())
        generator = np.random.default_rng(0)
        seeds = [torch.tensor(generator.normal(0, scale, output.shape)).to(output) for output in outputs]
        terms = [(output * seed).sum() for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
        torch.autograd.backward(terms)
    digests = {}
    for name, parameter in parameters.items():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
        rows = torch.atleast_2d(gradient).flatten(1).float()
        digests[name], parameter.grad = torch.cat([rows.sum(1), rows.norm(dim=1)]), None
    return to_arrays({str(position): output for position, output in enumerate(outputs)}), to_arrays(digests)


def check_gradients(call: Call, program: Any, example: Arrays, tolerance: float) -> None:
    """With the same random numbers, the graph must give the module's outputs and gradients in training mode."""
    suspects = custom_backwards(call, example)
    for scale in GRADIENT_SCALES:
        outputs, expected = training_step(call, None, example, scale)
        traced, found = training_step(call, program, example, scale)
        if not all_agree(traced, outputs, tolerance):
            raise ExportError(
                "the traced graph does not give the model's outputs in training mode; "
                "the model may change a detached tensor in place, or compute outside PyTorch"
            )
        # A gradient that is zero but for rounding is measured against the others.
        floor = tolerance * max((np.nanmax(np.abs(gradient), initial=0) for gradient in expected.values()), default=0)
        for name in reversed(expected):
            if not agree(np.append(found[name], floor), np.append(expected[name], floor), tolerance):
                cause = " or ".join(suspects) or "a tensor's hook, or a change in place that autograd does not see,"
                raise ExportError(
                    f"{cause} gives '{name}' a gradient that ONNX cannot carry. Write it with detach: "
                    "x + (f(x) - x).detach() passes the gradient straight through f, and 2 * x.detach() - x reverses it"
                )


def run_in_inference(call: Call, program: Any, arrays: Arrays, names: Iterable[str]) -> Arrays:
    with call.trial(), torch.no_grad():
        return to_arrays(dict(zip(names, run_program(program, call.tensors(arrays)), strict=True)))


def check_modes(
    call: Call, program: Any, example: Arrays, switched: set[str], spellings: Spellings, tolerance: float
) -> None:
    """With its dropouts off and its running statistics, the graph must be the module in eval mode.

    Settles what each spelling of a mask is in inference.
    """
    expected = call.run(example)
    for values in islice(product((None, True, False), repeat=len(spellings)), MOST_TRIALS):
        for spelling, value in zip(spellings.values(), values, strict=True):
            spelling.in_inference = value
        with suppress(*(RuntimeError, IndexError) if None in values else ()):  # not every reader can take a mask's mean
            if all_agree(run_in_inference(call, program, example, expected), expected, tolerance):
                return

    def depends_on_mode(module: nn.Module) -> bool:
        module.training = True
        differs = not all_agree(call.run(example), expected, tolerance)
        module.training = False
        return differs

    modules = dict(call.model.named_modules())
    # The modes of PyTorch's own dropouts and BatchNorms are accounted for.
    unexplained = (path for path in modules if path not in switched and depends_on_mode(modules[path]))
    custom = (path for path in sorted(switched) if not type(modules.get(path)).__module__.startswith("torch."))
    raise ExportError(
        f"{describe(next(unexplained, next(custom, '')))} computes something else in training mode than in eval mode, "
        "beyond dropout and BatchNorm, and one ONNX graph cannot hold both"
    )
