"""The small runtime on the other targets, each under its emulator. `./dev test --full` builds them, and runs this."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pytest import approx
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/cli"))
import small_models  # noqa: E402
from conftest import Cli  # noqa: E402

CROSS = ROOT / "build/cross"
TARGETS = {"aarch64": ("qemu-aarch64", ""), "windows": ("wine", ".exe"), "wasm": ("node", ".js")}
TRAIN = "train step.loom --data data.safetensors"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WINEDEBUG", "-all")
    monkeypatch.setenv("WINEPREFIX", str(CROSS / "windows/wine"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    return Cli()


def program_on(target, name):
    emulator, suffix = TARGETS[target]
    assert shutil.which(emulator), f"there is no {emulator}; install Debian's qemu-user, wine and nodejs"
    program = Cli()
    program.launcher, program.program = [emulator], CROSS / target / "bin" / f"{name}{suffix}"
    return program


def save_step(cli, options):
    save_file(dict(np.load("data.npz")), "data.safetensors")
    cli(f"compile model.onnx --data data.npz {options} --out step.loom")


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernels(cli, target):
    tests = program_on(target, "kernels_test")
    done = subprocess.run(
        [*tests.launcher, tests.program, "--gtest_brief=1"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-1000:]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("model", "more"),
    [("convnet", ""), ("transformer", ""), ("recurrent", ""), ("transformer", "--precision bf16 --lora 2")],
)
def test_it_trains_as_on_this_machine(cli, target, model, more):
    getattr(small_models, model)(cli)
    options = f"--loss cross-entropy --batch-size 4 --steps 8 --optimizer sgd --momentum 0.9 --lr 0.02 {more}"
    tolerance = 2e-2 if more else 1e-4
    save_step(cli, options)
    runtime = program_on(target, "gradloom-runtime")
    runtime(f"{TRAIN} --steps 3 --log small.jsonl --checkpoint run --threads 2")
    runtime(f"{TRAIN} --log small.jsonl --checkpoint run --resume")
    losses = [json.loads(line)["loss"] for line in Path("small.jsonl").read_text().splitlines()]
    assert losses == approx(cli.train(options).losses, rel=tolerance)

    cli("export model.onnx --checkpoint run --out exported.onnx")
    runtime("run step.loom --data data.safetensors --checkpoint run --out outputs.safetensors")
    session, data = onnxruntime.InferenceSession("exported.onnx"), np.load("data.npz")
    expected = session.run(["y"], {port.name: data[port.name] for port in session.get_inputs()})[0]
    assert load_file("outputs.safetensors")["y"] == approx(expected, abs=10 * tolerance)


@pytest.mark.parametrize("target", TARGETS)
def test_paths_in_any_script_and_files_that_are_replaced(cli, target):
    small_models.convnet(cli)
    save_step(cli, "--loss cross-entropy --batch-size 4")
    Path("step.loom").rename("шаг.loom")
    runtime = program_on(target, "gradloom-runtime")
    runtime("train шаг.loom --data data.safetensors --steps 5 --checkpoint-every 1 --checkpoint 学习/😀 --log λ.jsonl")
    assert sorted(path.name for path in Path("学习/😀").iterdir()) == [
        f"step-0000000{step}.safetensors" for step in (3, 4, 5)
    ]
    outputs = []
    for weights in ("", "--checkpoint 学习/😀"):
        runtime(f"run шаг.loom --data data.safetensors {weights} --out é.safetensors")
        outputs.append(Path("é.safetensors").read_bytes())
    assert outputs[0] != outputs[1]
    assert not list(Path().glob("*.partial"))
    runtime.fails("info λ.jsonl", "λ.jsonl")


@pytest.mark.parametrize("target", ["aarch64", "windows"])
def test_a_c_program_uses_the_shared_library(cli, target, monkeypatch):
    small_models.convnet(cli)
    save_step(cli, "--loss cross-entropy --batch-size 4")
    program = program_on(target, "uses_library")
    monkeypatch.setenv("QEMU_LD_PREFIX", (CROSS / target / "sysroot.txt").read_text().strip())
    cli.data(x=np.zeros_like(np.load("data.npz")["x"][:4]), target=np.zeros(4, int))
    expected = cli.train("--loss cross-entropy --batch-size 4 --steps 1").losses[0]
    assert float(program(f"step.loom {np.load('data.npz')['x'][0].size}").stdout) == approx(expected, rel=1e-4)


def test_the_javascript_package(cli):
    small_models.convnet(cli)
    options = "--loss cross-entropy --batch-size 4 --steps 6"
    save_step(cli, options)
    arrays = {
        name: {"data": array.ravel().tolist(), "shape": array.shape} for name, array in np.load("data.npz").items()
    }
    Path("case.json").write_text(json.dumps({"arrays": arrays, "losses": cli.train(options).losses}))
    subprocess.run(["node", ROOT / "tests/cross/package_test.mjs"], check=True)
    cli("export model.onnx --checkpoint checkpoint.safetensors --out exported.onnx")
    assert cli.run(model="exported.onnx")["y"] == approx(cli.run(model="trained.onnx")["y"], abs=1e-2)


def test_the_runtime_is_small():
    most_mib = {
        "aarch64/bin/gradloom-runtime": 3,
        "aarch64/lib/libgradloom-runtime.so": 3,
        "wasm/bin/gradloom-runtime.wasm": 2,
    }
    for path, most in most_mib.items():
        assert (CROSS / path).stat().st_size <= most * 2**20, path
