"""Turns the graph of a module in training mode into one that is in inference form and that gradloom can switch back.

A call is rewritten by making a Python function its target, which the exporter then traces through.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake

from . import torch_operators as operators
from .errors import ExportError

Origin = tuple[tuple[str, str, str], int]

SELU_SATURATION = -1.7580993408473766
RESHAPES = ("view", "reshape", "unsqueeze", "squeeze", "expand", "expand_as", "repeat", "transpose", "permute")


def calls(program: Any) -> Iterator[fx.Node]:
    for module in program.graph_module.modules():
        yield from [node for node in module.graph.nodes if node.op == "call_function"]


def recompile(program: Any) -> None:
    for module in program.graph_module.modules():
        module.recompile()


def name_of(node: Any) -> str:
    """The function that a node calls, with no overload and no underscore for working in place."""
    return str(getattr(getattr(node, "target", None), "__name__", "")).split(".")[0].rstrip("_")


def arguments(node: fx.Node) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | dict(node.kwargs)
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def module_of(node: fx.Node) -> str:
    """The path of the module that made the call, below the wrapper that was traced."""
    path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return str(path.partition(".")[2])


def describe(path: str) -> str:
    return f"the module '{path}'" if path else "the model's forward"


def retarget(node: fx.Node, function: Callable[..., Any], *args: Any) -> None:
    node.target, node.args, node.kwargs = function, args, {}


# Where gradients stop.


def detach(x: Any) -> Any:
    return operators.detach(x) if isinstance(x, Tensor) and x.is_floating_point() else x


def rewrite_grad_region(node: fx.Node) -> None:
    enabled, attribute, *args = node.args
    body = getattr(node.graph.owning_module, attribute.target)

    def region(*args: Any) -> Any:
        results = fx.Interpreter(body).run(*args)
        return results if enabled else torch.utils._pytree.tree_map(detach, results)

    retarget(node, region, *args)
    node.graph.erase_node(attribute)


def mark_gradients(program: Any) -> None:
    for node in calls(program):
        name = name_of(node)
        if node.target in operators.FUNCTIONS:
            node.target = operators.FUNCTIONS[node.target]
        elif name == "detach" and name_of(node.args[0]) != "lift_fresh_copy":
            node.target = detach
        elif name == "wrap_with_set_grad_enabled":
            rewrite_grad_region(node)
        elif name.startswith(("_assert", "sym_constrain")):
            node.graph.erase_node(node)  # the file will not have them, so the checks must not
        elif name.startswith("embedding"):
            given = arguments(node)
            if given["scale_grad_by_freq"] or (name == "embedding_bag" and given.get("padding_idx") is not None):
                option = "scale_grad_by_freq" if given["scale_grad_by_freq"] else "padding_idx in an EmbeddingBag"
                raise ExportError(f"{describe(module_of(node))} uses {option}, whose gradient ONNX cannot express")
    recompile(program)


# Batch normalization.


def switchable_norm(x: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, *settings: float) -> Any:
    scale = mean.new_ones(mean.shape) if scale is None else scale
    bias = mean.new_zeros(mean.shape) if bias is None else bias
    return operators.batch_norm(x, scale, bias, mean, variance, *settings)


def fixed_norm(x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, _: float, epsilon: float) -> Tensor:
    """One that is the same in both modes, as arithmetic, since gradloom would switch a BatchNormalization."""
    shape, axes = [-1] + [1] * (x.ndim - 2), [0, *range(2, x.ndim)]
    centred = x - (x.mean(axes) if mean is None else mean).view(shape)
    y = centred * ((centred.square().mean(axes) if variance is None else variance) + epsilon).rsqrt().view(shape)
    y = y if scale is None else y * scale.view(shape)
    return y if bias is None else y + bias.view(shape)


def rewrite_batch_norm(node: fx.Node, frozen: set[str]) -> None:
    x, scale, bias, mean, variance, training, momentum, epsilon, _ = arguments(node).values()
    # gradloom keeps the statistics of a node whose scale is frozen.
    is_node = mean is not None and (training or (scale is not None and scale.name in frozen))
    retarget(node, switchable_norm if is_node else fixed_norm, x, scale, bias, mean, variance, momentum, epsilon)


# Dropout.


def ones_for(x: Tensor, by_channel: bool) -> Tensor:
    return x.new_ones([*x.shape[:2], *[1] * (x.ndim - 2)] if by_channel else x.shape)


def dropout(x: Tensor, ratio: float, kind: str, in_place: bool) -> Any:
    if kind == "dropout":
        y = operators.dropout(x, ratio)
    else:
        mask = operators.dropout(ones_for(x, "feature" in kind), ratio)
        y = x * mask
        if "alpha" in kind:
            scale = ((1 - ratio) * (1 + ratio * SELU_SATURATION**2)) ** -0.5
            dropped = scale * (torch.where(mask == 0, SELU_SATURATION, x) - ratio * SELU_SATURATION)
            y = torch.where(mask == 1, x, dropped)  # a mask is 1 only in inference
    return x.copy_(y) if in_place else y


def lasting_dropout(x: Tensor, ratio: float, by_channel: bool) -> Tensor:
    """One that inference draws too, as arithmetic, since gradloom would switch a Dropout off."""
    ones = ones_for(x, by_channel)
    return x * (torch.rand_like(ones) >= ratio if is_fake(x) else ones.bernoulli_(1 - ratio)) / (1 - ratio)


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, ratio: float, causal: bool, *rest: Any) -> Any:
    """The exporter writes its dropout in inference form already, but it takes only four axes."""
    missing = (None,) * (4 - query.ndim)
    scale, grouped = rest
    query, key, value, ratio = query[missing], key[missing], value[missing], ratio if is_fake(query) else 0.0
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, value, mask, ratio, causal, scale=scale, enable_gqa=grouped)[(0,) * len(missing)]


def mask(like: Tensor, chance: float) -> Any:
    """1 with this chance and otherwise 0, and in inference the chance itself, which the model's own scaling undoes."""
    ones = like.new_ones(like.shape, dtype=like.dtype if like.is_floating_point() else torch.float32)
    return operators.dropout(ones, 1 - chance) * chance if 0 < chance < 1 else ones * (chance > 0)


