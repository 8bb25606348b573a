"""--lora. A model with factors must compute what the same model does with W + scale B A for its weight."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from pytest import approx
from safetensors.numpy import load_file, save_file

A, B = "w.lora_A.weight", "w.lora_B.weight"
TRAIN = "train model.onnx --data data.npz --loss mse --out out.onnx"
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def branching(then):
    body = f"() => (float[] a) {{ a = {then} }}"
    return f"on = Constant<value = bool {{1}}>()  y = If<then_branch = t {body}, else_branch = e {body}>(on)"


# The nodes, the shapes of x and w, and whether w is [inputs, outputs].
LAYERS = {
    "matmul": ("y = MatMul(x, w)", (2, 5, 4), (4, 3), True),
    "weight first": ("y = MatMul(w, x)", (2, 4, 5), (3, 4), False),
    "transposed": ("t = Transpose(w)  y = MatMul(x, t)", (5, 4), (3, 4), False),
    "gemm": ("y = Gemm<transB = 1>(x, w)", (5, 4), (3, 4), False),
    "gemm of transposed data": ("y = Gemm<transA = 1, alpha = 0.5>(x, w)", (4, 4), (4, 3), True),
    "gemm with the weight first": ("y = Gemm<transA = 1, transB = 1>(w, x)", (5, 4), (4, 3), True),
    "both ways": ("h = MatMul(x, w)  y = Gemm<transB = 1>(h, w)", (5, 4), (4, 3), True),
    "conv": ("y = Conv<strides = [2, 1], pads = [1, 1, 1, 1]>(x, w)", (2, 4, 5, 5), (3, 4, 3, 2), False),
    "in a branch": (branching("MatMul(x, w)"), (5, 4), (4, 3), True),
}


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def layer(cli, nodes, x, **weights):
    """Writes the model, and data for it."""
    cli.model(f"g (float[{','.join('?' * x.ndim)}] x) => (float[] y) {{ {nodes} }}", **weights)
    y = run_onnx("model.onnx", x)
    cli.model(f"g (float[{','.join('?' * x.ndim)}] x) => (float[{','.join('?' * y.ndim)}] y) {{ {nodes} }}", **weights)
    cli.data(x=x, target=normal(*y.shape))


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_and_export_are_those_of_the_merged_weight(cli, name):
    nodes, x_shape, shape, is_transposed = LAYERS[name]
    w = normal(*shape)
    layer(cli, nodes, normal(*x_shape), w=w)
    outputs, *inputs = shape[::-1] if is_transposed else shape
    a, b = normal(2, *inputs), normal(outputs, 2, *[1] * (len(inputs) - 1))
    save_file({A: a, B: b}, "start.safetensors")
    options = "--loss mse --adapter start.safetensors --lora-alpha 3"
    gradients = cli.grad(options)
    merged = cli.train(f"{options} --steps 0").weights

    a, b = a.reshape(2, -1), b.reshape(-1, 2)
    assert merged["w"] == approx(w + 1.5 * ((b @ a).T if is_transposed else b @ a).reshape(shape), abs=1e-5)
    assert onnx.load("trained.onnx").graph.node == onnx.load("model.onnx").graph.node
    dense = cli.grad("--loss mse", model="trained.onnx")["w"]
    dense = dense.T if is_transposed else dense.reshape(outputs, -1)
    assert (list(gradients), list(merged)) == ([A, B], ["w"])
    assert gradients[A].reshape(a.shape) == approx(1.5 * b.T @ dense, rel=1e-4, abs=1e-4)
    assert gradients[B].reshape(b.shape) == approx(1.5 * dense @ a.T, rel=1e-4, abs=1e-4)


DYNAMIC = """q, step, zero = DynamicQuantizeLinear(x)  sums = {}(q, w, zero)  f = Cast<to = 1>(sums)
             both = Mul(step, scale)  y = Mul(f, both)"""
QUANTIZED = {
    "matmul": ("d = DequantizeLinear(w, scale)  y = MatMul(x, d)", (5, 4), (4, 3)),
    "conv": ("d = DequantizeLinear(w, scale)  y = Conv(x, d)", (2, 4, 3, 3), (3, 4, 2, 2)),
    "dynamic matmul": (DYNAMIC.format("MatMulInteger"), (5, 4), (4, 3)),
    "dynamic conv": (DYNAMIC.format("ConvInteger"), (2, 4, 3, 3), (3, 4, 2, 2)),
    "in a branch": ("d = DequantizeLinear(w, scale)  " + branching("MatMul(x, d)"), (5, 4), (4, 3)),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_weight_stays_and_gets_a_branch(cli, name):
    nodes, x_shape, shape = QUANTIZED[name]
    x, w = normal(*x_shape), rng.integers(0, 100, shape, np.uint8)
    layer(cli, nodes, x, w=w, scale=np.float32(0.01))
    trained = cli.train("--loss mse --lora 2 --lora-alpha 4 --lr 0.05 --steps 9 --save-adapter adapter.safetensors")
    assert trained.losses[-1] < trained.losses[0]
    assert (trained.weights["w"] == w).all()
    onnx.checker.check_model("trained.onnx", full_check=True)
    adapter = load_file("adapter.safetensors")
    change = 2 * np.tensordot(adapter[B].reshape(3, 2), adapter[A], 1)
    if x.ndim == 2:
        expected = x @ change.T
    else:
        expected = np.einsum("ncyxij,ocij->noyx", np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3)), change)
    assert run_onnx("trained.onnx", x) - run_onnx("model.onnx", x) == approx(expected, abs=1e-5)


def language_model(cli, head):
    cli.model(
        f"""g (int64[N,5] x) => (float[N,5,9] y) {{
          e = Gather(table, x)  u = MatMul(e, "up.weight")  v = Add(u, "up.bias")  r = Tanh(v)
          ["/block/down/MatMul"] d = MatMul(r, anonymous)  h = Tanh(d)  t = Transpose({head})  y = MatMul(h, t) }}""",
        **{"table": normal(9, 4), "up.weight": normal(4, 64), "up.bias": normal(64), "anonymous": normal(64, 4) / 8},
        **({} if head == "table" else {head: normal(9, 4)}),
    )
    x = rng.integers(0, 9, (6, 5))
    cli.data(x=x, target=np.roll(x, 1, 1) % 3)
    return x


def trainable(cli, options):
    plan = json.loads(cli(f"plan model.onnx --data data.npz --loss cross-entropy --json {options}").stdout)
    return {row["name"]: row["reason"] for row in plan["parameters"] if row["trainable"]}


def factors_of(**weights):
    return {
        f"{module}.lora_{letter}.weight": f"a LoRA factor of {weight}"
        for module, weight in weights.items()
        for letter in "AB"
    }


@pytest.mark.parametrize("head", ["table", "head"])
def test_the_usual_targets_leave_out_the_head_and_embeddings(cli, head):
    language_model(cli, head)
    up, down = factors_of(up="up.weight"), factors_of(**{"block.down": "anonymous"})
    assert trainable(cli, "--lora 2") == up | down
    assert trainable(cli, "--lora 2 --lora-target '*down'") == down
    assert trainable(cli, "--lora 2 --freeze block.down") == up
    assert set(trainable(cli, "--lora 2 --trainable 'up.*'")) == {*down, "up.weight", "up.bias"}


def test_the_factors_start_as_peft_s_and_change_nothing(cli):
    language_model(cli, "table")
    cli.train("--loss cross-entropy --lora 16 --steps 0 --save-adapter adapter.safetensors")
    adapter = load_file("adapter.safetensors")
    assert abs(adapter["block.down.lora_A.weight"]).max() == approx(1 / 8, rel=0.01)
    assert not adapter["block.down.lora_B.weight"].any()
    assert onnx.load("trained.onnx").graph == onnx.load("model.onnx").graph


def test_a_tied_head_gets_a_branch_and_leaves_the_embedding(cli):
    x = language_model(cli, "table")
    trained = cli.train("--loss cross-entropy --lora 2 --lora-target table --lr 0.1 --steps 5 --val data.npz")
    assert (trained.weights["table"] == numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0])).all()
    assert cli.eval("--loss cross-entropy", "trained.onnx")["loss"] == approx(trained.log[-1]["val_loss"])
    assert run_onnx("trained.onnx", x) == approx(cli.run(model="trained.onnx")["y"], abs=1e-4)


def test_the_adapter_alone_rebuilds_the_trained_model(cli):
    language_model(cli, "head")
    options = "--loss cross-entropy --new-head 3"
    lora = "--lora 2 --lora-alpha 8 --lora-target '*' --trainable 'up.*' --save-adapter adapter.safetensors"
    trained = cli.train(f"{options} {lora} --lr 0.02 --steps 5 --ema 0.5 --val data.npz")
    assert cli.eval("--loss cross-entropy", "trained.onnx")["loss"] == approx(trained.log[-1]["val_loss"], rel=1e-5)
    rebuilt = cli.train(f"{options} --adapter adapter.safetensors --steps 0 --seed 7")
    assert all((rebuilt.weights[name] == weight).all() for name, weight in trained.weights.items())
    cli.fails(f"{TRAIN} --adapter adapter.safetensors", "'head' is f32[3,4], but the model's is f32[9,4]")


def test_a_half_precision_model_keeps_its_types(cli):
    w, x = normal(4, 3).astype(np.float16), normal(5, 4).astype(np.float16)
    cli.model("g (float16[N,4] x) => (float16[N,3] y) { y = MatMul(x, w) }", w=w)
    cli.data(x=x, target=normal(5, 3))
    trained = cli.train("--loss mse --lora 1 --lr 0.1 --steps 5")
    assert trained.weights["w"].dtype == np.float16
    assert cli.eval("--loss mse", "trained.onnx")["loss"] < trained.losses[0]


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--lora 2 --lora-target up.wieght", "did you mean 'up.weight'?", 1),
        ("--lora 2 --lora-target up.bias", "matches no weight of a matrix product", 1),
        ("--lora 2 --freeze '*'", "no weight to adapt", 1),
        ("--adapter data.npz", "no factors for this model's layers", 1),
        ("--lora-alpha 2", "need --lora", 2),
        ("--save-adapter adapter.safetensors", "--lora", 2),
    ],
)
def test_a_wrong_request_is_refused(cli, options, words, status):
    language_model(cli, "table")
    cli.fails(f"{TRAIN} {options}", words, status=status)


def test_no_tensor_of_a_step_is_as_large_as_the_weight(cli):
    w = normal(1024, 1024)
    cli.model("g (float[N,1024] x) => (float[N,1024] y) { y = MatMul(x, w) }", w=w)
    memory = json.loads(cli("plan model.onnx --loss mse --lora 4 --batch-size 8 --threads 1 --json").stdout)["memory"]
    assert memory["arena"] + memory["optimizer"] < w.nbytes / 2
