"""Finds and names the tensors in nested arguments and results."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

IsTensor = Callable[[Any], bool]
Place = tuple[str | int, ...]


def members(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def leaves(value: Any, is_tensor: IsTensor, place: Place = ()) -> list[tuple[Place, Any]]:
    if is_tensor(value):
        return [(place, value)]
    return [leaf for key, member in members(value).items() for leaf in leaves(member, is_tensor, (*place, key))]


def named(value: Any, is_tensor: IsTensor, root: str) -> dict[str, Any]:
    """A tensor takes the last key on the way to it, and its positions after that. Where two agree, all keys count."""

    def spell(place: Place, start: int) -> str:
        return "_".join(map(str, (root, *place) if start < 0 else place[start:]))

    found = leaves(value, is_tensor)
    keys = [[at for at, step in enumerate(place) if isinstance(step, str)] or [-1] for place, _ in found]
    short = [spell(place, at[-1]) for (place, _), at in zip(found, keys, strict=True)]
    counts = Counter(short)
    tensors: dict[str, Any] = {}
    for (place, tensor), at, name in zip(found, keys, short, strict=True):
        tensors[unique(name if counts[name] == 1 else spell(place, at[0]), tensors.keys())] = tensor
    return tensors


def unique(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def replaced(value: Any, is_tensor: IsTensor, tensors: Iterable[Any]) -> Any:
    """A copy of `value` that holds `tensors` in place of its own."""
    tensors = iter(tensors)
    if is_tensor(value):
        return next(tensors)
    if not leaves(value, is_tensor):
        return value
    new = {key: replaced(member, is_tensor, tensors) for key, member in members(value).items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(new.values())
    if not isinstance(value, Mapping):
        return dataclasses.replace(value, **new)
    result: Any = copy.copy(value)
    for key, member in new.items():
        result[key] = member
    return result
