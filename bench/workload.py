"""What a training job is, and the kinds of data that jobs share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Data = dict[str, Tensor]  # the model's inputs by name, then "target"
Sampler = Callable[[int], Data]  # makes that many samples

BATCHES = 4  # in each job's data


@dataclass(frozen=True)
class Workload:
    """Its model has no dropout, so that two programs can be compared step for step."""

    build: Callable[[], nn.Module]
    sample: Sampler
    batch: int
    optimizer: str = "adamw"  # or "sgd", with momentum 0.9
    lr: float = 1e-4
    loss: str = "cross-entropy"  # or "mse"
    exporter: str = "torchscript"  # or "dynamo"
    opset: int = 17  # for torchscript
    jitter: float = 0.0  # noise on the fresh parameters, whose ones and zeros would hide a lost scale or bias
    lora: int = 0  # the rank, if all the linear layers but the last are adapted and nothing else trains

    def model(self) -> nn.Module:
        torch.manual_seed(0)
        model = self.build().train()
        for parameter in model.parameters() if self.jitter else ():
            parameter.data += self.jitter * torch.randn_like(parameter)
        return model

    def data(self, batches: int = BATCHES) -> Data:
        torch.manual_seed(1)
        return self.sample(batches * self.batch)


class Logits(nn.Module):
    """A Transformers model that takes its inputs by position and returns its logits."""

    def __init__(self, net: nn.Module, *names: str) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.net(**dict(zip(self.names, inputs, strict=True))).logits


def images(shape: tuple[int, ...], classes: int) -> Sampler:
    return lambda n: {"image": torch.randn(n, *shape), "target": torch.randint(classes, (n,))}


def sentences(length: int, vocabulary: int, classes: int) -> Sampler:
    return lambda n: {
        "input_ids": torch.randint(1, vocabulary, (n, length)),
        "attention_mask": (torch.arange(length) < torch.randint(length // 2, length + 1, (n, 1))).long(),
        "target": torch.randint(classes, (n,)),
    }


def text(length: int, vocabulary: int) -> Sampler:
    def sample(n: int) -> Data:
        tokens = torch.randint(vocabulary, (n, length + 1))
        return {"input_ids": tokens[:, :-1].contiguous(), "target": tokens[:, 1:].contiguous()}

    return sample
