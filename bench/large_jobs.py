"""Jobs that fill a GPU. Their batches here are those of the export, and gpu.py gives them larger ones."""

from torch import nn
from workload import Logits, Workload, images, sentences, text


def resnet50() -> nn.Module:
    from transformers import ResNetConfig, ResNetForImageClassification

    return Logits(ResNetForImageClassification(ResNetConfig(num_labels=1000)), "pixel_values")


def bert_base() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, num_labels=2)
    return Logits(BertForSequenceClassification(config), "input_ids", "attention_mask")


def gpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    return Logits(GPT2LMHeadModel(config), "input_ids")


def vit_base() -> nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    return Logits(ViTForImageClassification(ViTConfig(num_labels=1000)), "pixel_values")


def llama_lora() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=32000, hidden_size=2048, num_hidden_layers=8, num_attention_heads=32, num_key_value_heads=4,
        intermediate_size=5632, use_cache=False,
    )  # fmt: skip
    return Logits(LlamaForCausalLM(config), "input_ids")


LARGE_JOBS = {
    "resnet50": Workload(resnet50, images((3, 224, 224), 1000), 2, "sgd", 1e-3),
    "bert-base": Workload(bert_base, sentences(512, 30522, 2), 2, exporter="dynamo"),
    "gpt2": Workload(gpt2, text(1024, 50257), 2, exporter="dynamo"),
    "vit-base": Workload(vit_base, images((3, 224, 224), 1000), 2, exporter="dynamo"),
    "llama-lora": Workload(llama_lora, text(1024, 32000), 2, exporter="dynamo", lora=16),
}
