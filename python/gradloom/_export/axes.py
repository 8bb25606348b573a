"""Finds where a model's inputs hold their samples, by running it on more of them."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .errors import ConversionError, ExportError

Arrays = dict[str, NDArray[Any]]
SampleAxes = dict[str, int | None]
Places = set[tuple[str, int]]  # inputs' names, each with one of its axes
# Gives a model's outputs in inference, and those of its layers.
Run = Callable[[Arrays], tuple[Arrays, Arrays]]

MOST_TRIALS = 256


@dataclass
class Wishes:
    """What the caller says about the inputs' axes."""

    samples: Mapping[str, int | None]
    lengths: Mapping[str, Sequence[int]]

    def checked(self, example: Arrays) -> "Wishes":
        """With negative axes counted from the start."""
        if unknown := sorted({*self.samples, *self.lengths} - example.keys()):
            raise ExportError(f"the model has no input '{unknown[0]}'; its inputs are {', '.join(example)}")

        def position(name: str, axis: int) -> int:
            rank = example[name].ndim
            if not -rank <= axis < rank:
                raise ExportError(f"the input '{name}' has {rank} axes, so it has no axis {axis}")
            return axis % rank

        samples = {name: None if axis is None else position(name, axis) for name, axis in self.samples.items()}
        if len({example[name].shape[axis] for name, axis in samples.items() if axis is not None}) > 1:
            raise ExportError("the example's inputs differ in length along the axes that sample_axes gives")
        return Wishes(samples, {name: [position(name, axis) for axis in axes] for name, axes in self.lengths.items()})


def agree(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> bool:
    """Whether two results are equal up to rounding, which is measured against the largest finite value."""
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(found, expected))
    sizes = np.abs(expected)
    scale = sizes[sizes < 1e30].max(initial=1e-3)  # a mask's fill value says nothing about the rest
    return bool(np.allclose(found, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True))


def all_agree(found: Arrays, expected: Arrays, tolerance: float) -> bool:
    return found.keys() == expected.keys() and all(agree(found[name], expected[name], tolerance) for name in expected)


def resized(example: Arrays, places: Iterable[tuple[str, int]], length: int) -> Arrays:
    arrays = dict(example)
    for name, axis in places:
        arrays[name] = arrays[name].take(np.arange(length), axis, mode="wrap")
    return arrays


def surrounded(example: Arrays, axes: SampleAxes) -> Arrays:
    """The example with one more sample before it and one after, which differ from its own where they safely can."""
    arrays = dict(example)
    for name, axis in axes.items():
        if axis is not None:
            extra = example[name].take([0], axis)
            extra = extra / 2 if extra.dtype.kind == "f" and extra.ndim > 1 else extra
            arrays[name] = np.concatenate([extra, example[name], extra], axis)
    return arrays


