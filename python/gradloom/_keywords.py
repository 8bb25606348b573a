"""Spells keyword arguments as the command line would, since the library sets its options from text."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _native

# An option's name, and the items of one value.
Setting = tuple[str, list[str]]


def spell(keywords: Mapping[str, Any], use: int) -> Iterator[Setting]:
    """`use` is the library's bit for the call. None stands for the default."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if use == _native._DATASET:
        if isinstance(given.get("random_crop"), float):
            given |= {"random_crop": True, "crop_scale": given["random_crop"]}
    elif _native._find_option("loss", use):
        yield from _spell_losses(given)
    if _native._find_option("group", use):
        for group in _mappings("groups", given.pop("groups", [])):
            yield "group", _spell_item("pattern", group, _native._GROUP_ITEM)
    for name, value in given.items():
        for items in _spell_values(name, value, use):
            yield name, items


def _spell_losses(given: dict[str, Any]) -> Iterator[Setting]:
    """The keywords beside `loss` are its own, as those in each of `losses` are."""
    own = {name: given.pop(name) for name in list(given) if _native._find_option(name, _native._LOSS_ITEM)}
    if "loss" in given:
        yield "loss", _spell_item("loss", {"loss": given.pop("loss"), **own}, _native._LOSS_ITEM)
    elif own:
        for name, value in own.items():
            _spell_values(name, value, _native._LOSS_ITEM)
            raise _native.UsageError(f"{name} needs loss beside it, also in each of losses")
    for loss in _mappings("losses", given.pop("losses", [])):
        yield "loss", _spell_item("loss", loss, _native._LOSS_ITEM)


def _mappings(name: str, value: object) -> list[Mapping[str, Any]]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, Mapping) for item in value):
        raise TypeError(f"the option {name} cannot be {value!r}")
    return list(value)


def _spell_item(first: str, fields: Mapping[str, Any], use: int) -> list[str]:
    """Such as ["mse", "weight=2"]."""
    if not isinstance(fields.get(first), str):
        raise TypeError(f"the option {first} cannot be {fields.get(first)!r}")
    rest = {name: value for name, value in fields.items() if name != first and value is not None}
    spelled = [f"{name}={','.join(items)}" for name in rest for items in _spell_values(name, rest[name], use)]
    return [fields[first], *spelled]


def _spell_values(name: str, value: Any, use: int) -> list[list[str]]:
    """A list of items for each time that the command line would give the option."""
    option = _native._find_option(name, use)
    if option is None:
        if name in ("val", "val_split"):
            raise TypeError(f"there is no option {name}; give validation data, which Dataset.split can hold out")
        if name in ("losses", "groups", "like") or _native._find_option(name, _native._CALLS):
            raise TypeError(f"the option {name} does not apply to this call")
        raise TypeError(f"there is no option {name}{_native._suggest_option(name, use)}")

    def text(item: Any) -> str:
        if option.is_text and isinstance(item, str | os.PathLike):
            return os.fsdecode(item)
        number = item.item() if hasattr(item, "item") else item  # NumPy's and PyTorch's scalars
        is_word = option.is_text and isinstance(number, bool)
        if not isinstance(number, int | float) or is_word or (option.is_flag and number not in (0, 1)):
            raise TypeError(f"the option {name} cannot be {value!r}")
        return str(bool(number)).lower() if option.is_flag else repr(number + 0)

    def is_several(item: Any) -> bool:
        return isinstance(item, Iterable) and not isinstance(item, str | bytes) and getattr(item, "ndim", 1) > 0

    if option.may_lack_value and isinstance(value, bool):
        return [[""]] if value else []
    if isinstance(value, Mapping):
        if not (option.repeats and option.is_text):
            raise TypeError(f"the option {name} cannot be {value!r}")
        return [[f"{key}={'none' if item is None else text(item)}"] for key, item in value.items()]
    if not is_several(value) or not (option.is_list or option.repeats):
        return [[text(value)]]
    items = list(value)
    if option.is_list and not any(map(is_several, items)):
        return [[text(item) for item in items]]
    return [[text(part) for part in item] if is_several(item) else [text(item)] for item in items]
