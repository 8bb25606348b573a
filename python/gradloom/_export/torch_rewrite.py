"""Puts the graph of a module in training mode in an inference form that gradloom can switch back."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake

from . import torch_operators as operators
from .errors import ExportError
from .torch_graph import arguments, calls, describe, module_of, name_of, recompile, retarget
from .torch_noise import Spellings, rewrite_draw

Origin = tuple[tuple[str, str, str], int]

SELU_SATURATION = -1.7580993408473766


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


def to_inference_form(program: Any, lasting: set[Origin], frozen: set[str], spellings: Spellings) -> set[str]:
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
            rewrite_draw(node, spellings)
        switched.add(path)
    recompile(program)
    return switched
