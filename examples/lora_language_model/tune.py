"""Teaches distilgpt2 the style of a text file with LoRA, and lets it write before and after, in ONNX Runtime."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
from gradloom import export

MODEL = "distilbert/distilgpt2"
GRADLOOM = Path(__file__).resolve().parents[2] / "build/bin/gradloom"
SEQUENCE_LENGTH = 128
WRITTEN_TOKENS = 30


class Logits(torch.nn.Module):
    """Token ids in, and the scores of each next token out."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False).logits


def write_tokens(text: Path, tokenizer: PreTrainedTokenizerBase, train: Path, validation: Path) -> None:
    """The last tenth of the text is kept for validation."""
    tokens = np.array(tokenizer.encode(text.read_text(encoding="utf-8"), verbose=False), np.uint16)
    held = max(len(tokens) // 10, SEQUENCE_LENGTH + 1)
    if len(tokens) < 2 * held:
        sys.exit(f"{text} has {len(tokens)} tokens; expected at least {2 * held}")
    np.save(train, tokens[:-held])
    np.save(validation, tokens[-held:])


def gradloom(*arguments: object) -> None:
    command = [str(part) for part in (GRADLOOM, *arguments)]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(f"gradloom {arguments[0]} failed with status {status}")


def continuation(model: Path, tokenizer: PreTrainedTokenizerBase, prompt: str) -> str:
    """Takes the likeliest token each time."""
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    tokens = tokenizer.encode(prompt)
    for _ in range(WRITTEN_TOKENS):
        (logits,) = session.run(None, {"input_ids": np.array([tokens], np.int64)})
        tokens.append(int(logits[0, -1].argmax()))
    return str(tokenizer.decode(tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=200, help="updates, of two sequences each")
    parser.add_argument("--prompt", default="You may", help="what the models continue")
    parser.add_argument("--folder", type=Path, default=Path("build/lora_language_model"), help="for all that is made")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    base, tuned = folder / "distilgpt2.onnx", folder / "tuned.onnx"
    train, validation = folder / "train.npy", folder / "validation.npy"

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    write_tokens(arguments.text, tokenizer, train, validation)
    if not base.exists():
        export(Logits(), torch.zeros(1, SEQUENCE_LENGTH, dtype=torch.int64), base)

    task = ["--sequence-length", SEQUENCE_LENGTH, "--loss", "cross-entropy", "--batch-size", 2]
    lora = ["--lora", 8, "--lora-alpha", 16, "--save-adapter", folder / "adapter.safetensors"]
    recipe = ["--lr", 1e-3, "--schedule", "cosine", "--warmup", arguments.steps // 10, "--steps", arguments.steps]
    gradloom("eval", base, "--tokens", validation, *task)
    gradloom("train", base, "--tokens", train, *task, *lora, *recipe, "--out", tuned)
    gradloom("eval", tuned, "--tokens", validation, *task)
    for model in (base, tuned):
        print(f"\n{model}: {continuation(model, tokenizer, arguments.prompt)!r}")


if __name__ == "__main__":
    main()
