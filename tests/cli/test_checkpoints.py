"""Checkpoints: a run that is stopped, killed or starved of disk goes on to the same bits, or says why it cannot."""

import json
import os
import random
import resource
import select
import shutil
import signal
import subprocess
import time
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import Cli
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

MODEL = """g (float[N,6] x) => (float[N,3] y) {
  a = MatMul(x, w)  b = BatchNormalization(a, scale, bias, mean, variance)  c = Relu(b)  d = Dropout(c)
  y = MatMul(d, v) }"""
LOSS = "--loss cross-entropy --batch-size 8 --dropout on"
TRAIN = f"train model.onnx --data data.npz {LOSS} --out trained.onnx --log log.jsonl"
SAVED = "--checkpoint run --resume"
RECORD = Path("run/gradloom-run.json")


def make_model(cli, seed=0, text=MODEL):
    rng = np.random.default_rng(seed)
    weights = {"w": (6, 16), "v": (16, 3), "scale": 16, "bias": 16, "mean": 16}
    values = {name: rng.standard_normal(shape, np.float32) for name, shape in weights.items()}
    cli.model(text, variance=rng.uniform(1, 2, 16).astype(np.float32), **values)


def make_data(cli, seed=0, path="data.npz", samples=36):
    rng = np.random.default_rng(seed)
    cli.data(path=path, x=rng.standard_normal((samples, 6), np.float32), target=rng.integers(3, size=samples))


@pytest.fixture(autouse=True)
def classifier(cli):
    make_model(cli)
    make_data(cli)
    make_data(cli, seed=1, path="val.npz")


def outcome():
    log = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    return Path("trained.onnx").read_bytes(), [line | {"seconds": 0} for line in log]


def unbroken(cli, options):
    cli(f"{TRAIN} {options}")
    expected = outcome()
    Path("trained.onnx").unlink()
    Path("log.jsonl").unlink()
    return expected


def saved_steps():
    return sorted(int(path.stem.removeprefix("step-")) for path in Path("run").glob("*.safetensors"))


def checkpoint(step):
    return Path(f"run/step-{step:08}.safetensors")


def start(cli, options):
    """Returns once the run has taken a step, or has ended."""
    process = subprocess.Popen([cli.program, *f"{TRAIN} {options}".split()], stderr=subprocess.PIPE, text=True)
    for line in process.stderr:
        if "samples/s" in line:
            break
    return process


def sign(path, arrays, metadata):
    """Writes a checkpoint as docs/runs.md describes it."""
    parts = [f"{key}\0{value}\0".encode() for key, value in sorted(metadata.items()) if key != "checksum"]
    for name, array in sorted(arrays.items()):
        shape = ",".join(map(str, array.shape))
        parts += [f"{name}\0{array.dtype.kind}{8 * array.itemsize}[{shape}]\0".encode(), array.tobytes()]
    save_file(arrays, path, metadata | {"checksum": f"{zlib.crc32(b''.join(parts)):08x}"})


def half_square(cli):
    cli.model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=[1.0])
    cli.data(x=[1.0], target=[0.0])
    return f"--loss mse,weight=0.5 --optimizer sgd --lr 0.1 --momentum 0.9 {SAVED}"


def test_case_13_momentum_outlives_the_process(cli):
    options = half_square(cli)
    assert cli.train(f"{options} --steps 1").weights["w"] == pytest.approx(0.9)
    trained = cli.train(f"{options} --steps 2")
    assert trained.weights["w"] == pytest.approx(0.72)
    assert trained.losses == pytest.approx([0.5, 0.405])


def test_a_checkpoint_of_version_1_still_opens(cli):
    options = half_square(cli)
    Path("run").mkdir()
    shutil.copy(Path(__file__).parent / "checkpoint-version-1.safetensors", checkpoint(1))
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert onnx.numpy_helper.to_array(onnx.load("exported.onnx").graph.initializer[0]) == pytest.approx(0.9)
    trained = cli.train(f"{options} --steps 2")
    assert (trained.weights["w"], trained.losses) == (pytest.approx(0.72), pytest.approx([0.405]))


