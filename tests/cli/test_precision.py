"""Mixed precision and loss scaling."""

import json

import numpy as np
import onnx
import pytest

MLP = """g (float[N,16] x) => (float[N,4] y) {
    h = Gemm(x, w1, b1)  n = LayerNormalization(h, gain)  r = Relu(n)  y = Gemm(r, w2, b2) }"""
NORMED = """g (float[N,1] x) => (float[N,1] y) {
    y, m, v = BatchNormalization<training_mode=1, momentum=0.9>(x, scale, bias, mean, variance) }"""


def mlp(cli, dtype=np.float32, samples=64):
    random = np.random.default_rng(0)
    shapes = {"w1": (16, 32), "b1": (32,), "gain": (32,), "w2": (32, 4), "b2": (4,)}
    weights = {name: (0.3 * random.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}
    cli.model(MLP.replace("float", "float16") if dtype == np.float16 else MLP, **weights)
    x = random.normal(size=(samples, 16)).astype(np.float32)
    cli.data(x=x, target=x[:, :4].argmax(1))


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 2**-5), ("fp16", 2**-8)])
@pytest.mark.parametrize("parts", [1, 3])
def test_training_follows_fp32_within_rounding(cli, precision, tolerance, parts):
    mlp(cli)
    options = "--loss cross-entropy --optimizer sgd --lr 0.1 --steps 10 --clip-norm 0.5"
    exact = cli.train(options)
    rough = cli.train(f"{options} --precision {precision} --micro-batches {parts}")
    assert rough.losses != exact.losses
    np.testing.assert_allclose(rough.losses, exact.losses, rtol=tolerance)
    for name, weight in exact.weights.items():
        assert rough.weights[name].dtype == np.float32
        np.testing.assert_allclose(rough.weights[name], weight, atol=tolerance / 2)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_16_bit_file_keeps_its_types(cli, precision):
    mlp(cli, np.float16)
    trained = cli.train(f"--loss cross-entropy --lr 0.01 --steps 40 --freeze w1 --precision {precision}")
    assert trained.losses[-1] < 0.8 * trained.losses[0]
    assert {weight.dtype for weight in trained.weights.values()} == {np.dtype(np.float16)}
    onnx.checker.check_model("trained.onnx", full_check=True)


def mean_of_products(cli, x):
    text = "g (float16[N,1024] x) => (float16 y) { p = Mul(x, w)  y = ReduceMean<keepdims=0>(p) }"
    cli.model(text, w=np.zeros(1024, np.float16))
    cli.data(x=np.asarray(x, np.float16))


def test_a_scale_past_fp16s_range_works(cli):
    mean_of_products(cli, np.ones((1, 1024)))
    trained = cli.train("--loss model --precision fp16 --loss-scale 131072 --optimizer sgd --lr 1")
    assert (trained.log[0]["loss_scale"], trained.log[0]["skipped"]) == (2**17, False)
    assert (trained.weights["w"] == -(2**-10)).all()


def test_a_product_that_reads_the_scale_itself_runs_in_fp32(cli):
    cli.model(
        "g (float[N,2] x) => (float y) { p = MatMul(x, w)  y = ReduceSum<keepdims=0>(p) }", w=np.eye(2, dtype="f")
    )
    cli.data(x=[[1.0, 2.0], [3.0, 4.0]])
    trained = cli.train("--loss model --precision fp16 --loss-scale 1e6 --optimizer sgd --lr 1")
    np.testing.assert_allclose(trained.weights["w"], np.eye(2) - [[4, 4], [6, 6]], rtol=1e-6)


@pytest.mark.parametrize(
    ("tail", "loss"), [("Identity", "cross-entropy"), ("LogSoftmax", "nll"), ("Identity", "l1"), ("Identity", "mse")]
)
def test_each_loss_takes_a_large_scale(cli, tail, loss):
    random = np.random.default_rng(1)
    text = f"g (float[N,8] x) => (float[N,4] y) {{ p = MatMul(x, w)  y = {tail}(p) }}"
    cli.model(text, w=(0.1 * random.normal(size=(8, 4))).astype("f"))
    target = random.integers(4, size=32) if loss in ("cross-entropy", "nll") else np.full((32, 4), 2, "f")
    cli.data(x=random.normal(size=(32, 8)).astype("f"), target=target)
    options = f"--loss {loss} --optimizer sgd --lr 1"
    scaled = cli.train(f"{options} --precision fp16 --loss-scale 262144")
    assert not scaled.log[0]["skipped"]
    np.testing.assert_allclose(scaled.weights["w"], cli.train(options).weights["w"], atol=2e-3)


