"""The six training jobs that speed and memory are measured on.

Transformers is imported only where it is used, so that it does not count towards the other jobs' memory.
"""

from other_jobs import OTHER_JOBS
from torch import nn
from workload import Logits, Workload, images, sentences, text


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    )


def convnet() -> nn.Module:
    def block(n_in: int, n_out: int) -> list[nn.Module]:
        return [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*block(1, 32), *block(32, 64), *head)


def resnet18() -> nn.Module:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
    return Logits(ResNetForImageClassification(config), "pixel_values")


def mobilenetv2() -> nn.Module:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(tf_padding=False, classifier_dropout_prob=0.0, num_labels=1000)
    net = MobileNetV2ForImageClassification(config)
    for block in net.mobilenet_v2.layer:
        if block.use_residual:  # damped, or the fresh network magnifies rounding too much to compare runs
            nn.init.constant_(block.reduce_1x1.normalization.weight, 0.1)
    return Logits(net, "pixel_values")


def minilm() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536,
        hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, num_labels=2,
    )  # fmt: skip
    return Logits(BertForSequenceClassification(config), "input_ids", "attention_mask")


def distilgpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    return Logits(GPT2LMHeadModel(config), "input_ids")


JOBS = {
    "mlp": Workload(mlp, images((1, 28, 28), 10), 128, lr=1e-3),
    "convnet": Workload(convnet, images((1, 28, 28), 10), 128, lr=1e-3),
    "resnet18": Workload(resnet18, images((3, 224, 224), 1000), 8, "sgd", 1e-3),
    "mobilenetv2": Workload(mobilenetv2, images((3, 224, 224), 1000), 8, "sgd", 1e-5),
    "minilm": Workload(minilm, sentences(128, 30522, 2), 16, exporter="dynamo"),
    "distilgpt2": Workload(distilgpt2, text(256, 50257), 2, exporter="dynamo"),
}
ALL_JOBS = JOBS | OTHER_JOBS