def test_a_later_version_is_refused_and_not_taken_for_damage(cli):
    cli(f"{TRAIN} {SAVED} --steps 2 --checkpoint-every 1")
    metadata = safe_open(checkpoint(2), "np").metadata()
    sign(checkpoint(2), load_file(checkpoint(2)), metadata | {"gradloom_checkpoint": "2"})
    cli.fails(f"{TRAIN} {SAVED} --steps 3", "step-00000002", "version 2", "upgrade")


def test_killed_at_100_random_moments_a_run_ends_with_the_same_bits(cli):
    options = "--steps 2100 --schedule cosine --warmup 20 --lr 0.01 --batch-norm train --val val.npz --keep-best"
    options += " --validate-every 50 --threads 1 --precision fp16"
    expected = unbroken(cli, options)
    scales = [line["loss_scale"] for line in expected[1] if "loss" in line]
    assert set(np.sign(np.diff(scales))) == {-1, 0, 1}
    options += f" {SAVED} --checkpoint-every 7"
    rng = random.Random(0)
    kills = 0
    while kills < 100:
        shutil.rmtree("run", ignore_errors=True)
        for path in ("trained.onnx", "log.jsonl"):
            Path(path).unlink(missing_ok=True)
        while True:
            if rng.random() < 0.2:  # while it starts, and reads the checkpoint and the log
                process = subprocess.Popen([cli.program, *f"{TRAIN} {options}".split()], stderr=subprocess.PIPE)
                time.sleep(rng.uniform(0, 0.05))
            else:
                process = start(cli, options)
                time.sleep(rng.uniform(0, 0.005))
            if kills < 100:
                process.kill()
            stderr = process.communicate()[1]
            if process.returncode != -signal.SIGKILL:
                break
            kills += 1
        assert process.returncode == 0, stderr
        assert outcome() == expected
        assert sorted(Path("run").iterdir()) == [RECORD, *map(checkpoint, (2086, 2093, 2100))]
        assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize(
    "options",
    [
        "--batch-norm train --clip-norm 1",
        "--batch-norm frozen --micro-batches 3 --optimizer rmsprop --centered --momentum 0.5",
        "--ema 0.9 --val val.npz --validate-every 1 --keep-best --lr 0.3",
        "--optimizer muon --schedule step --step-size 2 --reinit v",
        "--lora 2 --lora-alpha 4 --new-head --ema 0.5 --batch-norm train",
    ],
)
def test_a_finished_run_can_be_made_longer_and_exported(cli, options):
    expected = unbroken(cli, f"{options} --steps 12")
    cli(f"{TRAIN} {options} {SAVED} --steps 7")
    assert "resuming after step 7 of 12" in cli(f"{TRAIN} {options} {SAVED} --steps 12").stderr
    assert outcome() == expected
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert Path("exported.onnx").read_bytes() == expected[0]


def test_a_run_that_started_from_an_adapter_is_exported_without_it(cli):
    cli(f"{TRAIN} --lora 2 --lora-alpha 3 --lr 0.1 --trainable scale --save-adapter first.safetensors")
    cli(f"{TRAIN} --checkpoint run --adapter first.safetensors --save-adapter second.safetensors")
    cli.fails(f"{TRAIN} {SAVED} --adapter second.safetensors", "--adapter was one with the checksum")
    Path("first.safetensors").unlink()
    cli("export model.onnx --checkpoint run --out exported.onnx --save-adapter exported.safetensors")
    assert Path("exported.onnx").read_bytes() == Path("trained.onnx").read_bytes()
    assert Path("exported.safetensors").read_bytes() == Path("second.safetensors").read_bytes()


def test_resuming_a_finished_run_only_writes_the_model(cli):
    command = f"{TRAIN} {SAVED} --steps 7 --val val.npz --keep-best"
    cli(command)
    expected = Path("trained.onnx").read_bytes(), Path("log.jsonl").read_text()
    Path("trained.onnx").unlink()
    cli(command)
    assert (Path("trained.onnx").read_bytes(), Path("log.jsonl").read_text()) == expected


