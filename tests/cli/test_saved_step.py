"""`compile` and `gradloom-runtime` give what `train`, `eval` and `run` do, to the bit."""

import json
import runpy
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models
import test_quantized
import text_models
from conftest import PROGRAM, Cli
from PIL import Image
from pytest import approx
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

RUN = "--loss cross-entropy --batch-size 4 --steps 7"
TRAIN = "train step.loom --data data.safetensors"


@pytest.fixture
def runtime(cli):
    other = Cli()
    other.program = PROGRAM.with_name("gradloom-runtime")
    return other


def save_step(cli, options):
    save_file(dict(np.load("data.npz")), "data.safetensors")
    return cli(f"compile model.onnx --data data.npz {options} --out step.loom")


def losses_in(path="small.jsonl"):
    return [json.loads(line)["loss"] for line in Path(path).read_text().splitlines()]


def assert_trains_alike(cli, runtime, options):
    expected = cli.train(options)
    save_step(cli, options)
    runtime(f"{TRAIN} --log small.jsonl --checkpoint run")
    assert losses_in() == expected.losses
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert onnx.load("exported.onnx").graph == onnx.load("trained.onnx").graph


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("transformer", ""),
        ("transformer", "--optimizer muon --schedule cosine --warmup 2 --seed 3"),
        ("transformer", "--lora 2 --precision bf16 --drop-last"),
        ("transformer", "--micro-batches 3 --precision fp16 --optimizer lamb --clip-norm 0.5"),
        ("convnet", "--optimizer sgd --momentum 0.9 --ema 0.5 --no-shuffle"),
        ("convnet", "--micro-batches 2 --optimizer rmsprop --freeze w1"),
        ("recurrent", "--optimizer adagrad --schedule step"),
    ],
)
def test_it_trains_evaluates_and_predicts_as_the_full_library_does(cli, runtime, model, options):
    getattr(small_models, model)(cli)
    assert_trains_alike(cli, runtime, f"{RUN} {options}")
    tolerance = 2e-2 if "precision" in options else 1e-5
    found = dict(map(str.split, runtime("eval step.loom --data data.safetensors --checkpoint run").stdout.splitlines()))
    # The trained file's dropout is off.
    expected = cli.eval("--loss cross-entropy", "trained.onnx")
    assert float(found["loss"]) == approx(expected["loss"], rel=tolerance)
    assert float(found["accuracy"]) == approx(expected["accuracy"], abs=10 * tolerance)
    runtime("run step.loom --data data.safetensors --checkpoint run --out outputs.safetensors")
    assert load_file("outputs.safetensors")["y"] == approx(cli.run(model="trained.onnx")["y"], abs=10 * tolerance)


