"""Writes the small models and data that the manual's examples use: make_samples.py FOLDER

Everything is drawn from one seed, and the models are untrained. It needs NumPy, onnx and Pillow.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image

rng = np.random.default_rng(0)
ROWS, COLUMNS = np.mgrid[:16, :16]


def layer(name: str, *shape: int) -> dict[str, NDArray[Any]]:
    """A weight of this shape and its bias, from the range that PyTorch draws them from."""
    bound = np.prod(shape[1:]) ** -0.5
    return {f"{name}.weight": rng.uniform(-bound, bound, shape), f"{name}.bias": rng.uniform(-bound, bound, shape[0])}


def save_model(path: Path, graph: str, tensors: dict[str, NDArray[Any]], has_record: bool = True) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype("f"), k) for k, v in tensors.items())
    if has_record:  # as gradloom.export writes one
        record = {"version": 1, "parameters": [name for name in tensors if "running" not in name]}
        onnx.helper.set_model_props(model, {"gradloom.record": json.dumps(record)})
    onnx.save(model, path)


def stripes(direction: NDArray[Any]) -> NDArray[Any]:
    """A noisy 16 x 16 picture, with values from 0 to 1, of waves along the direction."""
    waves = np.sin(direction * rng.uniform(0.8, 1.6) + rng.uniform(0, 6.3))
    picture: NDArray[Any] = np.clip(0.5 + 0.3 * waves + rng.normal(0, 0.15, waves.shape), 0, 1)
    return picture


def save_picture(path: Path, pixels: NDArray[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def classifier(folder: Path) -> None:
    """The tutorial's network, arrays of three kinds of stripes, and folders of two other kinds."""
    graph = """classifier (float[batch,1,16,16] image) => (float[batch,3] output) <float ratio = {0.1}> {
        [conv1] a = Conv <pads = [1, 1, 1, 1]> (image, "conv1.weight", "conv1.bias")
        [norm] b = BatchNormalization (a, "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var")
        [relu1] c = Relu (b)
        [conv2] d = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (c, "conv2.weight", "conv2.bias")
        [relu2] e = Relu (d)
        [pool] f = GlobalAveragePool (e)
        [flatten] g = Flatten (f)
        [dropout] h = Dropout (g, ratio)
        [fc] output = Gemm <transB = 1> (h, "fc.weight", "fc.bias")
    }"""
    norm = {"norm.weight": np.ones(8), "norm.bias": np.zeros(8)}
    norm |= {"norm.running_mean": np.zeros(8), "norm.running_var": np.ones(8)}
    tensors = layer("conv1", 8, 1, 3, 3) | norm | layer("conv2", 16, 8, 3, 3) | layer("fc", 3, 16)
    save_model(folder / "model.onnx", graph, tensors)

    for name, count in ("train", 960), ("test", 240):
        labels = rng.integers(3, size=count)
        images = np.stack([stripes([ROWS, COLUMNS, ROWS + COLUMNS][label]) for label in labels])
        np.savez(folder / f"{name}.npz", image=images[:, None].astype("f"), target=labels)
    for name, direction in ("falling", ROWS - COLUMNS), ("rising", ROWS + COLUMNS):
        for i in range(100):
            save_picture(folder / f"photos/{name}/{i:03}.png", 255 * stripes(direction))
    for name, direction in ("a", ROWS - COLUMNS), ("b", ROWS + COLUMNS):
        save_picture(folder / f"new-photos/{name}.png", 255 * stripes(direction))


def segmenter(folder: Path) -> None:
    """Pictures of a bright disc, and masks that are 1 on the disc."""
    graph = """segmenter (float[batch,1,16,16] image) => (float[batch,2,16,16] output) {
        a = Conv <pads = [1, 1, 1, 1]> (image, "conv.weight", "conv.bias")
        b = Relu (a)
        output = Conv (b, "head.weight", "head.bias")
    }"""
    save_model(folder / "segmenter.onnx", graph, layer("conv", 8, 1, 3, 3) | layer("head", 2, 8, 1, 1))
    for i in range(80):
        disc = np.hypot(ROWS - rng.uniform(4, 12), COLUMNS - rng.uniform(4, 12)) < 5
        save_picture(folder / f"scans/{i:03}.png", 100 * disc + rng.uniform(0, 150, disc.shape))
        save_picture(folder / f"masks/{i:03}.png", disc)


def table_model(folder: Path) -> None:
    """Made-up measurements of three species."""
    graph = """table (float[batch,2] features) => (float[batch,3] output) {
        output = Gemm <transB = 1> (features, "fc.weight", "fc.bias")
    }"""
    save_model(folder / "table.onnx", graph, layer("fc", 3, 2))
    centres = {"daisy": (1, 1), "poppy": (3, 3), "tulip": (5, 1)}
    rows = ["id,length,width,species"]
    for i, species in enumerate(list(centres) * 50):
        length, width = rng.normal(centres[species], 0.4)
        rows.append(f"{i + 1},{length:.2f},{width:.2f},{species}")
    (folder / "flowers.csv").write_text("\n".join(rows) + "\n")


def language_model(folder: Path) -> None:
    """It predicts a token from the one before. The tokens mostly count upwards."""
    graph = """language (int64[batch,length] input_ids) => (float[batch,length,32] logits) {
        [embed] a = Gather ("embed.weight", input_ids)
        [up] b = MatMul (a, "up.weight")
        [gelu] c = Gelu (b)
        [down] d = MatMul (c, "down.weight")
        [head] logits = MatMul (d, "head.weight")
    }"""
    shapes = {"embed": (32, 32), "up": (32, 64), "down": (64, 32), "head": (32, 32)}
    save_model(folder / "language.onnx", graph, {f"{k}.weight": rng.normal(0, 0.2, v) for k, v in shapes.items()})
    np.save(folder / "tokens.npy", np.cumsum(rng.choice([1, 2], 8193, p=[0.9, 0.1])) % 32)


def doubtful_model(folder: Path) -> None:
    """It has no record, and its last weight could be a parameter or a fixed ramp."""
    graph = """doubtful (float[batch,2] features) => (float[batch,1] output) {
        a = Gemm <transB = 1> (features, "fc.weight", "fc.bias")
        b = Softmax (a)
        output = MatMul (b, "bins.weight")
    }"""
    tensors = layer("fc", 16, 2) | {"bins.weight": np.arange(16)[:, None]}
    save_model(folder / "doubtful.onnx", graph, tensors, has_record=False)
    features = rng.normal(size=(64, 2)).astype("f")
    np.savez(folder / "points.npz", features=features, target=8 + features[:, :1])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for write in classifier, segmenter, table_model, language_model, doubtful_model:
        write(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: make_samples.py FOLDER")
    main(Path(sys.argv[1]))