def test_frozen_weights_are_not_stored(cli):
    cli(f"{TRAIN} {SAVED} --steps 1 --trainable v")
    weights = {name for name in load_file(checkpoint(1)) if name.startswith("weight/")}
    assert weights == {"weight/v", "weight/mean", "weight/variance"}


def test_the_newest_are_kept_and_leftovers_removed(cli):
    Path("run").mkdir()
    Path("run/notes.txt").touch()
    Path("run/step-00000099.safetensors.1-0.partial").touch()
    cli(f"{TRAIN} --checkpoint run --checkpoint-every 2 --checkpoint-keep 2 --steps 7")
    assert sorted(Path("run").iterdir()) == [RECORD, Path("run/notes.txt"), checkpoint(6), checkpoint(7)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b'"0.001"', b'"0.002"'),
        lambda data: data.replace(b"[16,3]", b"[3,16]"),
        lambda data: data.replace(b'"weight/v"', b'"weight/u"'),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli, damage):
    expected = unbroken(cli, "--steps 9")
    cli(f"{TRAIN} {SAVED} --steps 6 --checkpoint-every 2")
    checkpoint(6).write_bytes(damage(checkpoint(6).read_bytes()))
    cli.fails(f"export model.onnx --checkpoint {checkpoint(6)} --out exported.onnx", "step-00000006")
    stderr = cli(f"{TRAIN} {SAVED} --steps 9").stderr
    assert "warning" in stderr and "step-00000006" in stderr and "resuming after step 4" in stderr
    assert outcome() == expected
    assert saved_steps() == [2, 4, 9]


def test_weights_that_diverged_replace_no_checkpoint(cli):
    cli.model("g (float[N] x) => (float[N] y) { a = Mul(x, w)  y = Sqrt(a) }", w=[1.0])
    cli.data(x=[1.0, 0], target=[1.0, 1])
    command = f"train model.onnx --data data.npz --loss dot --out trained.onnx --batch-size 1 --no-shuffle {SAVED}"
    assert "not finite after step 2" in cli(f"{command} --checkpoint-every 1 --checkpoint-keep 1", status=1).stderr
    assert saved_steps() == [1]
    cli.fails(f"{command} --find-nan", "at step 2", "the gradient of node 'y'")


def test_a_run_does_not_start_afresh_when_all_are_damaged(cli):
    cli(f"{TRAIN} {SAVED} --steps 1")
    checkpoint(1).write_text("lost")
    cli.fails(f"{TRAIN} {SAVED} --steps 2", "every checkpoint in run is damaged", "step-00000001")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("--lr 0.01", "--lr 0.02", "--lr was 0.01, and is now 0.02"),
        ("", "--optimizer sgd", '--optimizer was "adamw", and is now "sgd"'),
        ("", "--weight-decay 0.02", "--weight-decay was absent, and is now 0.02"),
        ("--optimizer sgd", "--optimizer sgd --weight-decay 0.01", "--weight-decay was absent"),
        ("--schedule step", "--schedule step", "the schedule spans, was 4, and is now 8"),
        ("--schedule step", "--schedule step --step-size 3", "--step-size was absent, and is now 3"),
        ("", "--seed 1", "--seed was 0, and is now 1"),
        ("", "--precision bf16", '--precision was "fp32", and is now "bf16"'),
        ("--no-shuffle", "", "--no-shuffle was given, and is now absent"),
        ("", "--freeze w", '--freeze was absent, and is now ["w"]'),
        ("", "--label-smoothing 0.1", "--label-smoothing was 0.0"),
        ("--group w,lr=0.1", "--group w,lr=0.2", "the rate of --group 1 was 0.1"),
        ("--schedule linear", "--schedule linear", "the schedule spans, was 4, and is now 8"),
        ("--batch-norm train", "--batch-norm train --micro-batches 2", "--micro-batches was absent, and is now 2"),
        ("--val val.npz --patience 9", "--val data.npz --patience 9", "the validation data's 'x'"),
    ],
)
def test_other_options_are_refused_by_name(cli, before, after, words):
    cli(f"{TRAIN} {SAVED} --steps 4 {before}")
    cli.fails(f"{TRAIN} {SAVED} --steps 8 {after}", "cannot resume from run/step-00000004", words)