def test_packed_weights_stay_packed_and_are_saved_once(cli, runtime):
    test_quantized.write_layer(cli, *test_quantized.n_bits(k=512, n=512))
    assert_trains_alike(cli, runtime, test_quantized.BOTH)
    with safe_open("step.loom", "np") as file:
        sizes = [file.get_tensor(name).nbytes for name in file.keys() if name.startswith("constant/")]  # noqa: SIM118
    assert sorted(sizes)[-2:] == [512 * 512 // 8, 512 * 512 // 2]


def test_a_budget_is_kept(cli, runtime):
    small_models.transformer(cli, samples=64, width=32)
    options = "--loss cross-entropy --batch-size 64 --steps 3"
    whole = json.loads(cli(f"plan model.onnx --data data.npz {options} --json").stdout)["memory"]
    budget = whole["total"] - whole["arena"] * 3 // 4
    assert_trains_alike(cli, runtime, f"{options} --memory-budget {budget}")
    assert (
        json.loads(runtime("info step.loom").stdout)["tensor_memory"] < budget + 16_000
    )  # for the batch and the results


def test_samples_may_lie_on_another_axis_and_an_array_may_have_none(cli, runtime):
    cli.model(
        "g (float[3,N,2] x, float[2] b) => (float[3,N,2] y) { p = MatMul(x, w) y = Add(p, b) }", w=np.eye(2, dtype="f")
    )
    cli.data(**small_models.drawn(0, x=(3, 10, 2), b=(2,), target=(3, 10, 2)))
    assert_trains_alike(cli, runtime, "--loss mse --batch-size 4 --steps 4 --sample-axis x=1 --sample-axis b=none")
    runtime("run step.loom --data data.safetensors --checkpoint run --out outputs.safetensors")
    assert load_file("outputs.safetensors")["y"] == approx(cli.run(model="trained.onnx")["y"], abs=1e-6)


def test_pixels_are_prepared_as_the_images_in_a_folder_were(cli, runtime):
    cli.model(
        "g (float[N,3,4,4] x) => (float[N,2] y) { f = Flatten(x) y = MatMul(f, w) }", **small_models.drawn(0, w=(48, 2))
    )
    pixels, target = np.random.default_rng(0).integers(256, size=(4, 9, 13, 3), dtype=np.uint8), np.arange(4) // 2
    for number, label in enumerate(target):
        Path("photos", "ab"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(f"photos/{'ab'[label]}/{number}.png")
    options = "--loss cross-entropy --batch-size 2 --steps 3 --normalize imagenet --bgr --resample bicubic"
    cli(f"compile model.onnx --data photos {options} --out step.loom")
    save_file({"x": pixels, "target": target}, "data.safetensors")
    runtime(f"{TRAIN} --log small.jsonl --checkpoint run")
    assert losses_in() == cli.train(options, data="photos").losses
    assert json.loads(runtime("info step.loom").stdout)["data"]["classes"] == ["a", "b"]
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert onnx.load("exported.onnx").metadata_props == onnx.load("trained.onnx").metadata_props


def test_a_run_that_is_stopped_resumes_to_the_same_bits(cli, runtime):
    small_models.convnet(cli)
    save_step(cli, "--loss cross-entropy --batch-size 4")
    command = [runtime.program, *f"{TRAIN} --steps 100000000 --log small.jsonl --checkpoint run".split()]
    with subprocess.Popen(command) as process:
        while not Path("small.jsonl").exists() and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 128 + signal.SIGINT
    steps = len(losses_in()) + 5
    runtime.fails(f"{TRAIN} --checkpoint run", "add --resume")
    runtime(f"{TRAIN} --steps {steps} --log small.jsonl --checkpoint run --resume")
    runtime(f"{TRAIN} --steps {steps} --log whole.jsonl")
    assert losses_in() == losses_in("whole.jsonl")
    save_step(cli, "--loss cross-entropy --batch-size 4 --lr 0.5")
    runtime.fails(f"{TRAIN} --checkpoint run --resume", "other options", "--lr")


def test_a_step_that_fails_does_not_cost_those_before_it(cli, runtime):
    cli.model("g (int64[N] i) => (float[N] y) { y = Gather(w, i) }", w=[1.0, 2])
    cli.data(i=[0, 1, 1, 0], target=np.zeros(4, "f"))
    save_step(cli, "--loss mse --batch-size 1 --no-shuffle --unfreeze w")
    save_file({"i": np.array([0, 1, 5, 0]), "target": np.zeros(4, "f")}, "data.safetensors")
    assert "the index 5 is out of range" in runtime(f"{TRAIN} --checkpoint run", status=1).stderr
    assert [path.name for path in Path("run").iterdir()] == ["step-00000002.safetensors"]


def test_only_the_listed_batch_sizes_train(cli, runtime):
    small_models.convnet(cli, samples=11)
    save_file(dict(np.load("data.npz")), "data.safetensors")
    assert "batch sizes 4,2\n" in cli("compile model.onnx --loss cross-entropy --batch-size 4,2 --out step.loom").stdout
    runtime.fails(f"{TRAIN} --steps 3 --log small.jsonl", "--batch-size 4,2,3", "--drop-last", status=2)
    runtime(f"{TRAIN} --steps 3 --log small.jsonl --batch-size 2")
    assert losses_in() == cli.train("--loss cross-entropy --batch-size 2 --steps 3").losses


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"target": None}, "no array for 'target'"),
        ({"target": np.full(12, 3)}, "holds 3 at position 0"),
        ({"target": np.full(12, 0.5)}, "whole number"),
        ({"target": np.zeros(5, int)}, "has 5 samples"),
        ({"x": np.full((12, 3), 1, "f")}, "was compiled for"),
        ({"x": "nan"}, "holds nan"),
        ({"x": np.full((12, 2, 6, 6), 1e300)}, "that the model's input can hold"),
    ],
)
def test_bad_data_is_refused_before_any_step(cli, runtime, change, words):
    small_models.convnet(cli)
    save_step(cli, RUN)
    arrays = load_file("data.safetensors")
    for name, value in change.items():
        arrays[name] = arrays[name] * np.nan if isinstance(value, str) else value
    save_file({name: value for name, value in arrays.items() if value is not None}, "data.safetensors")
    runtime.fails(f"{TRAIN} --log small.jsonl", words)