@pytest.mark.parametrize("parts", [1, 2])
def test_an_overflowed_step_is_skipped_whole(cli, parts):
    cli.model(NORMED, scale=[1.5], bias=[0.5], mean=[0.0], variance=[1.0])
    options = f"--loss mse --precision fp16 --batch-size 4 --no-shuffle --lr 0.1 --micro-batches {parts}"
    good = [[0.0], [4.0], [1.0], [2.0]]
    cli.data(x=good * 2, target=good * 2)
    clean = cli.train(options)
    cli.data(x=[*good, [1.0], [np.inf], [1.0], [0.0], *good], target=good * 3)
    broken = cli.train(options)
    assert [line["loss"] for line in broken.log] == [clean.losses[0], None, clean.losses[1]]
    assert [line["skipped"] for line in broken.log] == [False, True, False]
    assert [line["loss_scale"] for line in broken.log] == [65536, 65536, 32768]
    # Adam's moments and count, and the running statistics, were left as they were.
    assert all((broken.weights[name] == weight).all() for name, weight in clean.weights.items())


def test_the_scale_falls_until_gradients_fit_and_doubles_after_2000_steps(cli):
    cli.model("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }", w=np.eye(2, dtype="f"))
    cli.data(x=[[1.0, 1.0]], target=[[-2.0, -2.0]])  # the output's gradient is 3
    log = cli.train("--loss mse --precision fp16 --lr 0 --steps 2004").log
    assert [line["loss_scale"] for line in log] == [65536, 32768] + [16384] * 2000 + [32768, 16384]
    assert [line["step"] for line in log if line["skipped"]] == [1, 2, 2003]


@pytest.mark.parametrize("scale", ["auto", "8"])
def test_endless_overflow_ends_the_run(cli, scale):
    mean_of_products(cli, np.full((1, 1024), np.inf))
    command = f"train model.onnx --data data.npz --loss model --precision fp16 --loss-scale {scale} --out o.onnx"
    cli.fails(f"{command} --steps 1000", "32 steps in a row have overflowed", "infinity in the data")


@pytest.mark.parametrize("scale", ["0", "-1", "1e39", "nan", "much"])
def test_a_scale_must_be_a_positive_number(cli, scale):
    mlp(cli)
    cli.fails(f"train model.onnx --data data.npz --loss mse --loss-scale={scale} --out o.onnx", "scale", status=2)


def test_rounding_opens_no_clip_and_breaks_no_tie(cli):
    text = """g (float[N,2] x) => (float[N] y) { p = MatMul(x, w)  q = Mul(p, third)  c = Clip(q, low, high)
        m = ReduceMax<keepdims=0>(c, axes)  y = Mul(m, v) }"""
    cli.model(text, w=np.eye(2, dtype="f"), v=[1.0], third=np.float32(1 / 3), low=0.1, high=0.7, axes=[1])
    cli.data(x=[[1.0, 0.5], [4.0, 0.5], [-1.0, -2.0]], target=[1.0, 1.0, 1.0])
    exact, rough = (cli.grad(f"--loss dot --wrt w --precision {precision}")["w"] for precision in ("fp32", "bf16"))
    np.testing.assert_allclose(rough, exact, rtol=2**-7)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_activations_take_half_the_bytes(cli, precision):
    layers = " ".join(f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})" for i in range(30))
    weights = {f"w{i}": np.eye(32, dtype="f") * (1 + i / 100) for i in range(30)}
    cli.model(f"g (float[N,32] h0) => (float[N,32] h30) {{ {layers} }}", **weights)

    def arena(flags):
        done = cli(f"plan model.onnx --loss mse --batch-size 4096 --json {flags}")
        return json.loads(done.stdout)["memory"]["arena"]

    assert arena(f"--precision {precision}") < 0.6 * arena("")
