"""Fine-tunes two published models as they come, and checks the results with ONNX Runtime.

The models are Xenova/all-MiniLM-L6-v2 and distilbert/distilgpt2 from huggingface.co. In an environment that has
`pip install optimum-onnx onnxruntime`:

    python bench/published.py WORK_FOLDER
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Arrays = dict[str, NDArray[Any]]

PROGRAM = Path(__file__).parents[1] / "build/bin/gradloom"
STEPS = 8
LENGTH = 8
SENTENCES = [
    "The weaver sets the warp before the first thread crosses it.",
    "A gradient points the way that the loss rises fastest.",
    "Rain fell on the harbour all through the night and the morning.",
    "She counted the steps to the top of the old tower.",
]


def tokenize(tokenizer_file: str, length: int) -> NDArray[np.int64]:
    tokenizer = Tokenizer.from_file(tokenizer_file)
    return np.array([tokenizer.encode(sentence).ids[:length] for sentence in SENTENCES])


def run(model: Path, inputs: Arrays) -> list[NDArray[Any]]:
    return list(onnxruntime.InferenceSession(model).run(None, inputs))


def fine_tune(name: str, model: Path, data: Arrays, all_inputs: Arrays, loss: str, folder: Path) -> bool:
    """Trains on `data`, and gives ONNX Runtime `all_inputs`. Returns whether all went as it should."""
    arrays, log, trained = folder / "data.npz", folder / "log.jsonl", folder / "trained.onnx"
    np.savez(arrays, allow_pickle=False, **data)
    command = [str(PROGRAM), "train", str(model), f"--data={arrays}", f"--loss={loss}", f"--out={trained}"]
    command.append("--threads=1")
    before = run(model, all_inputs)

    subprocess.run([*command, "--steps=0"], check=True)
    is_same = all(np.array_equal(old, new) for old, new in zip(before, run(trained, all_inputs), strict=True))

    subprocess.run([*command, f"--steps={STEPS}", "--lr=5e-5", f"--log={log}"], check=True)
    steps = [json.loads(line) for line in log.read_text().splitlines()]
    has_changed = not np.array_equal(before[0], run(trained, all_inputs)[0])
    first, last = steps[0]["loss"], steps[-1]["loss"]
    print(
        f"{name}: loss {first:.4f} to {last:.4f} in {STEPS} steps of {min(step['seconds'] for step in steps):.2f} s; "
        f"after 0 steps the outputs are {'identical' if is_same else 'DIFFERENT'}"
    )
    return is_same and has_changed and last < first


def encoder(folder: Path) -> bool:
    """Each sentence learns to be embedded as the next one is."""
    name = "Xenova/all-MiniLM-L6-v2"
    model = Path(hf_hub_download(name, "onnx/model.onnx"))
    ids = tokenize(hf_hub_download(name, "tokenizer.json"), LENGTH)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    target = np.roll(run(model, inputs)[0], 1, axis=0)
    return fine_tune(name, model, {"input_ids": ids, "target": target}, inputs, "cosine", folder)


def decoder(folder: Path) -> bool:
    """Predicts each next token, from a file that has cache inputs."""
    name = "distilbert/distilgpt2"
    export = folder / "distilgpt2"
    if not (export / "model.onnx").exists():
        optimum = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        subprocess.run([*optimum, f"--model={name}", "--task=text-generation-with-past", str(export)], check=True)
    tokens = tokenize(str(export / "tokenizer.json"), LENGTH + 1)
    ids = tokens[:, :-1]
    inputs: Arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.indices(ids.shape)[1]}
    empty = np.zeros((len(ids), 12, 0, 64), np.float32)
    inputs |= {f"past_key_values.{layer}.{kind}": empty for layer in range(6) for kind in ("key", "value")}
    data = {"input_ids": ids, "target": tokens[:, 1:]}
    return fine_tune(name, export / "model.onnx", data, inputs, "cross-entropy", folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the export and the trained models, about 1 GB")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    results = [encoder(folder), decoder(folder)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
