"""Fine-tunes a pretrained ResNet-18 on a folder of images, and labels another folder with it."""

import argparse
import gzip
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "fashion_mnist"))
sys.path.append(str(Path(__file__).parents[2] / "python"))
import dataset
from gradloom import export

CLASSES = {1: "trouser", 3: "dress", 7: "sneaker", 8: "bag", 9: "ankle boot"}
IMAGES_PER_CLASS = 60


def export_resnet(path: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export(model, torch.zeros(1, 3, 224, 224), path, dynamic_axes={"x": [2, 3]})


def write_sample_folders(work: Path) -> None:
    """Leaves photos/CLASS/*.png and unlabelled/*.png, from Fashion-MNIST."""
    source = dataset.fetch()
    images = np.frombuffer(gzip.decompress((source / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((source / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    (work / "unlabelled").mkdir(exist_ok=True)
    for label, name in CLASSES.items():
        (work / "photos" / name).mkdir(parents=True, exist_ok=True)
        spare, *kept = images.reshape(-1, 28, 28)[labels == label][: IMAGES_PER_CLASS + 1]
        Image.fromarray(spare).save(work / "unlabelled" / f"some {name}.png")
        for number, pixels in enumerate(kept):
            Image.fromarray(pixels).save(work / "photos" / name / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder with a subfolder for each class; by default a sample")
    parser.add_argument("--image-size", type=int, default=64, help="224 suits photographs")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--gradloom", type=Path, default=Path("build/bin/gradloom"))
    parser.add_argument("--work", type=Path, default=Path("build/image_classifier"), help="the folder to write to")
    arguments = parser.parse_args()
    work: Path = arguments.work
    work.mkdir(parents=True, exist_ok=True)
    export_resnet(work / "resnet18.onnx")
    if arguments.photos:
        photos = unlabelled = shlex.quote(str(arguments.photos.resolve()))
    else:
        write_sample_folders(work)
        photos, unlabelled = "photos", "unlabelled"

    def gradloom(command: str) -> None:
        print(f"\n$ gradloom {command}", flush=True)
        subprocess.run([arguments.gradloom.resolve(), *shlex.split(command)], cwd=work, check=True)

    gradloom(
        f"train resnet18.onnx --data {photos} --new-head --image-size {arguments.image_size} --normalize imagenet"
        " --random-crop --random-flip --val-split 0.2 --loss cross-entropy"
        f" --batch-size 16 --drop-last --lr 3e-3 --schedule cosine --epochs {arguments.epochs} --out tuned.onnx"
    )
    gradloom(f"run tuned.onnx --data {unlabelled} --out predictions.csv")
    print(*(work / "predictions.csv").read_text().splitlines()[:6], sep="\n")


if __name__ == "__main__":
    main()
