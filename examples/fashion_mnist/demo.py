"""Trains a convolutional network on Fashion-MNIST, and checks the trained file in ONNX Runtime.

Run it with `./dev demo`.
"""

import gzip
import shlex
import subprocess
import sys
from pathlib import Path

import dataset
import numpy as np
import onnx
import onnxruntime
from make_model import make_model
from numpy.typing import NDArray

GRADLOOM = Path("build/bin/gradloom")
UNTRAINED = Path("build/demo/untrained.onnx")
TRAINED = Path("build/demo/trained.onnx")
LEAST_ACCURACY = 0.9


def gradloom(*arguments: str | Path) -> None:
    command = [str(part) for part in (GRADLOOM, *arguments)]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(f"gradloom {arguments[0]} failed with status {status}")


def data_options(option: str, images: Path, labels: Path) -> list[str]:
    return [option, f"image={images}", option, f"target={labels}"]


def read_idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def onnxruntime_accuracy(model: Path, images: Path, labels: Path) -> float:
    onnxruntime.set_default_logger_severity(3)  # it remarks on the constant that used to switch Dropout on
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    batches = np.array_split(read_idx(images)[:, np.newaxis].astype(np.float32), 40)
    logits = np.concatenate([session.run(None, {"image": batch})[0] for batch in batches])
    return float(np.mean(logits.argmax(axis=1) == read_idx(labels)))


def main() -> None:
    print(dataset.CREDIT, flush=True)
    folder = dataset.fetch()
    train = folder / dataset.TRAIN_IMAGES, folder / dataset.TRAIN_LABELS
    test = folder / dataset.TEST_IMAGES, folder / dataset.TEST_LABELS
    UNTRAINED.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(), UNTRAINED)

    data = [*data_options("--data", *train), *data_options("--val", *test)]
    loss = ["--loss", "cross-entropy"]
    recipe = ["--batch-size", "128", "--epochs", "3", "--schedule", "cosine"]
    gradloom("train", UNTRAINED, *data, *loss, *recipe, *sys.argv[1:], "--out", TRAINED)
    gradloom("eval", TRAINED, *data_options("--data", *test), *loss, "--json")

    accuracy = onnxruntime_accuracy(TRAINED, *test)
    print(f"\nONNX Runtime runs {TRAINED} with a test accuracy of {accuracy:.2%}.")
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"Expected at least {LEAST_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
