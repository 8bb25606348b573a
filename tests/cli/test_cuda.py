"""`--device cuda` from end to end, on the asynchronous test device in place of the module."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import small_models
from pytest import approx
from test_parallel import assert_same

RUN = "--loss cross-entropy --batch-size 8 --steps 5 --drop-last --threads 1"
SGD = f"{RUN} --optimizer sgd --momentum 0.9 --lr 0.05"


def install(cli, *modules):
    build = cli.program.parents[1]
    for part in ("bin/gradloom", "lib/libgradloom.so.2"):
        Path(part).parent.mkdir()
        shutil.copy(build / part, part)
    Path("lib/gradloom").mkdir()
    for module in modules:
        shutil.copy(build / module, "lib/gradloom")
    cli.program = Path("bin/gradloom").resolve()
    return cli


@pytest.fixture
def gpu(cli):
    return install(cli, "tests/gradloom-cuda.so")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("transformer", "--val data.npz --validate-every 2 --keep-best --clip-norm 0.5"),
        ("convnet", "--micro-batches 2"),
        ("recurrent", "--ema 0.5"),
    ],
)
def test_it_trains_as_the_cpu_does(gpu, model, options):
    getattr(small_models, model)(gpu)
    found = gpu.train(f"{SGD} {options} --device cuda")
    assert "has not yet been run on a GPU" in found.stderr
    assert_same(found, gpu.train(f"{SGD} {options}"))


def two_layers(cli, x):
    cli.model(
        "g (float[N,4] x) => (float[N,4] y) { h = MatMul(x, v) r = Tanh(h) y = MatMul(r, w) }",
        **small_models.drawn(0, v=(4, 4), w=(4, 4)),
    )
    cli.data(x=x, target=np.arange(len(x)) % 4)


def test_a_step_that_overflows_is_skipped(gpu):
    two_layers(gpu, np.where(np.arange(16)[:, None] == 3, np.nan, np.ones((16, 4), np.float32)))
    run = f"{SGD} --precision fp16 --loss-scale auto --no-shuffle"
    found = gpu.train(f"{run} --device cuda")
    assert [line["skipped"] for line in found.log] == [True, False, True, False, True]
    assert_same(found, gpu.train(run), 2e-3)


def test_ranks_have_a_device_each_and_their_checkpoint_resumes_on_the_cpu(gpu):
    two_layers(gpu, small_models.drawn(1, x=(16, 4))["x"])
    run = f"{SGD.replace('--steps 5', '')} --checkpoint saved --resume"
    gpu.train(f"{run} --steps 2")
    gpu.train(f"{run} --steps 4 --device cuda --parallel data=2,pipeline=2 --zero 3 --micro-batches 2")
    assert_same(gpu.train(f"{run} --steps 5"), gpu.train(SGD))


def test_the_other_commands_and_control_flow(gpu):
    gpu.model(
        """g (float[N] x) => (float[N] y) <float zero = {0}> {
            s = ReduceSum<keepdims=0>(x) c = Greater(s, zero)
            y = If(c) <then_branch = a () => (float[N] p) { p = Mul(x, w) },
                       else_branch = b () => (float[N] q) { q = Add(x, w) }> }""",
        w=[3.0],
    )
    gpu.data(x=[1.0, 2, -3, -4, 5, 6], target=np.zeros(6, np.float32))
    assert gpu.run("--device cuda --batch-size 2")["y"] == approx([3, 6, 0, -1, 15, 18])
    assert gpu.eval("--device cuda --loss l1 --batch-size 2")["loss"] == approx(43 / 6)
    assert gpu.grad("--device cuda --loss l1 --loss-scale 4")["w"] == approx([21 / 6])


def test_an_index_out_of_range_names_its_node(gpu):
    gpu.model("g (int64[N] i) => (float[N] y) { [lookup] y = Gather(w, i) }", w=[1.0, 2])
    gpu.data(i=[0, 1, 1, 0, 1, 5], target=np.zeros(6, np.float32))
    gpu.fails("train model.onnx --data data.npz --loss mse --batch-size 1 --no-shuffle --out o --device cuda", "lookup")


def test_without_the_module_the_message_says_so(cli):
    small_models.convnet(install(cli))
    cli.fails(f"train model.onnx --data data.npz {RUN} --out o --device cuda", "CUDA module")
    cli.fails(f"train model.onnx --data data.npz {RUN} --out o --device tpu", "no device 'tpu'", status=2)
    cli.fails(f"train model.onnx --data data.npz {RUN} --out o --tf32", "--device cuda", status=2)


def test_the_librarys_own_tests_of_a_gpu(cli):
    tests = cli.program.with_name("library_test")
    install(cli, "tests/gradloom-cuda.so").program = tests
    # The library looks for its modules beside itself.
    cli.launcher = [
        "env",
        f"LD_PRELOAD={Path('lib/libgradloom.so.2').resolve()}",
        "ASAN_OPTIONS=verify_asan_link_order=0",
    ]
    assert "[  PASSED  ] 2 tests" in cli("--gtest_filter=OnAGpu.*").stdout
