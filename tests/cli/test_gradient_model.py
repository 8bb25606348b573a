"""`grad --out F.onnx`: the gradient as a standard ONNX model."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def run_in_onnxruntime(path, **arrays):
    session = onnxruntime.InferenceSession(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, arrays), strict=True))


def write_and_check(cli, options, model="model.onnx", out="gradient.onnx", **arrays):
    """Writes the gradient model, and checks that both runtimes get from it what `grad` computes."""
    cli.data(**arrays)
    expected = cli.grad(options, model)
    cli(f"grad {model} --data data.npz {options} --out {out}")
    onnx.checker.check_model(out, full_check=True)
    for found in run_in_onnxruntime(out, **arrays), cli.run(model=out):
        assert set(found) == {f"{name}_grad" for name in expected} | {"loss"}
        for name, gradient in expected.items():
            assert_close(found[f"{name}_grad"], gradient)
    return onnx.load(out)


def chain(*nodes):
    return "g (x) => (y) { " + "\n".join(nodes) + " }"


def typed(text, x):
    """Gives the input its type, and leaves the batch axis open."""
    axes = ",".join(["N", *map(str, x.shape[1:])])
    return text.replace("g (x)", f"g (float[{axes}] x)", 1)


IMAGES = normal(2, 4, 9, 8)
ROWS = normal(3, 5, 4)
MODELS = {
    "convolutions": (
        IMAGES,
        chain(
            "a = Conv <group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 1]> (x, w, b)",
            "r = Relu(a)",
            "y = ConvTranspose <strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0]> (r, v)",
        ),
        {"w": normal(6, 2, 3, 2), "b": normal(6), "v": normal(6, 3, 3, 3)},
    ),
    "poolings": (
        IMAGES,
        chain(
            "a = Mul(x, w)",
            "m = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (a)",
            "y = AveragePool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (m)",
        ),
        {"w": normal(4, 1, 1)},
    ),
    "one spatial axis": (ROWS, chain("y = Conv <strides = [2]> (x, w)"), {"w": normal(2, 5, 3)}),
    "attention": (
        ROWS,
        chain(
            "n = LayerNormalization(x, scale, bias)",
            "q = MatMul(n, w)",
            "k = Transpose <perm = [0, 2, 1]> (n)",
            "s = MatMul(q, k)",
            "p = Softmax(s)",
            "a = MatMul(p, x)",
            "y = Gelu(a)",
        ),
        {"scale": normal(4), "bias": normal(4) / 3, "w": normal(4, 4)},
    ),
    "activations": (
        ROWS,
        chain("a = Mul(x, w)", "b = Elu(a)", "c = Softplus(b)", "d = HardSwish(c)", "y = ReduceLogSumExp(d, axes)"),
        {"w": normal(4), "axes": [1]},
    ),
    "indexing": (
        ROWS,
        chain(
            "a = Gather <axis = 1> (w, rows)",
            "b = Mul(x, a)",
            "c = Slice(b, starts, ends, axes, steps)",
            "y, where = TopK(c, k)",
        ),
        {
            "w": normal(1, 3, 4),
            "rows": [1, 1, -1, 0, 1],
            "starts": [4],
            "ends": [-9],
            "axes": [1],
            "steps": [-2],
            "k": [2],
        },
    ),
    "recurrence": (ROWS, chain("y = LSTM <hidden_size = 2> (x, w, r)"), {"w": normal(1, 8, 4), "r": normal(1, 8, 2)}),
    "branch": (
        ROWS,
        chain(
            "s = ReduceSum <keepdims = 0> (x)",
            "zero = Constant <value_float = 0.0> ()",
            "c = Less(s, zero)",
            "y = If (c) <then_branch = t () => (a) { a = Mul(x, w) }, else_branch = e () => (b) { b = Div(x, w) }>",
        ),
        {"w": normal(4)},
    ),
    "unbounded loop": (
        ROWS,
        chain(
            "go = Constant <value = bool {1}> ()",
            """y = Loop ("", go, x) <body = b (int64 i, bool c, s) => (again, t) {
                   t = Mul(s, w)
                   size = ReduceL1 <keepdims = 0> (t)
                   limit = Constant <value_float = 200.0> ()
                   again = Less(size, limit)
               }>""",
        ),
        {"w": [1.5, 1.2, 1.3, 1.4]},
    ),
    "quantisation": (
        ROWS,
        chain("a = Mul(x, w)", "q = QuantizeLinear(a, step, zero)", "y = DequantizeLinear(q, step, zero)"),
        {"w": normal(4), "step": 0.01, "zero": np.int8(0)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_grad_and_so_does_its_own_gradient(cli, name):
    x, text, weights = MODELS[name]
    cli.model(typed(text, x), **weights)
    cli.data(x=x)
    target = normal(*cli.run()["y"].shape)
    write_and_check(cli, "--loss mse --wrt '*'", x=x, target=target)
    again = "--loss mse,output=x_grad,target=force --wrt w"
    write_and_check(cli, again, "gradient.onnx", "second.onnx", x=x, target=target, force=x)


def test_its_interface(cli):
    text = "g (float[N,4] x) => (y) { a = BatchNormalization(x, s, b, mean, variance)  y = MatMul(a, w) }"
    cli.model(text, s=normal(4), b=normal(4) / 2, mean=normal(4) / 3, variance=normal(4) ** 2, w=normal(4, 3))
    model = write_and_check(
        cli,
        "--loss cross-entropy --batch-norm frozen --wrt x --wrt w --wrt x",
        x=normal(3, 4),
        target=np.array([2, -100, 0]),
    )
    shapes = {port.name: [axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in model.graph.input}
    assert shapes == {"x": [3, 4], "target": [3]}
    assert [port.name for port in model.graph.output] == ["x_grad", "w_grad", "loss"]
    assert {tensor.name for tensor in model.graph.initializer} == {"s", "b", "w"}
    assert {entry.key: entry.value for entry in model.metadata_props} == {"gradloom.format": "1"}
    roles = {{entry.key: entry.value for entry in node.metadata_props}["gradloom.role"] for node in model.graph.node}
    assert roles == {"forward", "loss", "backward"}
    assert_close(cli.run(model="gradient.onnx")["loss"], cli.eval("--loss cross-entropy")["loss"])
    assert set(cli.grad("--loss model,output=loss", "gradient.onnx")) == {"s", "b", "w"}


def test_a_model_without_weights_gains_none(cli):
    cli.model("g (float[N,3] x) => (y) { c = Constant <value = float[3] {1, 2, 3}> ()  y = Pow(x, c) }")
    write_and_check(cli, "--loss mse --wrt x", x=normal(2, 3), target=normal(2, 3))
    cli.fails("grad gradient.onnx --data data.npz --loss model,output=loss --out g.npz", "no parameter")


def test_force_matching(cli):
    """The energy is sum(w * x^3), so the gradient is 3 w x^2."""
    cli.model("g (float[N,3] x) => (y) { s = Mul(x, x)  c = Mul(s, x)  y = MatMul(c, w) }", w=[1.0, 1.0, 1.0])
    x, truth = normal(16, 3), np.float32([0.5, -1, 2])
    write_and_check(cli, "--loss dot --wrt x", x=x, target=np.ones(16, np.float32))
    cli.data(x=x, target=np.ones(16, np.float32), force=3 * truth * x**2)
    loss = "--loss mse,output=x_grad,target=force"
    assert_close(cli.grad(loss, "gradient.onnx")["w"], (18 * (1 - truth) * x**4).sum(0) / x.size)
    trained = cli.train(f"{loss} --steps 400 --lr 0.05 --weight-decay 0", "gradient.onnx")
    np.testing.assert_allclose(trained.weights["w"], truth, atol=1e-3)


def test_a_stopped_gradient_stays_stopped(cli):
    cli.model("g (float[N] x) => (y) { a = Mul(x, w)  y = Mul(a, x) }", w=[2.0])
    write_and_check(cli, "--loss dot --wrt x --stop-gradient a", x=np.float32([3]), target=np.float32([1]))
    assert cli.run(model="gradient.onnx")["x_grad"] == 6
    assert cli.grad("--loss model,output=loss --wrt x", "gradient.onnx")["x"] == 6


def test_dropout_draws_the_same_mask(cli):
    """With more elements than are folded, so that the hash itself is emitted."""
    cli.model("g (float[N] x) => (y) { a = Mul(x, w)  y = Dropout(a, ratio, on) }", w=[2.0], ratio=0.5, on=True)
    x = normal(2**20 + 1)
    model = write_and_check(cli, "--loss dot --dropout on --wrt x", x=x, target=x)
    assert any(node.op_type == "BitwiseXor" for node in model.graph.node)
    assert "same random numbers" in cli("grad model.onnx --data data.npz --loss dot --out g.onnx").stderr


def test_it_refuses_other_contents_of_an_input_that_decides_a_shape(cli):
    cli.model("g (float[N] x, bool[N] keep) => (y) { a = Mul(x, w)  y = Compress(a, keep) }", w=[2.0])
    arrays = {"x": normal(3), "keep": np.array([True, False, False])}
    write_and_check(cli, "--loss model", **arrays)
    arrays["keep"][1] = True
    with pytest.raises(InvalidArgument, match="'keep' must be as it was"):
        run_in_onnxruntime("gradient.onnx", **arrays)
    cli.data(**arrays)
    cli.fails("run gradient.onnx --data data.npz --out o.npz", "'keep' must be as it was")


def test_a_weight_that_decides_a_shape_becomes_a_constant(cli):
    text = "g (float[N,3] x) => (y) { k = Cast <to = 9> (gate)  a = Sum(x, gate, w)  y = Compress <axis = 1> (a, k) }"
    cli.model(text, gate=[1.0, 0.0, 2.0], w=normal(3))
    model = write_and_check(cli, "--loss model --wrt x", x=normal(2, 3))
    assert [tensor.name for tensor in model.graph.initializer] == ["w"]


def test_a_name_that_is_taken_is_refused(cli):
    cli.model("g (float[N] loss) => (y) { y = Mul(loss, w) }", w=[2.0])
    cli.data(loss=[1.0])
    cli.fails("grad model.onnx --data data.npz --loss model --out g.onnx", "named 'loss'")
    cli.fails("grad model.onnx --data data.npz --loss model --out model.onnx", "it is the input")