@pytest.mark.parametrize(
    ("options", "defaults"),
    [
        ("", "--weight-decay 0.01 --eps 1e-8 --betas 0.9,0.999"),
        ("--optimizer sgd", "--weight-decay 0 --momentum 0 --no-nesterov"),
        ("--optimizer rmsprop", "--alpha 0.99"),
        ("--optimizer muon", "--weight-decay 0.1 --eps 1e-7 --momentum 0.95 --nesterov --betas 0.9,0.999"),
        ("--schedule step", "--gamma 0.1 --step-size 3"),
        ("--lora 2", "--lora-alpha 2"),
    ],
)
def test_a_default_may_be_spelled_out_or_left_unsaid(cli: Cli, options: str, defaults: str) -> None:
    expected = unbroken(cli, f"{options} --steps 9")
    for before, after in (("", defaults), (defaults, "")):
        cli(f"{TRAIN} --checkpoint run --checkpoint-every 5 {options} {before} --steps 9")
        checkpoint(9).unlink()
        assert "resuming after step 5" in cli(f"{TRAIN} {SAVED} {options} {after} --steps 9").stderr
        assert outcome() == expected
        shutil.rmtree("run")


def test_another_model_or_other_data_is_refused(cli):
    command = f"{TRAIN} {SAVED} --steps 4"
    cli(command)
    cli.fails(command.replace("--batch-size 8", "--batch-size 9"), "--batch-size was 8, and is now 9")
    cli.fails(command.replace("--steps 4", "--steps 3"), "at step 4, past this run's 3")
    make_data(cli, seed=2)
    cli.fails(command, "the training data's 'x'", "the training data's 'target'")
    make_data(cli)
    make_model(cli, seed=1)
    cli.fails(command, "the model's tensor 'w'")
    cli.fails("export model.onnx --checkpoint run --out exported.onnx", "the model's tensor 'w'")
    make_model(cli, text=MODEL.replace("Relu", "Tanh"))
    cli.fails(command, "the model's graph")


def test_a_refused_run_leaves_no_folder(cli: Cli) -> None:
    Path("kept").mkdir()
    before = sorted(Path().rglob("*"))
    cli.fails(f"{TRAIN} --checkpoint a/run/ --tensorboard a/board --dump kept/ir --freeze nothing", "nothing")
    cli.fails(f"{TRAIN} --checkpoint run --tensorboard run --dump kept --freeze nothing", "nothing")
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy --output nothing --dump ir", "nothing")
    assert sorted(Path().rglob("*")) == before


def test_how_a_run_is_computed_may_change(cli):
    expected = cli.train(f"{LOSS} --batch-norm frozen --steps 8").weights
    cli(f"{TRAIN} --checkpoint run --batch-norm frozen --steps 4")
    Path("model.onnx").rename("moved.onnx")
    with np.load("data.npz") as data:
        cli.data(path="wide.npz", x=np.float64(data["x"]), target=data["target"])
    options = (
        f"{LOSS} {SAVED} --batch-norm frozen --steps 8 --threads 3 --micro-batches 2 --val val.npz --checkpoint-every 3"
    )
    for name, weight in cli.train(options, model="moved.onnx", data="wide.npz").weights.items():
        np.testing.assert_allclose(weight, expected[name], rtol=1e-5)


