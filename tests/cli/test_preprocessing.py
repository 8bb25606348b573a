"""Where the preparation of images comes from, and the options that would do nothing."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from test_images import CLASSIFIER, identity, noise, save

PHOTO = Image.fromarray(noise(31, 50))
RUN = "run model.onnx --data in --out out.npz"
TRAIN = "train model.onnx --data photos --loss cross-entropy --out out.onnx"
MEAN, STD = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
STATED = {"image_mean": list(MEAN), "image_std": list(STD)}
CLIP_MEAN, CLIP_STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]


def configure(kind=None, **settings):
    named = {"image_processor_type": f"{kind}ImageProcessor"} if kind else {}
    Path("preprocessor_config.json").write_text(json.dumps(named | settings))


def describe(entries):
    model = onnx.load("model.onnx")
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, "model.onnx")


def prepared(height, width, resample=Image.BILINEAR, crop=None):
    """From 0 to 1, and cropped as Hugging Face does."""
    pixels = np.array(PHOTO.resize((width, height), resample)) / 255
    top, left = ((length - (crop or length)) // 2 for length in (height, width))
    return pixels[top : top + (crop or height), left : left + (crop or width)]


def assert_reads(cli, want, options="", model="model.onnx"):
    np.testing.assert_allclose(cli.run(options, model, "in")["y"][0].transpose(1, 2, 0), want, rtol=1e-6, atol=2e-6)


def remembered(path="out.onnx"):
    return json.loads(onnx.load(path).metadata_props[0].value)["image"]


@pytest.fixture
def echo(cli):
    identity(cli, "N,3,H,W", "float")
    save(PHOTO, "in/a.png")
    return cli


@pytest.fixture
def classifier(cli):
    cli.model(CLASSIFIER, w=np.eye(3, dtype=np.float32))
    cli.data(x=np.ones((3, 3, 4, 4), np.float32), target=[0, 1, 2])
    for name in "abc":
        save(PHOTO, f"photos/{name}/0.png")
    return cli


@pytest.mark.parametrize("name", ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"])
def test_each_filter_gives_pillow_s_pixels(echo, name):
    for height, width in [(8, 20), (31, 15), (70, 75)]:
        want = prepared(height, width, Image.Resampling[name.upper()])
        assert_reads(echo, want, f"--image-size {height},{width} --stretch --resample {name}")


@pytest.mark.parametrize(
    ("kind", "settings", "want"),
    [
        (None, {"size": 8, **STATED}, (prepared(8, 8) - MEAN) / STD),
        ("ViT", {"size": {"height": 8, "width": 6}}, prepared(8, 6) * 2 - 1),
        ("ViT", {"size": 8, "do_rescale": False, "do_normalize": False}, prepared(8, 8) * 255),
        ("DeiT", {"size": 11, "crop_size": 8}, prepared(11, 11, Image.BICUBIC, 8) * 2 - 1),
        ("CLIP", {"size": 11, "crop_size": 8}, (prepared(11, 17, Image.BICUBIC, 8) - CLIP_MEAN) / CLIP_STD),
        ("ConvNext", {"size": 14, **STATED}, (prepared(16, 25, Image.BICUBIC, 14) - MEAN) / STD),
        ("ConvNext", {"size": {"shortest_edge": 384}}, prepared(384, 384, Image.BICUBIC) * 2 - 1),
        ("MobileViT", {"size": 9, "crop_size": 8, "resample": 2}, prepared(9, 14, crop=8)[..., ::-1]),
        (
            "EfficientNet",
            {"size": 8, "resample": 0, "rescale_offset": True, "rescale_factor": 2 / 255, **STATED},
            (prepared(8, 8, Image.NEAREST) * 2 - 1 - MEAN) / STD / STD,
        ),
        ("Novel", {"size": {"height": 8, "width": 8}, **STATED}, (prepared(8, 8) - MEAN) / STD),
    ],
)
def test_a_preprocessor_config_is_followed(echo, kind, settings, want):
    configure(kind, **settings)
    assert_reads(echo, want)


def test_options_come_before_metadata_and_that_before_the_config(echo):
    configure("ViT", size=8, **STATED)
    Path("onnx").mkdir()
    Path("onnx/model.onnx").write_bytes(Path("model.onnx").read_bytes())
    assert_reads(echo, (prepared(8, 8) - MEAN) / STD, model="onnx/model.onnx")
    assert_reads(echo, prepared(6, 6), "--normalize none --image-size 6")
    assert_reads(echo, prepared(8, 12, crop=8) * 255, "--pixel-max 255 --no-stretch")
    describe({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"})
    assert_reads(echo, prepared(8, 8)[..., ::-1] * 2 - 1)
    assert_reads(echo, prepared(8, 8), "--normalize none --no-bgr")
    timm = {"mean": list(MEAN), "std": list(STD), "input_size": [3, 8, 8], "crop_pct": 0.8, "interpolation": "bicubic"}
    describe({"pretrained_cfg": json.dumps(timm)})
    assert_reads(echo, (prepared(10, 16, Image.BICUBIC, 8) - MEAN) / STD)
    describe({"Image.BitmapPixelFormat": "Rgba8"})
    echo.fails(RUN, "Rgba8", status=2)


@pytest.mark.parametrize(
    ("text", "cause", "answer"),
    [
        ("{", "JSON", "--normalize none"),
        ('{"sampling_rate": 16000}', "sound", "--normalize none"),
        ('{"size": 8, "image_mean": "grey"}', "string", "--normalize none"),
        ('{"size": 8, "image_processor_type": "NovelImageProcessor"}', "image_mean", "--normalize none"),
        ('{"size": 8, "do_normalize": false, "do_pad": true}', "do_pad", "--stretch"),
        ('{"size": {"shortest_edge": 8, "longest_edge": 13}, "do_normalize": false}', "longest", "--stretch"),
        ('{"size": 224, "crop_pct": 0.875, "do_normalize": false, "resample": 2}', "224x224", "--stretch"),
    ],
)
def test_a_config_that_cannot_be_followed_is_a_question(echo, text, cause, answer):
    identity(echo, "N,3,8,8", "float")
    Path("preprocessor_config.json").write_text(text)
    echo.fails(RUN, "preprocessor_config.json", cause, answer, status=2)
    assert_reads(echo, prepared(8, 8), "--stretch --normalize none")


def test_a_config_may_leave_the_size_to_the_model(echo):
    identity(echo, "N,3,8,8", "float")
    configure(**STATED)
    assert_reads(echo, (prepared(8, 12, crop=8) - MEAN) / STD)


def test_masks_are_not_given_to_a_model_that_lowers_their_labels(cli):
    cli.model("g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Identity(x) }")
    save(PHOTO, "in/a.png")
    save(Image.new("L", PHOTO.size), "masks/a.png")
    configure("Segformer", do_reduce_labels=True)
    cli.fails("eval model.onnx --data x=in --data target=masks --loss cross-entropy", "do_reduce_labels")


def test_no_output_replaces_the_config(classifier):
    configure("ViT", size=4)
    classifier.fails(f"{TRAIN} --log preprocessor_config.json", "preprocessor_config.json")


def test_a_new_head_asks_once_unless_something_says(classifier):
    stderr = classifier.fails(f"{TRAIN} --new-head --val photos", "--normalize imagenet", status=2)
    assert "there is a question" in stderr
    plan = classifier("plan model.onnx --data photos --loss cross-entropy --new-head --json").stdout
    assert "--normalize none" in json.loads(plan)["questions"][0]["options"]
    classifier(f"{TRAIN} --new-head --normalize none")
    assert sorted(remembered()) == sorted(
        ["height", "width", "channels", "channels_last", "resize", "stretch", "white", "mean", "deviation"]
    )
    configure("MobileViT", size=5, crop_size=4)
    classifier(f"{TRAIN} --new-head")
    first = remembered()
    assert (first["bgr"], first["resample"], first["resize"]) == (True, "bicubic", 5)
    Path("preprocessor_config.json").write_text("{")
    Path("out.onnx").replace("model.onnx")
    classifier(f"{TRAIN} --new-head")
    assert remembered() == first


def test_a_resumed_run_keeps_its_preprocessing(classifier):
    command = f"{TRAIN} --new-head --checkpoint run --resume"
    classifier(f"{command} --steps 1 --mean 0.25")
    configure("ViT", size=4)
    classifier(f"{command} --steps 2")
    assert (remembered()["mean"], remembered()["stretch"]) == ([0.25], False)


@pytest.mark.parametrize(
    "option",
    [
        "--normalize imagenet",
        "--mean 1",
        "--std 2",
        "--pixel-max 255",
        "--image-size 4",
        "--resize 5",
        "--stretch",
        "--resample box",
        "--bgr",
        "--image-channels 3",
        "--image-layout nchw",
        "--image-bits 12",
        "--random-crop",
        "--random-flip",
        "--target a",
        "--columns a",
        "--drop a",
        "--decimal comma",
        "--separator tab",
        "--no-header",
        "--no-quotes",
        "--token-type uint8",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(classifier, option):
    classifier.fails(f"{TRAIN.replace('photos', 'data.npz')} {option}", option.split()[0], "data.npz", status=2)
    classifier(f"plan model.onnx --loss cross-entropy {option}")


def test_training_and_validation_data_are_prepared_alike(classifier):
    for sources in ["photos --val data.npz", "data.npz --val photos"]:
        command = TRAIN.replace("photos", sources)
        classifier.fails(f"{command} --normalize imagenet", "--normalize", "data.npz", status=2)
        classifier(f"{command} --normalize none")
    classifier(f"{TRAIN} --val data.npz --random-flip")


@pytest.mark.parametrize("option", ["--pixel-max 1", "--normalize imagenet", "--bgr"])
def test_an_option_that_the_input_has_no_use_for_is_refused(echo, option):
    identity(echo, "N,1,8,8")
    echo.fails(f"{RUN} {option}", option.split()[0], status=2)
