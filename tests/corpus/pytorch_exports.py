"""Exports published architectures with both of PyTorch's exporters, and passes some through ONNX optimizers."""

import io
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import onnxsim
import onnxslim
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from truth import Array, Task, floats, noise, store_export, tokens

Exporter = Callable[[nn.Module, Tensor, int], onnx.ModelProto]  # of a model, its input, and that input's sample axis


def default(model: nn.Module, x: Tensor, axis: int, optimize: bool = True, train: bool = False) -> onnx.ModelProto:
    shapes = ({axis: torch.export.Dim("batch")},)
    program = torch.onnx.export(
        model.train(train), (x,), input_names=["x"], dynamic_shapes=shapes, optimize=optimize, verbose=False
    )
    proto: onnx.ModelProto = program.model_proto
    return proto


def torchscript(model: nn.Module, x: Tensor, axis: int, train: bool = False) -> onnx.ModelProto:
    file = io.BytesIO()
    mode = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False} if train else {}
    torch.onnx.export(model, (x,), file, dynamo=False, input_names=["x"], dynamic_axes={"x": {axis: "batch"}}, **mode)
    return onnx.load_from_string(file.getvalue())


def runtime_optimized(model: onnx.ModelProto, level: str) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath = str(Path(folder) / "model.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


# Each with the name under which it counts.
EXPORTERS: dict[str, tuple[str, Exporter]] = {
    "dynamo": ("dynamo", default),
    "dynamo-unoptimized": ("dynamo", partial(default, optimize=False)),
    "dynamo-training": ("dynamo", partial(default, train=True)),
    "torchscript": ("torchscript", torchscript),
    "torchscript-training": ("torchscript", partial(torchscript, train=True)),
    "onnxslim": ("onnxslim", lambda *call: onnxslim.slim(torchscript(*call))),
    "onnxslim-dynamo": ("onnxslim", lambda *call: onnxslim.slim(default(*call))),
    "onnxsim": ("onnxsim", lambda *call: onnxsim.simplify(torchscript(*call))[0]),
    "onnxruntime-basic": ("onnxruntime", lambda *call: runtime_optimized(torchscript(*call), "BASIC")),
    "onnxruntime-extended": ("onnxruntime", lambda *call: runtime_optimized(torchscript(*call), "EXTENDED")),
}


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return next(iter(self.model(x).values()))


class WordModel(nn.Module):
    """Zaremba's LSTM language model with Press and Wolf's tied embedding. Time comes first."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(100, 32), nn.Dropout(0.2)
        self.lstm, self.head = nn.LSTM(32, 32, 2), nn.Linear(32, 100)
        self.head.weight = self.embedding.weight

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dropout(self.lstm(self.dropout(self.embedding(x)))[0])).log_softmax(-1)


def small(architecture: str, **settings: Any) -> nn.Module:
    kind = getattr(transformers, architecture)
    sizes = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return FirstOutput(kind(kind.config_class(**sizes, **settings)))


def whisper_encoder() -> nn.Module:
    sizes = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
    config = transformers.WhisperConfig(**sizes, max_source_positions=20)
    return FirstOutput(transformers.models.whisper.modeling_whisper.WhisperEncoder(config))


@dataclass
class Architecture:
    build: Callable[[], nn.Module]
    x: Array
    task: Task


def vision(build: Callable[..., nn.Module], *arguments: Any, **settings: Any) -> Architecture:
    return Architecture(partial(build, *arguments, num_classes=10, **settings), floats(2, 3, 64, 64), Task(-1))


def text(architecture: str, **settings: Any) -> Architecture:
    return Architecture(partial(small, architecture, **settings), tokens(2, 7), Task(-1))


zoo = torchvision.models
ARCHITECTURES = {
    "albert": text("AlbertForSequenceClassification", embedding_size=16, intermediate_size=64, num_labels=3),
    "bert": text("BertForSequenceClassification", intermediate_size=64, num_labels=3),
    "convnext": vision(timm.create_model, "convnext_atto", depths=(1, 1, 2, 1), drop_path_rate=0.1),
    "gpt2": text("GPT2LMHeadModel", n_positions=32, bos_token_id=0, eos_token_id=0),
    "llama": text("LlamaForCausalLM", intermediate_size=64, num_key_value_heads=1, tie_word_embeddings=True),
    "lraspp": Architecture(
        lambda: FirstOutput(zoo.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=5)),
        floats(2, 3, 64, 64),
        Task(1),
    ),
    "mobilenet3": vision(zoo.mobilenet_v3_small),
    "resnet": vision(timm.create_model, "resnet10t", channels=(16, 32, 64, 128), zero_init_last=False),
    "shufflenet": vision(zoo.shufflenet_v2_x0_5),
    "swin": vision(zoo.SwinTransformer, [4, 4], 16, [2, 2], [2, 2], [4, 4]),
    "vit": vision(timm.create_model, "vit_tiny_patch16_224", img_size=64, depth=2, embed_dim=48),
    "whisper": Architecture(whisper_encoder, floats(2, 80, 40), Task()),
    "wordlstm": Architecture(WordModel, tokens(7, 2), Task(-1, sample_axes={"x": 1})),
}

# A fresh model is exported as it was initialized, so that many of its parameters are equal.
FILES = [
    "albert.dynamo",
    "bert.dynamo.fresh",
    "bert.onnxruntime-extended",
    "bert.torchscript.fresh",
    "convnext.dynamo-training",
    "convnext.onnxslim",
    "gpt2.onnxslim-dynamo",
    "gpt2.torchscript",
    "llama.dynamo",
    "llama.onnxsim",
    "lraspp.dynamo",
    "mobilenet3.dynamo-unoptimized",
    "mobilenet3.torchscript-training",
    "resnet.dynamo-unoptimized",
    "shufflenet.onnxruntime-basic",
    "swin.dynamo",
    "vit.dynamo",
    "vit.onnxsim",
    "whisper.dynamo",
    "wordlstm.torchscript",
]


class Draws(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None) -> Any:
        self.count += "bernoulli" in str(operator) or "dropout" in str(operator)
        return operator(*arguments, **keywords or {})


def export(architecture: Architecture, exporter: Exporter, seed: int | None) -> onnx.ModelProto:
    torch.manual_seed(0)
    model = architecture.build().eval()
    if seed is not None:
        statistics = [value for name, value in model.named_buffers() if ".running_" in name]
        parameters = [value for value in model.parameters() if value.requires_grad]
        for values, change in (statistics, noise(0)), (parameters, noise(seed)):
            for value in values:
                value.data += torch.from_numpy(change(value.shape))
    return exporter(model, torch.from_numpy(architecture.x), architecture.task.sample_axes.get("x") or 0)


def main() -> None:
    for name in FILES:
        kind, way, *fresh = name.split(".")
        architecture, (label, exporter) = ARCHITECTURES[kind], EXPORTERS[way]
        model = architecture.build().train()
        with Draws() as draws:
            model(torch.from_numpy(architecture.x))
        store_export(
            name,
            partial(export, architecture, exporter),
            [architecture.x],
            replace(architecture.task, training=way.endswith("training")),
            exporter=label,
            fresh=bool(fresh),
            source_names=[key for key, value in model.named_parameters() if value.requires_grad],
            source_dropouts=draws.count,
        )


if __name__ == "__main__":
    main()