def stay_apart(before: Arrays, after: Arrays, count: int, tolerance: float) -> bool | None:
    """Whether the two added samples left the results of the others alone. None if no result has an axis of samples."""
    verdicts = []
    for name in before.keys() & after.keys():
        old, new = before[name], after[name]
        if old.ndim != new.ndim or old.shape == new.shape:
            continue
        pairs = list(zip(old.shape, new.shape, strict=True))
        if any(a != b and a * (count + 2) != b * count for a, b in pairs):
            continue
        middle = new[tuple(slice((b - a) // 2, (b + a) // 2) for a, b in pairs)]
        is_same = agree(middle, old, tolerance)
        # Samples that were flattened with another axis may be interleaved, so a difference there shows nothing.
        if is_same or all(a in (b, count) for a, b in pairs):
            verdicts.append(is_same)
    return all(verdicts) if verdicts else None


def candidates(example: Arrays, given: Mapping[str, int | None]) -> Iterator[tuple[int, SampleAxes]]:
    """Numbers of samples and the axes that could hold them: leading axes first, and in as many inputs as possible."""
    free = {name: array.shape for name, array in example.items() if name not in given}
    counts = [example[name].shape[axis] for name, axis in given.items() if axis is not None]
    by_axis = sorted((item for shape in free.values() for item in enumerate(shape)), key=lambda item: item[0])
    for count in dict.fromkeys(counts or [length for _, length in by_axis if length]):
        # Inputs of one shape, such as the states of a stack of layers, are tried together unless they are few.
        groups = {name: name if len(free) <= 4 else shape for name, shape in free.items()}
        options = {groups[name]: [*(i for i, n in enumerate(free[name]) if n == count), None] for name in free}
        choices = islice(product(*options.values()), MOST_TRIALS)
        for choice in sorted(choices, key=lambda choice: choice.count(None)):
            chosen = dict(zip(options, choice, strict=True))
            axes = {name: given[name] if name in given else chosen[groups[name]] for name in example}
            if any(axis is not None for axis in axes.values()):
                yield count, axes


def find_samples(
    run: Run, example: Arrays, given: Mapping[str, int | None], tolerance: float
) -> tuple[SampleAxes, SampleAxes]:
    """The axes that are known to hold the samples, and the axes to make dynamic as the batch.

    They differ for a model that mixes its samples: its batch can vary, but nothing shows that it is the batch.
    """
    if given.keys() == example.keys():
        return dict(given), dict(given)
    outputs, layers = run(example)
    runnable = []
    for count, axes in islice(candidates(example, given), MOST_TRIALS):
        try:
            more_outputs, more_layers = run(surrounded(example, axes))
        except Exception:  # however the model objects, these axes cannot vary together
            continue
        verdict = stay_apart(outputs, more_outputs, count, tolerance)
        if verdict or (verdict is None and stay_apart(layers, more_layers, count, tolerance)):
            return axes, axes
        runnable.append(axes)
    if runnable and any(axis is not None for axis in given.values()):
        return runnable[0], runnable[0]
    known = {name: None for name, array in example.items() if array.ndim == 0} | dict(given)
    return known, runnable[0] if runnable else known


def possible_lengths(example: Arrays, batch: SampleAxes, given: Mapping[str, Sequence[int]]) -> Places:
    """The axes that may be a sequence's length. Images keep their size, which is what gradloom resizes files to."""
    lengths = set()
    for name, array in example.items():
        is_image = array.ndim >= 4 and (array.dtype.kind == "f" or array.dtype == np.uint8)
        axes = given.get(name, [] if is_image else [axis for axis, length in enumerate(array.shape) if length > 1])
        lengths |= {(name, axis) for axis in axes if axis != batch.get(name)}
    return lengths


def with_several_samples(example: Arrays, batch: SampleAxes) -> Arrays:
    """A tracer fixes an axis of length 1, and BatchNorm cannot train on one sample."""
    is_single = any(axis is not None and example[name].shape[axis] == 1 for name, axis in batch.items())
    return surrounded(example, batch) if is_single else example


def most_dynamic(
    convert: Callable[[Arrays, Places], onnx.ModelProto],
    example: Arrays,
    batch: SampleAxes,
    lengths: Places,
    wishes: Wishes,
) -> onnx.ModelProto:
    """Tries a dynamic batch and dynamic lengths, then the batch alone, then neither. Wished lengths always stay."""
    wished = {(name, axis) for name, axes in wishes.lengths.items() for axis in axes}
    needed = wished | {(name, axis) for name, axis in batch.items() if axis is not None}
    larger = with_several_samples(example, batch)
    attempts = [(larger, needed | lengths, needed)] * (not lengths <= needed) + [(larger, needed, needed)]
    for arrays, dynamic, required in attempts + [(example, wished, wished)] * (needed != wished):
        try:
            model = convert(arrays, dynamic)
            sizes = {
                name: value.type.tensor_type.shape.dim for name, value in zip(example, model.graph.input, strict=False)
            }
            for name, axis in required:
                if sizes[name][axis].dim_value or sizes[name][axis].dim_param.isdigit():
                    raise RuntimeError(f"the model fixes the length of axis {axis} of '{name}'")
            return model
        except ExportError:
            raise
        except Exception as error:
            failure = error
    causes: list[BaseException] = [failure]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    reasons = "\n".join(textwrap.shorten(str(cause), 400) for cause in causes[-2:])
    raise ConversionError(f"the model cannot be converted: {reasons}") from failure
