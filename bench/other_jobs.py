"""Models of other kinds than the six jobs, to show whether gains there are general."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from workload import Logits, Workload, images, text


def vit() -> nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000)  # ViT-Ti/16
    return Logits(ViTForImageClassification(config), "pixel_values")


def llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=8000, hidden_size=384, num_hidden_layers=4, num_attention_heads=6, num_key_value_heads=2,
        intermediate_size=1024, use_cache=False,
    )  # fmt: skip
    return Logits(LlamaForCausalLM(config), "input_ids")


def convnext() -> nn.Module:
    from transformers import ConvNextConfig, ConvNextForImageClassification

    config = ConvNextConfig(depths=[2, 2, 6, 2], hidden_sizes=[48, 96, 192, 384], num_labels=1000)  # ConvNeXt-Femto
    return Logits(ConvNextForImageClassification(config), "pixel_values")


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def layer(n_in: int, n_out: int) -> list[nn.Module]:
            return [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out), nn.ReLU()]

        def block(n_in: int, n_out: int) -> nn.Module:
            return nn.Sequential(*layer(n_in, n_out), *layer(n_out, n_out))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 3, 1)

    def forward(self, image: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(down(functional.max_pool2d(skips[-1], 2) if skips else image))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm, self.head = (
            nn.Embedding(256, 128),
            nn.LSTM(128, 256, 2, batch_first=True),
            nn.Linear(256, 256),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(tokens))[0])


def image_pairs(n: int) -> dict[str, Tensor]:
    return {"image": torch.randn(n, 3, 128, 128), "target": torch.randn(n, 3, 128, 128)}


OTHER_JOBS = {
    "vit": Workload(vit, images((3, 224, 224), 1000), 8, exporter="dynamo"),
    "llama": Workload(llama, text(256, 8000), 4, exporter="dynamo"),
    "unet": Workload(UNet, image_pairs, 4, loss="mse"),
    "convnext": Workload(convnext, images((3, 224, 224), 1000), 8),
    "lstm": Workload(Tagger, text(100, 256), 32),
}