def test_augmentation_goes_on_and_the_export_has_the_class_names(cli):
    rng = np.random.default_rng(0)
    cli.model(
        "g (float[N,3,4,4] x) => (float[N,5] y) { f = Flatten(x)  y = MatMul(f, w) }",
        w=rng.standard_normal((48, 5), np.float32),
    )
    for i, name in enumerate(["cat", "dog"] * 3):
        Path(f"photos/{name}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(f"photos/{name}/{i}.png")
    command = "train model.onnx --data photos --new-head --normalize none --loss cross-entropy --batch-size 4"
    cli(f"{command} --random-flip --steps 7 --out unbroken.onnx")
    cli(f"{command} --random-flip --steps 3 --out trained.onnx {SAVED}")
    cli.fails(f"{command} --steps 7 --out trained.onnx {SAVED}", "the training data's 'x'")
    cli(f"{command} --random-flip --steps 7 --out trained.onnx {SAVED}")
    shutil.rmtree("photos")
    cli("export model.onnx --checkpoint run --out exported.onnx")
    assert Path("exported.onnx").read_bytes() == Path("trained.onnx").read_bytes() == Path("unbroken.onnx").read_bytes()
    assert "dog" in str(onnx.load("exported.onnx").metadata_props)


def test_a_fresh_run_leaves_anothers_checkpoints_alone(cli):
    cli(f"{TRAIN} --checkpoint run --steps 2")
    cli.fails(f"{TRAIN} --checkpoint run --steps 2", "earlier run", "--resume")


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--resume", "--resume needs --checkpoint", 2),
        ("--checkpoint-every 5", "needs --checkpoint", 2),
        ("--checkpoint run --checkpoint-every 0", "--checkpoint-every is 0", 2),
        ("--checkpoint run --checkpoint-keep 0", "--checkpoint-keep is 0", 2),
        ("--checkpoint data.npz", "data.npz", 1),
        ("--lora 2 --save-adapter nowhere/a.safetensors", "cannot write nowhere/a.safetensors", 1),
        ("--lora 2 --save-adapter data.npz", "it is the input", 1),
        ("--lora 2 --save-adapter a.bin", ".safetensors", 2),
    ],
)
def test_wrong_calls(cli, options, words, status):
    cli.fails(f"{TRAIN} {options}", words, status=status)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_a_second_run_is_kept_out(cli, number):
    process = start(cli, f"{SAVED} --epochs 100000000")
    try:
        process.send_signal(signal.SIGSTOP)
        assert "another run is using run" in cli(f"{TRAIN} {SAVED}", status=1).stderr
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert "--resume" in process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 128 + number and not Path("trained.onnx").exists()
    step = saved_steps()[-1]
    assert step == len(Path("log.jsonl").read_text().splitlines())
    cli(f"{TRAIN} {SAVED} --steps {step + 3}")
    assert outcome() == unbroken(cli, f"--steps {step + 3}")


def test_without_checkpoints_a_signal_writes_the_weights_beside_the_output(cli):
    process = start(cli, "--epochs 100000000")
    process.terminate()
    process.communicate(timeout=60)
    step = len(Path("log.jsonl").read_text().splitlines())
    assert process.returncode == 143 and not Path("trained.onnx").exists()
    assert Path(f"trained.step-{step}.onnx").read_bytes() == unbroken(cli, f"--steps {step}")[0]


def test_a_second_signal_ends_a_run_that_is_stuck(cli):
    reader, writer = os.pipe()
    command = [cli.program, *TRAIN.replace("log.jsonl", "/dev/stdout").split(), "--epochs", "100000000"]
    process = subprocess.Popen(command, stdout=writer, stderr=subprocess.DEVNULL)
    try:
        while select.select([], [writer], [], 0)[1]:  # until the log, which nobody reads, has filled the pipe
            assert process.poll() is None
            time.sleep(0.01)
        for _ in range(2):
            time.sleep(0.5)
            process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    finally:
        process.kill()
        os.close(reader)
        os.close(writer)


def test_a_full_disk_names_each_file_and_leaves_the_rest_whole(cli):
    expected = unbroken(cli, "--steps 400")[0]
    cli(f"{TRAIN} {SAVED} --steps 2")
    done = subprocess.run(
        [cli.program, *f"{TRAIN} {SAVED} --steps 400".split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1
    assert "cannot write log.jsonl" in done.stderr and f"cannot write {checkpoint(400)}" in done.stderr
    assert sorted(Path("run").iterdir()) == [RECORD, checkpoint(2)]
    assert outcome()[0] == expected  # and each line of the log parses
    cli(f"{TRAIN} {SAVED} --steps 400")
    assert outcome()[0] == expected and len(outcome()[1]) == 400
