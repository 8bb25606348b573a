"""Masks, which follow their images, the Dice loss and mean IoU."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pytest import approx
from test_images import noise, save

PAIR = "image=images --data target=masks"
AUGMENT = "--random-crop --random-flip --trainable w --lr 0 --batch-size 1 --epochs 3"


def labels_of(cli, height, width, options="", data=PAIR):
    """The target as the loss gets it, which is the gradient of its product with the output."""
    cli.model(
        f"g (float[N,1,{height},{width}] image) => (float[N,1,{height},{width}] y) {{ y = Mul(image, w) }}", w=[1.0]
    )
    return cli.grad(f"--loss dot --wrt image {options}", data=data)["image"][:, 0]


def write_png(path, values, depth, is_palette):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    bits = (values[..., None] >> np.arange(depth)[::-1] & 1).reshape(len(values), -1)
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in bits)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *values.shape[::-1], depth, 3 * is_palette, 0, 0, 0))
    palette = chunk(b"PLTE", noise(1, 256)[:, : 2**depth].tobytes()) + chunk(b"tRNS", b"\0") if is_palette else b""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + palette + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def test_a_masks_grey_value_or_palette_index_is_its_label(cli):
    expected = []
    kinds = [(depth, False) for depth in (1, 2, 4, 8, 16)] + [(depth, True) for depth in (1, 2, 4, 8)]
    for index, (depth, is_palette) in enumerate(kinds):
        expected.append(np.random.default_rng(index).integers(0, 2**depth, (5, 7)))
        write_png(f"masks/{index}.png", expected[-1], depth, is_palette)
        save(noise(5, 7), f"images/{index}.jpg")
    expected.append(noise(5, 7)[..., 0])
    save(np.dstack([expected[-1]] * 3 + [noise(5, 7, 1, seed=1)]), "masks/grey.png")
    save(noise(5, 7), "images/more/grey.png")
    assert np.array_equal(labels_of(cli, 5, 7), expected)


@pytest.mark.parametrize(("suffix", "cause"), [("gif", "the label 1 has one colour in"), ("png", "but for its alpha")])
def test_masks_whose_stored_values_are_not_their_labels_are_refused(cli, suffix, cause):
    for label in (1, 2):
        mask = np.zeros((16, 16), "u1")
        mask[:8] = label
        # Pillow numbers each GIF's colours afresh.
        save(mask if suffix == "gif" else np.dstack([0 * mask] * 3 + [mask]), f"masks/{label}.{suffix}")
        save(noise(16, 16), f"images/{label}.png")
    cli.model("g (float[N,1,16,16] image) => (float[N,1,16,16] y) { y = Mul(image, w) }", w=[1.0])
    assert cause in cli(f"eval model.onnx --loss mse --data {PAIR}", status=1).stderr


@pytest.mark.parametrize(
    ("options", "resized", "top", "left"),
    [("", (8, 13), 0, 4), ("--resize 10", (10, 16), 1, 5), ("--stretch", (8, 6), 0, 0)],
)
def test_a_mask_is_resized_and_cut_as_pillow_picks(cli, options, resized, top, left):
    mask = noise(21, 35)[..., 0]
    save(noise(21, 35), "images/a.png")
    save(mask, "masks/a.png")
    np.save("masks.npy", mask[None, None].astype("f") / 4)
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(resized, mask.shape, strict=True))
    expected = mask[rows][:, columns][top : top + 8, left : left + 6]
    assert np.array_equal(labels_of(cli, 8, 6, options)[0], expected)
    assert np.array_equal(labels_of(cli, 8, 6, options, "image=images --data target=masks.npy")[0], expected / 4)


def test_a_mask_fits_its_image_once_that_is_upright(cli):
    exif = Image.Exif()
    exif[0x112] = 6
    for name in ("a.jpg", "b.png"):
        save(noise(7, 5), f"images/{name}", exif=exif)
        save(noise(5, 7)[..., 0], f"masks/{name[0]}.png")
    assert np.array_equal(labels_of(cli, 5, 7), [noise(5, 7)[..., 0]] * 2)


def ramps(height, width):
    """Pixels that tell their row and their column."""
    rows, columns = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
    return np.dstack([rows, columns, columns]).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("sample", "size", "target"),
    [
        ("3,32,48", (80, 100), ramps(80, 100).transpose(2, 0, 1)),
        ("32,48,3", (80, 100), ramps(80, 100)),
        ("3,32,48", (64, 96), ramps(32, 48).transpose(2, 0, 1)),
    ],
)
def test_an_array_follows_its_images_crop_and_flip(cli, sample, size, target):
    cli.model(f"g (float[N,{sample}] image) => (float[N,{sample}] y) {{ y = Mul(image, w) }}", w=[1.0])
    for index in range(4):
        save(ramps(*size), f"images/{index}.png")
    np.save("target.npy", np.stack([target] * 4) / 255)
    data = "images --data target=target.npy"
    trained = cli.train(f"--loss l1 {AUGMENT} --val-split 0.25", data=data)
    assert max(line.get("loss", line.get("val_loss")) for line in trained.log) < 0.01
    assert len(set(trained.losses)) > 4


def test_masks_for_an_input_follow_their_images(cli):
    cli.model(
        """g (float[N,1,16,24] image, int64[N,16,24] labels) => (float y) <int64[1] one = {1}> {
            c = Cast<to = 1>(labels)  u = Unsqueeze(c, one)  p = Mul(image, w)  d = Sub(p, u)  a = Abs(d)
            y = ReduceMean<keepdims = 0>(a) }""",
        w=[255.0],
    )
    for index in range(4):
        for folder in ("images", "masks"):
            save(ramps(60, 70 + index)[..., 1], f"{folder}/{index % 2}/{index // 2}.png")
    losses = cli.train(f"--loss model {AUGMENT}", data="images --data labels=masks").losses
    assert max(losses) < 2
    assert len(set(losses)) > 4


@pytest.mark.parametrize(
    ("path", "pixels", "words"),
    [
        ("images/b.png", noise(4, 6), ["images/b.png has no mask"]),
        ("masks/b.png", noise(4, 6)[..., 0], ["masks/b.png has no image"]),
        ("images/a.jpg", noise(4, 6), ["images/a.jpg and images/a.png"]),
        ("masks/more/a.png", noise(4, 6)[..., 0], ["masks/a.png and masks/more/a.png"]),
        ("masks/a.png", noise(4, 6), ["masks/a.png", "a colour"]),
        ("masks/a.png", noise(6, 4)[..., 0], ["masks/a.png is 6x4", "images/a.png is 4x6"]),
        ("masks/a.png", np.full((4, 6), 255, np.uint8), ["holds 255", "a.png of masks"]),
    ],
)
def test_a_wrong_pair_is_named(cli, path, pixels, words):
    cli.model("g (float[N,3,4,6] image) => (float[N,3,4,6] y) { y = Mul(image, w) }", w=[1.0])
    save(noise(4, 6), "images/a.png")
    save(np.zeros((4, 6), np.uint8), "masks/a.png")
    save(pixels, path)
    cli.fails(f"train model.onnx --data {PAIR} --loss dice --trainable w --out out.onnx", *words)


def test_a_target_that_cannot_follow_is_refused(cli):
    cli.model("g (float[N,3,8,8] image) => (float[N,3,8,8] y) { y = Mul(image, w) }", w=[1.0])
    save(noise(16, 24), "images/a.png")
    command = "train model.onnx --loss mse --trainable w --out out.onnx --data images --data"
    for side, option, words in [(8, "--random-crop", "only the centre"), (4, "--random-flip", "proportions")]:
        np.save("target.npy", np.zeros((1, 3, side, side), "f"))
        cli.fails(f"{command} target=target.npy {option}", "'target'", words)
    save(noise(16, 24)[..., 0], "masks/a.jpg")
    cli.fails(f"{command} target=masks", "masks/a.jpg", "PNG")


def scene(cli, classes):
    """Sample 1 is wholly ignored. Class 3, if there is one, is neither labelled nor predicted."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7, classes, 5, 6))
    x[:, 3:] -= 20
    labels = np.where(
        rng.random((7, 5, 6)) < np.linspace(0.8, 0, 7)[:, None, None],
        255,
        rng.integers(0, min(classes + 1, 3), (7, 5, 6)),
    )
    labels[1] = 255
    w = rng.uniform(0.5, 2, (classes, 1, 1))
    cli.model(
        f"g (double[N,{classes},5,6] x) => (double[N,{classes},5,6] y) {{ h = Mul(x, w)  y = Mul(h, v) }}",
        w=w,
        v=np.ones(1),
    )
    cli.data(x=x, target=labels)
    return x, w, labels


