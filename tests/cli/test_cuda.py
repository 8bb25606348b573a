"""`--device cuda` from end to end, on the asynchronous test device in place of the module."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import small_models
import text_models
from pytest import approx
from safetensors import safe_open
from test_parallel import assert_same

RUN = "--loss cross-entropy --batch-size 8 --steps 5 --drop-last --threads 1"
SGD = f"{RUN} --optimizer sgd --momentum 0.9 --lr 0.05"
ANY_STEPS = SGD.replace("--steps 5", "")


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


def work_of(gpu, options):
    return json.loads(gpu(f"plan model.onnx --data data.npz {options} --device cuda --json").stdout)["work"]


def test_in_sixteen_bits_the_rounded_weights_follow_the_others(gpu):
    small_models.transformer(gpu, width=32, layers=1)
    run = f"{ANY_STEPS} --precision bf16 --val data.npz --validate-every 2"
    found = gpu.train(f"{run} --steps 5 --device cuda")
    assert_same(found, gpu.train(f"{run} --steps 5"), 2e-2)
    # A resumed run rounds the weights afresh.
    gpu.train(f"{run} --device cuda --checkpoint saved --steps 3")
    assert_same(found, gpu.train(f"{run} --device cuda --checkpoint saved --resume --steps 5"), 0)
    work = work_of(gpu, f"{SGD} --precision bf16")
    updates = [kernel for kernel in work if kernel["role"] == "optimize" and "bf16" in kernel["types"].split("->")[1]]
    assert len(updates) >= 5
    assert sum(kernel["launches"] for kernel in work if kernel["role"] == "optimize") <= 2


def test_text_trains_and_is_generated_as_on_the_cpu(gpu):
    text_models.write_tokenizer()
    text_models.write_model(cache=True)
    text_models.write_rows([{"text": "the old bridge"}, {"text": "a river"}, {"text": "salt"}] * 2)
    run = "--lora 2 --optimizer sgd --lr 0.1 --batch-size 3 --steps 2 --no-shuffle"
    assert_same(gpu.train(f"{run} --device cuda", data="data.jsonl"), gpu.train(run, data="data.jsonl"))
    generate = "generate trained.onnx --prompt 'the old' --max-tokens 6"
    assert gpu(f"{generate} --device cuda").stdout == gpu(generate).stdout


def test_bytes_are_copied_as_bytes(gpu):
    two_layers(gpu, np.arange(64, dtype=np.uint8).reshape(16, 4))
    run = f"{RUN} --optimizer sgd --lr 0.001"
    assert "u8[8,4]" in work_of(gpu, run)[0]["types"]
    assert_same(gpu.train(f"{run} --device cuda"), gpu.train(run))
    gpu.train(f"{run.replace('--steps 5', '--steps 2')} --checkpoint saved")
    assert_same(gpu.train(f"{run} --device cuda --checkpoint saved --resume"), gpu.train(run))


def test_kernels_are_timed_only_when_asked_and_a_checkpoint_keeps_the_choice(gpu, monkeypatch):
    two_layers(gpu, small_models.drawn(1, x=(16, 4))["x"])

    def choices(fastest, options):
        monkeypatch.setenv("GRADLOOM_TEST_FASTEST", fastest)
        gpu.train(f"{ANY_STEPS} --device cuda {options}")
        metadata = safe_open(max(Path(options.split()[1]).glob("*.safetensors")), "np").metadata()
        return {value for key, value in metadata.items() if key.startswith("kernel/")}

    assert choices("1", "--checkpoint plain --steps 1") == set()
    assert choices("1", "--checkpoint tuned --steps 1 --autotune") == {"1"}
    assert choices("2", "--checkpoint tuned --steps 2 --autotune --resume") == {"1"}
    assert choices("2", "--checkpoint tuned --steps 3 --resume") == {"1"}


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
    run = f"{ANY_STEPS} --checkpoint saved --resume"
    gpu.train(f"{run} --steps 2")
    gpu.train(f"{run} --steps 4 --device cuda --parallel data=2,pipeline=2 --zero 3 --micro-batches 2")
    assert_same(gpu.train(f"{run} --steps 5"), gpu.train(SGD))


@pytest.mark.parametrize("layout", ["data=2", "data=2 --zero 3", "data=2,tensor=2"])
def test_a_captured_step_holds_its_collectives(gpu, layout):
    two_layers(gpu, small_models.drawn(1, x=(16, 4))["x"])
    assert_same(gpu.train(f"{SGD} --device cuda --parallel {layout}"), gpu.train(SGD))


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


def test_a_profile_claims_none_of_the_hosts_ceilings(gpu):
    two_layers(gpu, small_models.drawn(1, x=(16, 4))["x"])
    table = gpu(f"train model.onnx --data data.npz {SGD} --device cuda --profile --out o.onnx").stdout
    assert "matmul" in table
    assert "ceilings" not in table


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
    assert "[  PASSED  ] 3 tests" in cli("--gtest_filter=OnAGpu.*").stdout
