"""Rewrites the random numbers that a module draws only in training, so that a Dropout node switches them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from . import torch_operators as operators
from .errors import ExportError
from .torch_graph import arguments, describe, module_of, name_of, retarget

RESHAPES = ("view", "reshape", "unsqueeze", "squeeze", "expand", "expand_as", "repeat", "transpose", "permute")
COMPARISONS = ("lt", "le", "gt", "ge")


@dataclass
class Spelling:
    """The masks that a model makes and reads with the same calls. Only a comparison with eval mode shows what they are
    in inference: their mean (None), which the model's own scaling undoes, or all True, or all False."""

    in_inference: bool | None = None

    def mask(self, like: Tensor, chance: float, dtype: torch.dtype) -> Any:
        """In training, 1 with this chance and otherwise 0."""
        ones = like.new_ones(like.shape, dtype=like.dtype if like.is_floating_point() else torch.float32)
        if not 0 < chance < 1:
            return (ones * (chance > 0)).to(dtype)
        if self.in_inference is None:
            return operators.dropout(ones, 1 - chance) * chance
        if self.in_inference:
            return (operators.dropout(ones, 1 - chance) != 0).to(dtype)
        return (operators.dropout(ones, chance) == 0).to(dtype)


Spellings = dict[tuple[str, ...], Spelling]


def blend(mask: Tensor, chosen: Any, other: Any) -> Any:
    return mask * chosen + (1 - mask) * other if mask.is_floating_point() else torch.where(mask, chosen, other)


def complement(mask: Tensor) -> Any:
    return 1 - mask if mask.is_floating_point() else ~mask


def fill(x: Tensor, mask: Tensor, value: Any, in_place: bool) -> Any:
    y = blend(mask, value, x)
    return x.copy_(y) if in_place else y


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
    if name_of(user) in COMPARISONS:
        return [node, user], bound if name_of(user).startswith("l") else 1 - bound
    floor = only_user(user)
    is_floored = name_of(user) == "add" and name_of(floor) == "floor" and 0 <= bound <= 1
    return ([node, user, floor], bound) if is_floored else ([], None)


def accept_numbers(node: fx.Node) -> None:
    """Lets the readers of a boolean mask take its mean too."""
    for user in list(node.users):
        name = name_of(user)
        if name == "where":
            retarget(user, blend, *user.args)
        elif name == "masked_fill":
            retarget(user, fill, *user.args, user.target._schema.is_mutable)
        elif name in ("bitwise_not", "logical_not"):
            retarget(user, complement, node)
        if name in ("bitwise_not", "logical_not", *RESHAPES):
            accept_numbers(user)


def rewrite_mask(chain: list[fx.Node], chance: float, spellings: Spellings) -> None:
    first, last = chain[0], chain[-1]
    spelling = spellings.setdefault(tuple(map(name_of, (*chain, *last.users))), Spelling())
    if name_of(first) == "rand":
        with first.graph.inserting_before(first):
            like = first.graph.call_function(torch.ops.aten.ones.default, first.args, first.kwargs)
        like.meta = dict(first.meta)
    else:
        like = first.args[0]

    def mask(*args: Any) -> Any:  # a graph's target cannot be a bound method
        return spelling.mask(*args)

    retarget(last, mask, like, chance, last.meta["val"].dtype)
    for unused in reversed(chain[:-1]):
        first.graph.erase_node(unused)
    if last.meta["val"].dtype == torch.bool:
        accept_numbers(last)


def mean_of(node: fx.Node) -> Any:
    """That of a normal or a uniform draw."""
    name, given = name_of(node).removesuffix("_like"), arguments(node)
    if name == "uniform":
        return (given["from"] + given["to"]) / 2
    return {"rand": 0.5, "randn": 0.0, "normal": given.get("mean")}.get(name)


def rewrite_noise(node: fx.Node, mean: Any) -> None:
    draw = node.target

    def noise(mean: Any, *args: Any, **kwargs: Any) -> Any:
        # The draws that inference makes too must get the same numbers as in eval mode.
        with torch.random.fork_rng(devices=[]):
            drawn = draw(*args, **kwargs)
        # A Dropout of 1 gives 0 or 2 in training, and 1 in inference.
        return torch.where(operators.dropout(drawn.new_ones(()), 0.5) == 1, mean, drawn)

    node.target, node.args = noise, (mean, *node.args)


def rewrite_draw(node: fx.Node, spellings: Spellings) -> None:
    chain, chance = find_mask(node)
    if chance is not None:
        rewrite_mask(chain, chance, spellings)
    elif (mean := mean_of(node)) is not None and not any(name_of(user) in COMPARISONS for user in node.users):
        rewrite_noise(node, mean)
    else:
        raise ExportError(
            f"{describe(module_of(node))} draws random numbers with {name_of(node)} only in training, as neither plain "
            "noise nor a mask with a fixed ratio; ONNX cannot switch that off for inference"
        )
