"""Folders of images, against Pillow."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

CLASSIFIER = "g (float[N,3,4,4] x) => (float[N,3] y) { p = GlobalAveragePool(x)  f = Flatten(p)  y = MatMul(f, w) }"
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def identity(cli, shape, element="uint8"):
    cli.model(f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")


def expected(path, size, resize=None, mode="RGB"):
    """torchvision's Resize and CenterCrop."""
    image = ImageOps.exif_transpose(Image.open(path)).convert(mode)
    width, height = (length * (resize or size) // min(image.size) for length in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return np.array(image.resize((width, height), Image.BILINEAR))[top : top + size, left : left + size]


@pytest.fixture
def colours(cli):
    cli.model(CLASSIFIER, w=np.zeros((3, 3), np.float32))
    for name, colour in COLOURS.items():
        for number in range(4):
            save(Image.new("RGB", (6 + number, 8), colour), f"photos/{name}/{number}.png")


@pytest.mark.parametrize(("height", "width", "resize"), [(37, 50, None), (61, 23, 20), (5, 7, None), (16, 16, None)])
def test_resizing_gives_pillow_s_pixels(cli, height, width, resize):
    identity(cli, "N,16,16,3")
    save(noise(height, width), "in/a.png")
    y = cli.run(f"--resize {resize}" if resize else "", data="in")["y"]
    assert np.array_equal(y[0], expected("in/a.png", 16, resize))


@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "L")])
def test_every_kind_of_image_is_converted_as_pillow_does(cli, channels, mode):
    identity(cli, f"N,16,16,{channels}")
    image = Image.fromarray(noise(24, 30, 4))
    for kind in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        save(image.convert(kind), f"in/{kind}.png")
    for kind in ["L", "RGB", "CMYK"]:
        save(image.convert(kind), f"in/{kind}.JPG")
    save(image.convert("RGB"), "in/progressive.jpeg", progressive=True)
    save(image, "in/misnamed.jpg", format="PNG")
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = turn
        for extension in ["jpg", "png"]:
            save(image.convert("RGB"), f"in/turn{turn}.{extension}", exif=exif)
    for path, y in zip(sorted(Path("in").iterdir()), cli.run(data="in")["y"], strict=True):
        assert np.array_equal(y.squeeze(), expected(path, 16, mode=mode)), path


@pytest.mark.parametrize("turn", [1, 3, 6])
def test_a_large_jpeg_is_decoded_small_to_nearly_the_same_pixels(cli, turn):
    exif = Image.Exif()
    exif[0x112] = turn
    identity(cli, "N,32,32,3")
    save(Image.fromarray(noise(12, 16)).resize((803, 601), Image.BICUBIC), "in/a.jpg", exif=exif)
    assert np.abs(cli.run(data="in")["y"][0].astype(int) - expected("in/a.jpg", 32)).mean() < 2