@pytest.mark.parametrize(
    ("graph", "doubt"),
    [
        (
            "(int64[N,3] input_ids, int64[N,3] attention_mask) => (float[N,3,3] y) { y = Gather(w, input_ids) }",
            "left out",
        ),
        ("(int64[N,3] x) => (float[N,3,3] y) { y = Gather(w, x) }", "positions"),
        ("(float[N,T,3] x) => (float[N,3] y) { p = MatMul(x, w) y = ReduceMax<axes=[1], keepdims=0>(p) }", "is open"),
        ("(float[3,N,3] x) => (float[N,3] y) { p = MatMul(x, w) y = ReduceMax<axes=[0], keepdims=0>(p) }", "is open"),
    ],
)
def test_without_data_nothing_is_guessed(cli, graph, doubt):
    cli.model(f"g {graph}", opset=17, w=np.eye(3, dtype="f"))
    cli.fails("compile model.onnx --loss cross-entropy --unfreeze w --out step.loom", "give --data", doubt, status=2)


def test_an_input_that_was_left_to_its_default_is_not_ignored_later(cli, runtime):
    text_models.write_model()
    cli.data(input_ids=np.arange(8).reshape(2, 4), target=np.arange(8).reshape(2, 4) + 1)
    save_step(cli, "--loss cross-entropy")
    save_file(dict(np.load("data.npz"), attention_mask=np.eye(2, 4, dtype=int)), "data.safetensors")
    for command in (TRAIN, "run step.loom --data data.safetensors --out outputs.safetensors"):
        runtime.fails(command, "compiled without the array 'attention_mask'")


def test_the_type_of_a_target_does_not_limit_later_ones(cli, runtime):
    cli.model("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }", w=np.eye(2, dtype="f"))
    cli.data(x=np.eye(2, dtype="f"), target=np.eye(2, dtype=np.uint8))
    save_step(cli, "--loss bce --steps 2")
    cli.data(x=np.eye(2, dtype="f"), target=np.full((2, 2), 0.3, "f"))
    save_file(dict(np.load("data.npz")), "data.safetensors")
    runtime(f"{TRAIN} --log small.jsonl")
    assert losses_in() == cli.train("--loss bce --steps 2").losses


def test_a_damaged_step_is_refused_and_no_output_replaces_an_input(cli, runtime):
    small_models.convnet(cli)
    save_step(cli, RUN)
    for path in ("step.loom", "data.safetensors", "model.onnx"):
        runtime.fails(f"{TRAIN} --log {path}", "would replace", status=2)
    runtime.fails("run step.loom --data data.safetensors --out ./data.safetensors", "would replace", status=2)
    cli.fails(f"compile model.onnx {RUN} --out model.onnx", "it is the input")
    runtime.fails("info data.safetensors", "not marked as a saved step")
    whole = Path("step.loom").read_bytes()
    for position in np.random.default_rng(0).integers(len(whole), size=20):
        Path("step.loom").write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        runtime.fails("info step.loom", "step.loom")
        Path("step.loom").write_bytes(whole[:position])
        runtime.fails("info step.loom", "step.loom")


def test_what_cannot_be_saved_is_refused_by_name(cli):
    cli.model("g (float[N,4] x, int64[2] shape) => (float[A,B] y) { p = Mul(x, w) y = Reshape(p, shape) }", w=[1.0])
    cli.data(x=np.ones((2, 4), "f"), shape=[2, 4], target=np.ones((2, 4), "f"))
    cli.fails("compile model.onnx --data data.npz --loss mse --sample-axis shape=none --out step.loom", "'shape'")
    cli.fails("compile model.onnx --loss mse --schedule cosine --out step.loom", "--steps", status=2)
    cli.fails("compile model.onnx --loss mse --device cuda --out step.loom", "--device", status=2)
    text_models.write_tokenizer()
    text_models.write_model()
    text_models.write_rows([{"text": "the old bridge"}])
    cli.fails("compile model.onnx --data data.jsonl --out step.loom", "a step on text")


def test_federated_averaging_learns_what_no_client_sees(cli):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/federated/quadrants.py"))
    cli("compile model.onnx --loss cross-entropy --optimizer sgd --lr 0.1 --out step.loom")
    rounds = subprocess.check_output([PROGRAM.with_name("federated"), "step.loom"], text=True).splitlines()
    assert float(rounds[-1].split()[-1]) > 0.95
    cli("export model.onnx --checkpoint federated.safetensors --out trained.onnx")
    cli.data(x=[[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
    assert list(cli.run(model="trained.onnx")["scores"].argmax(1)) == [0, 1, 2, 3]
