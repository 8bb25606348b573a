"""Times a training step from a folder of JPEG files against the same step from arrays.

    ./dev exec python bench/images.py MODEL.onnx

The model is a classifier with one input of [N,3,H,W], such as the ResNet-18 that `./dev bench speed` exports.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

GRADLOOM = os.environ.get("GRADLOOM", "build/bin/gradloom")
WARM_UP = 2


def make_photo(random: np.random.Generator, width: int, height: int) -> Image.Image:
    """Detail at several scales, so that it compresses about as a photograph does."""
    layers = [
        np.asarray(
            Image.fromarray(random.integers(0, 256, (height // grain, width // grain, 3), np.uint8)).resize(
                (width, height)
            )
        )
        for grain in (1, 4, 16, 64)
    ]
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))


def step_seconds(arguments: argparse.Namespace, work: Path, *data: str | Path) -> list[float]:
    log = work / "log.jsonl"
    command = [
        GRADLOOM, "train", arguments.model, "--data", *data, "--loss", "cross-entropy", "--optimizer", "sgd",
        "--batch-size", arguments.batch_size, "--steps", WARM_UP + arguments.steps + 2,
        "--log", log, "--out", work / "trained.onnx",
    ]  # fmt: skip
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    # Nothing is left to load during the last steps.
    return [json.loads(line)["seconds"] for line in log.read_text().splitlines()][WARM_UP:-2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=8, help="that are timed in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photo", type=int, nargs=2, default=[500, 375], metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()

    port = onnx.load(arguments.model, load_external_data=False).graph.input[0]
    height, width = (axis.dim_value or 224 for axis in port.type.tensor_type.shape.dim[2:])
    samples = 2 * arguments.batch_size
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for number in range(samples):
            folder = work / "photos" / str(number % 2)
            folder.mkdir(parents=True, exist_ok=True)
            make_photo(random, *arguments.photo).save(folder / f"{number}.jpg", quality=90)
        file_bytes = statistics.mean(path.stat().st_size for path in work.glob("photos/*/*"))
        pixels = random.random((samples, 3, height, width), np.float32)
        np.save(work / "pixels.npy", pixels)
        np.save(work / "labels.npy", np.arange(samples) % 2)

        options = ["--image-size", f"{height},{width}", "--normalize", "imagenet", "--random-crop", "--random-flip"]
        from_arrays, from_folder = [], []
        for _ in range(arguments.rounds):
            from_arrays += step_seconds(
                arguments, work, f"{port.name}={work}/pixels.npy", "--data", f"target={work}/labels.npy"
            )
            from_folder += step_seconds(arguments, work, work / "photos", *options)

    arrays, images = statistics.median(from_arrays), statistics.median(from_folder)
    print(f"arrays {1000 * arrays:.0f} ms; JPEG files of {file_bytes / 1000:.0f} kB {1000 * images:.0f} ms")
    print(f"ratio {images / arrays:.3f}")


if __name__ == "__main__":
    main()
