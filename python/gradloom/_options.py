"""The keyword options, for type checkers and editors. A call refuses those that it has no use for."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from ._native import Dataset, Model

Path = str | os.PathLike[str]
Patterns = str | Sequence[str]


class Loss(TypedDict, total=False):
    loss: str
    output: str
    target: str
    weight: float
    ignore_index: int
    class_axis: int
    label_smoothing: float
    class_weights: Sequence[float]
    scores: Literal["logits", "probabilities"]
    padding_mask: str
    shift_labels: bool


class Group(TypedDict, total=False):
    pattern: str
    lr: float
    weight_decay: float


class _Device(TypedDict, total=False):
    seed: int
    threads: int
    device: str
    tf32: bool
    precision: Literal["fp32", "bf16", "fp16"]


class _Modes(TypedDict, total=False):
    batch_norm: Literal["auto", "as-exported", "train", "frozen"]
    dropout: Literal["auto", "as-exported", "on", "off"]


class _Objective(Loss, total=False):
    losses: Sequence[Loss]
    loss_model: "Model | Path | bytes"


class ExecutorOptions(_Device, _Modes, total=False):
    pass


class RunOptions(_Device, total=False):
    batch_size: int
    sample_axes: Mapping[str, int | None]
    memory_budget: int


class EvaluateOptions(RunOptions, _Objective, total=False):
    top_k: int


class GradientOptions(RunOptions, _Objective, _Modes, total=False):
    loss_scale: float | Literal["auto"]
    freeze: Patterns
    trainable: Patterns
    reinit: Patterns
    new_head: int | bool
    lora: int
    lora_alpha: float
    lora_targets: Patterns
    adapter: Mapping[str, Any]
    unfreeze: Patterns
    tie: Sequence[tuple[str, str]]
    untie: Patterns
    keep_merged: bool
    stop_gradient: Patterns


class TrainerOptions(EvaluateOptions, GradientOptions, total=False):
    optimizer: str
    lr: float
    schedule: str
    warmup: int
    step_size: int
    gamma: float
    momentum: float
    nesterov: bool
    betas: tuple[float, float]
    alpha: float
    centered: bool
    eps: float
    weight_decay: float
    clip_norm: float
    ema: float
    groups: Sequence[Group]
    steps: int
    micro_batches: int


class Options(TrainerOptions, total=False):
    """All of them, which is what `train` takes."""

    epochs: int
    shuffle: bool
    drop_last: bool
    checkpoint: Path
    checkpoint_every: int
    checkpoint_keep: int
    resume: bool
    validate_every: int
    patience: int
    keep_best: bool
    find_nan: bool
    trace: Path
    parallel: str
    zero: int
    split: Patterns
    stage_start: Patterns
    pipeline_schedule: Literal["1f1b", "gpipe"]
    in_flight: int
    timeout: float


class DataOptions(TypedDict, total=False):
    classes: Sequence[str]
    new_classes: bool
    like: "Dataset"
    resumed_checkpoint: Path
    image_size: Sequence[int]
    resize: int
    stretch: bool
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
    image_channels: int
    channels_last: bool
    bgr: bool
    image_bits: int
    pixel_max: float
    mean: Sequence[float]
    std: Sequence[float]
    random_crop: float | bool
    flip: bool
    seed: int
    target: Patterns
    columns: Patterns
    drop_columns: Patterns
    decimal: Literal["point", "comma"]
    separator: Literal["comma", "semicolon", "tab", "bar", "space"]
    header: bool
    quotes: bool
    sequence_length: int