def dice_and_entropy(z, labels):
    valid = (labels != 255)[:, None]
    if z.shape[1] == 1:
        p, t = 1 / (1 + np.exp(-z)), labels[:, None] == 1
        surprise = -np.log(np.where(t, p, 1 - p))
    else:
        p, t = np.exp(z) / np.exp(z).sum(1, keepdims=True), labels[:, None] == np.arange(z.shape[1])[:, None, None]
        surprise = -np.log(p) * t
    dice = 1 - (2 * (p * t * valid).sum((2, 3)) + 1e-5) / (((p + t) * valid).sum((2, 3)) + 1e-5)
    return dice[valid.any((1, 2, 3))].mean(), (surprise * valid).sum() / valid.sum()


@pytest.mark.parametrize(("classes", "other"), [(4, "cross-entropy"), (1, "bce")])
@pytest.mark.parametrize("layout", ["", "--micro-batches 3", "--parallel data=3 --micro-batches 2"])
def test_dice_beside_another_loss(cli, classes, other, layout):
    x, w, labels = scene(cli, classes)

    def loss(weights):
        return np.dot(dice_and_entropy(x * weights, labels), [0.5, 1])

    options = f"--loss dice,weight=0.5 --loss {other} --ignore-index 255 --trainable w --optimizer sgd --lr 1 {layout}"
    trained = cli.train(options)
    gradient = [(loss(w + h) - loss(w - h)) / 2e-6 for h in np.eye(classes)[..., None, None] * 1e-6]
    assert trained.losses == approx([loss(w)])
    assert (w - trained.weights["w"]).ravel() == approx(gradient, abs=1e-7)


