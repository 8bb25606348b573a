"""Tiny models of many kinds, each to be checked from both of PyTorch's exporters."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from workload import Data, Logits, Sampler, Workload, images, sentences, text

VOCABULARY = 50
CLASSES = 5


def vit() -> nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(
        image_size=16, patch_size=4, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=48,
        num_labels=CLASSES,
    )  # fmt: skip
    return Logits(ViTForImageClassification(config), "pixel_values")


def llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
        intermediate_size=48, use_cache=False,
    )  # fmt: skip
    return Logits(LlamaForCausalLM(config), "input_ids", "attention_mask")


def convnext() -> nn.Module:
    from transformers import ConvNextConfig, ConvNextForImageClassification

    config = ConvNextConfig(
        num_stages=2, depths=[1, 1], hidden_sizes=[12, 24], layer_scale_init_value=0.5, num_labels=CLASSES
    )
    return Logits(ConvNextForImageClassification(config), "pixel_values")


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(n_in: int, n_out: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(n_in, n_out, 3, padding=1, padding_mode="reflect"), nn.LeakyReLU(0.1))

        self.down1, self.down2, self.bottom = block(3, 6), block(6, 12), block(12, 12)
        self.grow = nn.ConvTranspose2d(12, 6, 3, stride=2, padding=1, output_padding=1)
        self.up2, self.up1, self.head = block(18, 6), block(12, 6), nn.Conv2d(6, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.down1(image)
        coarse = self.down2(functional.max_pool2d(fine, 2))
        x = self.bottom(functional.avg_pool2d(coarse, 2))
        x = self.up2(torch.cat([self.grow(x), coarse], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up1(torch.cat([x, fine], 1)))


class EfficientBlock(nn.Module):
    """An inverted residual with squeeze-and-excitation, under group norm."""

    def __init__(self) -> None:
        super().__init__()

        def unit(n_in: int, n_out: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
            return [nn.Conv2d(n_in, n_out, size, stride, size // 2, groups=groups, bias=False), nn.GroupNorm(4, n_out)]

        self.stem = nn.Sequential(*unit(3, 8, 3, stride=2), nn.Hardswish())
        self.expand = nn.Sequential(*unit(8, 24, 1), nn.SiLU(), *unit(24, 24, 5, groups=24), nn.SiLU())
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 6, 1), nn.SiLU(), nn.Conv2d(6, 24, 1), nn.Sigmoid()
        )
        self.project, self.head = nn.Sequential(*unit(24, 8, 1)), nn.Linear(8, CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        wide = self.expand(x)
        return self.head((x + self.project(wide * self.gate(wide))).mean((2, 3)))


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(nn.Conv2d(1, 4, 5, 2), nn.ELU(), nn.Flatten(), nn.Linear(4 * 4 * 4, 6))
        self.classify = nn.Sequential(nn.Conv2d(1, 4, 3), nn.PReLU(4), nn.Flatten(), nn.Linear(4 * 10 * 10, CLASSES))

    def forward(self, image: Tensor) -> Tensor:
        theta = torch.eye(2, 3) + 0.3 * self.locate(image).view(-1, 2, 3)
        grid = functional.affine_grid(theta, image.shape, align_corners=False)
        return self.classify(functional.grid_sample(image, grid, align_corners=False))


def audio() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(1, 8, 20, stride=4, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(3, 2, ceil_mode=True),
        nn.ConstantPad1d((4, 0), 0), nn.Conv1d(8, 24, 3, dilation=2, groups=2), nn.GLU(1),
        nn.Conv1d(12, 12, 3), nn.Mish(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(12, CLASSES),
    )  # fmt: skip


def video() -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(2, 6, 3, padding=1, bias=False), nn.InstanceNorm3d(6, affine=True), nn.GELU("tanh"),
        nn.MaxPool3d((1, 2, 2)), nn.Conv3d(6, 8, (3, 1, 1), stride=(2, 1, 1), padding=(1, 0, 0)), nn.Softplus(),
        nn.Upsample(scale_factor=(2, 1, 1)), nn.Conv3d(8, 4, (1, 3, 3)),
        nn.Flatten(), nn.Linear(4 * 6 * 2 * 2, CLASSES),
    )  # fmt: skip


class Tagger(nn.Module):
    def __init__(self, recurrent: nn.RNNBase) -> None:
        super().__init__()
        self.embed, self.recurrent = nn.Embedding(VOCABULARY, recurrent.input_size), recurrent
        self.head = nn.Linear(recurrent.hidden_size * (1 + recurrent.bidirectional), VOCABULARY)

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.head(self.recurrent(self.embed(input_ids))[0])


def lstm() -> nn.Module:
    return Tagger(nn.LSTM(12, 16, num_layers=2, batch_first=True))


def bigru() -> nn.Module:
    return Tagger(nn.GRU(12, 16, batch_first=True, bidirectional=True))


class Translator(nn.Module):
    """An encoder and a decoder, with time on axis 0 inside. Token 0 is padding."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.positions = nn.Embedding(VOCABULARY, 24), nn.Parameter(torch.randn(16, 1, 24))
        self.transformer = nn.Transformer(24, 3, 1, 1, 40, dropout=0.0, activation="gelu")
        self.head = nn.Linear(24, VOCABULARY)

    def forward(self, source: Tensor, input_ids: Tensor) -> Tensor:
        embedded = [self.embed(tokens.T) + self.positions[: tokens.shape[1]] for tokens in (source, input_ids)]
        order, padding = torch.arange(input_ids.shape[1]), source == 0
        decoded = self.transformer(
            *embedded, tgt_mask=order > order[:, None], tgt_is_causal=False,
            src_key_padding_mask=padding, memory_key_padding_mask=padding,
        )  # fmt: skip
        return self.head(decoded).transpose(0, 1)