def test_normalising_and_an_open_size(cli):
    identity(cli, "N,3,H,W", "float")
    save(noise(20, 30), "in/a.png")
    cli.fails("run model.onnx --data in --out out.npz", "'x'", "--image-size")
    y = cli.run("--image-size 8 --normalize imagenet", data="in")["y"][0].transpose(1, 2, 0)
    want = (expected("in/a.png", 8) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(y, want, atol=1e-6)
    y = cli.run("--image-size 8,5 --stretch --pixel-max 255", data="in")["y"][0].transpose(1, 2, 0)
    assert np.array_equal(y, Image.open("in/a.png").resize((5, 8), Image.BILINEAR))
    cli.fails("run model.onnx --data in --image-size 8 --mean 1,2 --out out.npz", "--mean has 2 values")


@pytest.mark.usefixtures("colours")
def test_a_trained_model_remembers_its_classes_and_preprocessing(cli):
    for stray in ["photos/.DS_Store", "photos/README.txt", "photos/red/._0.png", "photos/red/Thumbs.db"]:
        Path(stray).write_text("no image")
    trained = cli.train("--loss cross-entropy --lr 0.3 --epochs 5 --mean 0.5 --std 0.25", data="photos")
    assert "'README.txt' and 1 more" in trained.stderr
    (entry,) = onnx.load("trained.onnx").metadata_props
    assert json.loads(entry.value)["classes"] == list(COLOURS)

    save(Image.new("RGB", (9, 9), COLOURS["red"]), "few/Red/deep/=a.png")
    assert cli.eval("--loss cross-entropy", "trained.onnx", "few")["accuracy"] == 1
    cli("run trained.onnx --data few/Red/deep --out table.csv")
    (row,) = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert (row["file"], row["prediction"]) == ("'=a.png", "red")
    odds = np.exp([2, -2, -2] @ trained.weights["w"])
    np.testing.assert_allclose([float(row[f"probability_{name}"]) for name in COLOURS], odds / odds.sum(), rtol=1e-4)

    Path("few/Red").rename("few/pink")
    cli.fails("eval trained.onnx --data few --loss cross-entropy", "few/pink", "'blue', 'green', 'red'")


@pytest.mark.usefixtures("colours")
def test_a_new_head_takes_the_folder_s_classes(cli):
    cli.train("--loss cross-entropy", data="photos")
    Path("trained.onnx").rename("first.onnx")
    Path("photos/red").rename("photos/blue/red")
    Path("photos/green").rename("photos/lime")
    assert cli.train("--loss cross-entropy --new-head --val photos", "first.onnx", "photos").weights["w"].shape == (
        3,
        2,
    )
    assert json.loads(onnx.load("trained.onnx").metadata_props[0].value)["classes"] == ["blue", "lime"]


@pytest.mark.usefixtures("colours")
def test_validation_data_is_numbered_as_the_training_data(cli):
    save(Image.new("RGB", (9, 9), COLOURS["red"]), "few/red/a.png")
    log = cli.train("--loss cross-entropy --lr 0.3 --steps 5 --val few", data="photos").log
    assert log[-1]["val_loss"] == pytest.approx(cli.eval("--loss cross-entropy", "trained.onnx", "few")["loss"])
    assert log[-1]["val_loss"] < 0.2


@pytest.mark.parametrize("option", ["--random-crop", "--random-crop --crop-scale 1", "--random-flip"])
def test_augmentation_is_seeded_and_spares_validation(cli, option):
    cli.model(
        "g (float[N,3,4,4] x) => (float[N,2] y) { f = Flatten(x)  y = MatMul(f, w) }",
        w=noise(48, 2, 1)[..., 0] / np.float32(99),
    )
    for number in range(8):
        save(noise(8, 12, seed=number), f"in/{number % 2}/{number}.png")

    def train(options):
        log = cli.train(
            f"--loss cross-entropy --lr 0 --epochs 3 --no-shuffle --val-split 0.25 {options}", data="in"
        ).log
        return [[line[key] for line in log if key in line] for key in ["loss", "val_loss"]]

    losses, validation = train(option)
    assert len(set(losses)) == 3
    assert train(option)[0] == losses
    assert train(f"{option} --seed 1")[0] != losses
    assert train("")[1] == validation


@pytest.mark.usefixtures("colours")
@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "bmp", "tiff", "gif", "ppm"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-200], lambda b: b"", lambda b: b"<html>", lambda b: b[:700] + b[-12:]]
)
def test_a_corrupt_image_is_named(cli, extension, damage):
    path = Path(f"photos/red/bad.{extension}")
    save(noise(64, 64), path)
    path.write_bytes(damage(path.read_bytes()))
    cli.fails("train model.onnx --data photos --loss cross-entropy --out out.onnx", str(path))


@pytest.mark.usefixtures("colours")
def test_folders_that_name_no_classes(cli):
    cli.fails(
        "eval model.onnx --data photos/red --loss cross-entropy", "photos/red", "a folder of images for each class"
    )
    Path("photos/empty").mkdir()
    cli.fails("eval model.onnx --data photos --loss cross-entropy", "photos/empty", "--classes")
    assert cli.eval("--loss cross-entropy --classes blue,green,red", data="photos")["loss"] == pytest.approx(np.log(3))