def blend(weight: Tensor, chosen: Any, other: Any) -> Any:
    return weight * chosen + (1 - weight) * other


def complement(weight: Tensor) -> Any:
    return 1 - weight


def filled_value(node: Any) -> float | None:
    """The one number that a tensor is filled with, where its calls show that."""
    if isinstance(node, int | float):
        return node
    name = name_of(node).removeprefix("new_").removesuffix("_like")
    if name in ("ones", "zeros"):
        return float(name == "ones")
    if name in ("full", "fill"):
        return filled_value(node.args[-1])
    if name in ("to", *RESHAPES):
        return filled_value(node.args[0])
    if name in ("add", "mul", "sub", "rsub") and not node.kwargs:
        a, b = map(filled_value, node.args[:2])
        return None if a is None or b is None else {"add": a + b, "mul": a * b, "sub": a - b, "rsub": b - a}[name]
    return None


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def find_mask(node: fx.Node) -> tuple[list[fx.Node], float | None]:
    """The calls that make a mask of zeros and ones from this draw, and the chance of a one."""
    name, given = name_of(node), arguments(node)
    if name == "bernoulli":
        return [node], filled_value(given.get("p", given["self"]))
    user = only_user(node)
    is_uniform = name in ("rand", "rand_like") or (name == "uniform" and (given["from"], given["to"]) == (0, 1))
    if not is_uniform or not user or len(user.args) != 2 or (bound := filled_value(user.args[1])) is None:
        return [], None
    if name_of(user) in ("lt", "le", "gt", "ge"):
        return [node, user], bound if name_of(user).startswith("l") else 1 - bound
    floor = only_user(user)
    is_floored = name_of(user) == "add" and name_of(floor) == "floor" and 0 <= bound <= 1
    return ([node, user, floor], bound) if is_floored else ([], None)


def read_as_numbers(node: fx.Node) -> None:
    """Adapts the readers of a mask that was boolean."""
    for user in list(node.users):
        name = name_of(user)
        if name == "where":
            retarget(user, blend, *user.args)
        elif name == "masked_fill":
            retarget(user, blend, node, user.args[2], user.args[0])
        elif name in ("bitwise_not", "logical_not"):
            retarget(user, complement, node)
        if name in ("bitwise_not", "logical_not", *RESHAPES):
            read_as_numbers(user)


def rewrite_mask(node: fx.Node) -> None:
    chain, chance = find_mask(node)
    if chance is None:
        raise ExportError(
            f"{describe(module_of(node))} draws random numbers with {name_of(node)} only in training, and not as a "
            "dropout mask with a fixed ratio; ONNX cannot switch that off for inference"
        )
    last = chain[-1]
    if name_of(node) == "rand":
        with node.graph.inserting_before(node):
            like = node.graph.call_function(torch.ops.aten.ones.default, node.args, node.kwargs)
        like.meta = dict(node.meta)
    else:
        like = node.args[0]
    retarget(last, mask, like, chance)
    for unused in reversed(chain[:-1]):
        node.graph.erase_node(unused)
    if last.meta["val"].dtype == torch.bool:
        read_as_numbers(last)


def is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments(node)
    ratio = given.get("dropout_p", given.get("dropout", given.get("p") if "dropout" in name_of(node) else 1))
    return bool(ratio and given.get("train", given.get("training", True)))


def origins(program: Any) -> dict[fx.Node, Origin]:
    """What identifies each call in the graphs of both modes: where it is made, and how many like it came before."""
    counts: Counter[tuple[str, str, str]] = Counter()
    found = {}
    for node in calls(program):
        site = module_of(node), name_of(node), node.meta.get("stack_trace", "")
        found[node] = site, counts[site]
        counts[site] += 1
    return found


def draws(program: Any) -> set[Origin]:
    return {origin for node, origin in origins(program).items() if is_random(node)}


def to_inference_form(program: Any, lasting: set[Origin], frozen: set[str]) -> set[str]:
    """Rewrites all but the `lasting` draws, which inference makes too. Returns the modules whose calls it switched."""
    switched = set()
    for node, origin in origins(program).items():
        name, path = name_of(node), module_of(node)
        is_lasting = origin in lasting and is_random(node)
        if name == "batch_norm" and hasattr(node.target, "_schema"):
            rewrite_batch_norm(node, frozen)
        elif name == "scaled_dot_product_attention":
            if is_lasting:
                raise ExportError(f"{describe(path)} gives attention a dropout_p in eval mode too; make it 0 there")
            retarget(node, attention, *arguments(node).values())
        elif not is_random(node) or not node.users:
            continue
        elif name in ("dropout", "feature_dropout") and is_lasting:
            retarget(node, lasting_dropout, node.args[0], node.args[1], name != "dropout")
        elif is_lasting:
            continue
        elif name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
            retarget(node, dropout, node.args[0], float(node.args[1]), name, node.target._schema.is_mutable)
        else:
            rewrite_mask(node)
        switched.add(path)
    recompile(program)
    return switched