@pytest.mark.parametrize(("classes", "loss"), [(4, "dice"), (4, "cross-entropy"), (1, "dice"), (1, "bce")])
def test_mean_iou_is_over_all_the_data(cli, classes, loss):
    x, w, labels = scene(cli, classes)
    predicted = ((x * w).argmax(1) if classes > 1 else x[:, 0] > 0)[labels != 255]
    wanted = labels[labels != 255]
    ious = [((predicted == c) & (wanted == c)).sum() / ((predicted == c) | (wanted == c)).sum() for c in set(wanted)]
    options = f"--loss {loss} --ignore-index 255 --batch-size 3"
    expected = {
        "loss": dice_and_entropy(x * w, labels)[loss != "dice"],
        "accuracy": (predicted == wanted).mean(),
        "mean_iou": np.mean(ious),
    }
    assert cli.eval(options) == approx(expected)
    trained = cli.train(
        f"{options} --trainable w --trainable v --lr 0 --val data.npz --parallel data=2,pipeline=2 --micro-batches 2"
    )
    assert trained.log[-1]["val_mean_iou"] == approx(expected["mean_iou"])
    assert f"mean IoU {100 * expected['mean_iou']:.2f}%" in trained.stderr


def test_dice_takes_soft_labels(cli):
    x, _, labels = scene(cli, 4)
    cli.data(x=x, target=labels % 3)
    hard = cli.eval("--loss dice")
    cli.data(x=x, target=np.eye(4)[labels % 3].transpose(0, 3, 1, 2))
    assert cli.eval("--loss dice --class-axis 1") == approx(hard)
