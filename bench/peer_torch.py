"""Trains a job in PyTorch and prints, as JSON, how long each step took.

usage: peer_torch.py JOB MODE PRECISION STEPS [DEVICE BATCH_SIZE]
"""

import itertools
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from jobs import ALL_JOBS
from large_jobs import LARGE_JOBS
from torch import Tensor, nn
from torch.nn import functional
from workload import Data, Workload

MODES = ("eager", "eager-nhwc", "compile", "compile-nhwc")


def loss_of(name: str, output: Tensor, target: Tensor) -> Tensor:
    if name == "mse":
        return functional.mse_loss(output, target)
    return functional.cross_entropy(output.flatten(0, -2), target.flatten())


def optimizer_for(job: Workload, model: nn.Module) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if job.optimizer == "sgd":
        return torch.optim.SGD(trained, job.lr, momentum=0.9, fused=True)
    return torch.optim.AdamW(trained, job.lr, weight_decay=0.01, fused=True)


def adapted(model: nn.Module, rank: int, precision: str) -> nn.Module:
    """In bf16 the frozen weights are held so, as PEFT's users hold them."""
    import peft

    frozen = model.bfloat16() if precision == "bf16" else model
    return peft.get_peft_model(frozen, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=".*_proj"))


def read_late(losses: Iterator[Tensor]) -> Iterator[float]:
    """A GPU is given the next step before the last is waited for, as gradloom does."""
    earlier = None
    for loss in losses:
        latest = loss.to("cpu", non_blocking=True), torch.cuda.current_stream().record_event()
        if earlier:
            earlier[1].synchronize()
            yield earlier[0].item()
        earlier = latest


def batches(data: Data, size: int) -> Iterator[tuple[Tensor, ...]]:
    """The samples in order, over and over."""
    return itertools.cycle(zip(*(column.split(size) for column in data.values()), strict=True))


def batches_on_gpu(data: Data, size: int) -> Iterator[tuple[Tensor, ...]]:
    """Each is copied from pinned memory while the one before is in use, as gradloom's are."""
    copies, ready = torch.cuda.Stream(), None
    for batch in batches({name: column.pin_memory() for name, column in data.items()}, size):
        torch.cuda.current_stream().wait_stream(copies)
        copies.wait_stream(torch.cuda.current_stream())  # which may have been reading the memory that is taken next
        with torch.cuda.stream(copies):
            coming = tuple(column.to("cuda", non_blocking=True) for column in batch)
        if ready:
            yield ready
        ready = coming


def train(
    job: Workload, model: nn.Module, data: Data, steps: int, mode: str = "eager", precision: str = "fp32"
) -> tuple[list[float], list[float]]:
    """Returns each step's loss and each step's seconds. On a GPU, to compile is also to use CUDA graphs."""
    device = next(model.parameters()).device.type
    is_gpu = device == "cuda"
    if mode.endswith("nhwc"):
        model.to(memory_format=torch.channels_last)
        data = {k: v.to(memory_format=torch.channels_last) if v.dim() == 4 else v for k, v in data.items()}

    def objective(*batch: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            return loss_of(job.loss, model(*batch[:-1]), batch[-1])

    style = "reduce-overhead" if is_gpu else None
    forward = torch.compile(objective, mode=style) if mode.startswith("compile") else objective
    optimizer = optimizer_for(job, model)

    def take_steps() -> Iterator[Tensor]:
        for batch in (batches_on_gpu if is_gpu else batches)(data, job.batch):
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            optimizer.step()
            yield loss.detach()

    losses, seconds, start = [], [], time.perf_counter()
    for loss in itertools.islice(read_late(take_steps()) if is_gpu else map(Tensor.item, take_steps()), steps):
        losses.append(loss)
        seconds.append(time.perf_counter() - start)
        start += seconds[-1]
    return losses, seconds


def main(name: str, mode: str, precision: str, steps: str, device: str = "cpu", batch: str = "") -> None:
    job = (ALL_JOBS | LARGE_JOBS)[name]
    job = replace(job, batch=int(batch or job.batch))
    model = adapted(job.model(), job.lora, precision) if job.lora else job.model()
    torch.backends.cudnn.benchmark = True
    print(json.dumps(train(job, model.to(device), job.data(), int(steps), mode, precision)[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