class GraphNetwork(nn.Module):
    """Each sample is a graph, whose nodes twice sum the messages on their incoming edges."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.message, self.head = nn.Linear(4, 12), nn.Linear(24, 12), nn.Linear(12, CLASSES)
        self.norm = nn.LayerNorm(12)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        x = self.encode(nodes)
        senders, receivers = (edges[:, end, :, None].expand(-1, -1, 12) for end in (0, 1))
        for _ in range(2):
            messages = self.message(torch.cat([x.gather(1, senders), x.gather(1, receivers)], -1)).tanh()
            x = self.norm(x.scatter_add(1, receivers, messages))
        return self.head(x.amax(1))


def image_pairs(n: int) -> Data:
    return {"image": torch.randn(n, 3, 16, 16), "target": torch.randn(n, 2, 16, 16)}


def padded_text(n: int) -> Data:
    return sentences(12, VOCABULARY, CLASSES)(n) | {"target": torch.randint(VOCABULARY, (n, 12))}


def translations(n: int) -> Data:
    source = torch.randint(1, VOCABULARY, (n, 10)) * (torch.arange(10) < torch.randint(4, 11, (n, 1)))
    return {"source": source} | text(7, VOCABULARY)(n)


def graphs(n: int) -> Data:
    return {
        "nodes": torch.randn(n, 9, 4),
        "edges": torch.randint(9, (n, 2, 20)),
        "target": torch.randint(CLASSES, (n,)),
    }


def tiny(build: Callable[[], nn.Module], sample: Sampler, loss: str = "cross-entropy", opset: int = 17) -> Workload:
    return Workload(build, sample, batch=8, lr=1e-3, loss=loss, opset=opset, jitter=0.05)


# Before opset 17 a layer norm is exported in pieces, and before opset 20 so is GELU.
MODELS = {
    "vit": tiny(vit, images((3, 16, 16), CLASSES), opset=14),
    "llama": tiny(llama, padded_text),
    "translator": tiny(Translator, translations),
    "convnext": tiny(convnext, images((3, 32, 32), CLASSES)),
    "unet": tiny(UNet, image_pairs, loss="mse"),
    "efficient": tiny(EfficientBlock, images((3, 16, 16), CLASSES)),
    "spatial": tiny(SpatialTransformer, images((1, 12, 12), CLASSES), opset=20),
    "audio": tiny(audio, images((1, 256), CLASSES)),
    "video": tiny(video, images((2, 6, 8, 8), CLASSES)),
    "lstm": tiny(lstm, text(9, VOCABULARY)),
    "bigru": tiny(bigru, text(9, VOCABULARY)),
    "graph": tiny(GraphNetwork, graphs),
}
ARCHITECTURES = {
    f"{name}-{exporter}": replace(job, exporter=exporter)
    for name, job in MODELS.items()
    for exporter in ("torchscript", "dynamo")
}
del ARCHITECTURES["audio-dynamo"]  # PyTorch 2.10 fails to export its batch norm in training mode
