"""Which tensors train, in files shaped as exporters write them."""

import numpy as np
import onnx
import pytest
from onnx.helper import set_metadata_props
from small_models import record

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 4)).astype(np.float32)
W = RANDOM.normal(size=(4, 4)).astype(np.float32)
ONES, ZEROS = np.ones(4, np.float32), np.zeros(4, np.float32)
ANGLES = np.arange(4)[:, None] * np.array([1, 0.1, 0.01, 0.001], np.float32)
LOSS = "--loss mse"


def write(cli, body, producer="", functions="", **initializers):
    header = f'<ir_version: 10, opset_import: ["": 21, "local": 1], producer_name: "{producer}">'
    cli.data(x=X, target=X[::-1] + 1)
    return cli.model(f"{header} g (float[4,4] x) => (float[4,4] y) {{ {body} }} {functions}", **initializers)


def fold(model, **sources):
    for tensor in model.graph.initializer:
        if tensor.name in sources:
            set_metadata_props(tensor, {"pkg.onnxscript.optimizer.folded_from": str(sources[tensor.name])})


@pytest.mark.parametrize(
    ("body", "c"),
    [
        ("s = Mul(h, h) e = Add(s, c) r = Sqrt(e) y = Div(h, r)", 1e-5),
        ("s = Abs(h) e = Max(s, c) y = Div(h, e)", 1e-12),
        ("y = Clip(h, c)", -0.5),
        ("y = Min(h, c)", 6.0),
        ("d = Cast<to=1>(c) i = Identity(d) y = Pow(h, i)", 2.0),
        ("y = local.Power(h, c)", 2.0),
        ("d = Div(h, c) y = Erf(d)", 2**0.5),
        ("s = Mul(h, c) p = Softmax(s) y = MatMul(p, x)", 0.125),
        ("s = Sigmoid(h) y = Sub(c, s)", 1.0),
        ("s = Add(h, c) y = Softmax(s)", np.triu(np.full((4, 4), -np.inf), 1)),
        ("m = Cast<to=9>(c) y = Where(m, h, x)", np.eye(4)),
        ("q = QuantizeLinear(h, c) y = DequantizeLinear(q, c)", 0.1),
    ],
)
def test_a_constant_is_recognised(cli, body, c):
    power = '<domain: "local", opset_import: ["": 21]> Power (a, b) => (z) { z = Pow(a, b) }'
    write(cli, f"h = MatMul(x, w) {body}", functions=power, w=W, c=np.array(c, np.float32))
    assert set(cli.grad(LOSS)) == {"w"}


@pytest.mark.parametrize(
    ("body", "c"),
    [
        ("y = Mul(h, c)", np.tril(np.ones((4, 4)))),
        ("y = MatMul(h, c)", np.tril(np.ones((4, 4)))),
        ("y = Add(h, c)", np.sin(ANGLES)),
        ("y = Mul(h, c)", np.cos(ANGLES)),
        ("a = Mul(h, c) y = Cos(a)", [1, 0.1, 0.01, 0.001]),
        ("d = Sub(x, c) n = Div(d, c) y = Add(h, n)", [0.4, 0.5, 0.6, 0.7]),
    ],
)
def test_a_named_table_of_designed_values_is_a_question(cli, body, c):
    write(cli, f"h = MatMul(x, w) {body}", w=W, c=np.array(c, np.float32))
    cli.fails(f"grad model.onnx --data data.npz {LOSS} --out g.npz", "--unfreeze c", status=2)
    assert set(cli.grad(f"{LOSS} --freeze c")) == {"w"}
    assert set(cli.grad(f"{LOSS} --unfreeze c")) == {"w", "c"}


@pytest.mark.parametrize(
    ("body", "p"),
    [
        ("y = Mul(x, p)", np.full(4, 1e-6)),
        ("y = Mul(x, p)", 0.5),
        ("y = Add(x, p)", np.zeros((4, 4))),
        ("y = MatMul(x, p)", np.eye(4)),
        ("s = Mul(x, p) y = Softmax(s)", 2.0),
        ("s = Constant<value_ints=[4,4]>() e = Expand(p, s) y = Add(x, e)", np.zeros((1, 4))),
        ("c = Clip(x, p) y = Mul(c, p)", 0.25),
    ],
)
def test_the_only_tensor_that_could_train_does(cli, body, p):
    write(cli, body, p=np.array(p, np.float32))
    assert cli.grad(LOSS)["p"].any()


def test_an_initial_state_trains_if_asked(cli):
    cli.model("g (float[4,1,4] x) => (float[4,1,1,4] y) { y = RNN<hidden_size=4>(x, w, r, , , h) }",
              w=W[None], r=W.T[None], h=ZEROS[None, None])  # fmt: skip
    cli.data(x=X[:, None], target=X[:, None, None])
    assert cli.grad(f"{LOSS} --unfreeze h")["h"].any()


def test_metadata_overrules_appearances(cli):
    body = "a = Add(x, table) b = Mul(a, buffer) c = MatMul(b, v1) d = Add(c, v2) y = Mul(d, v3)"
    model = write(cli, body, "pytorch", table=np.sin(ANGLES).astype(np.float32), buffer=X, v1=W, v2=X + 1, v3=0.3)
    fold(model, v1=["fc.weight"], v2=["buffer", "val_1"])
    calls = [("", "add", "%x, %p_table"), ("", "mul", "%a, %b_buffer"), ("fc", "linear", "%b, %p_fc_weight"),
             ("", "add", "%c, %slice_1"), ("", "mul", "%d, 0.3")]  # fmt: skip
    record(model, {"table": "PARAMETER", "fc.weight": "PARAMETER", "buffer": "BUFFER"}, calls)
    assert set(cli.grad(LOSS)) == {"table", "v1"}
    for pattern in ("fc.weight", "fc", "'fc.Mat*'"):
        assert set(cli.grad(f"{LOSS} --freeze {pattern}")) == {"table"}


def test_a_pattern_matches_the_node_and_its_module(cli):
    write(cli, '["/layer1/layer1.0/fc/MatMul"] h = MatMul(x, v) y = Add(h, b)', "pytorch", v=W, b=ZEROS)
    for pattern in ("'/layer1/*'", "'layer1.0.fc.*'"):
        assert set(cli.grad(f"{LOSS} --freeze {pattern}")) == {"b"}


def assert_same(found, expected):
    assert set(found) == set(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-7)


def test_merged_parameters_split_only_for_an_exporter_that_merges(cli):
    body = "h = Mul(x, gamma) t = Tanh(h) y = Mul(t, gain)"
    write(cli, body, gamma=ONES, gain=ONES)
    apart = cli.grad(LOSS)
    together = {"gamma": apart["gamma"] + apart["gain"]}
    write(cli, "gain = Identity(gamma) " + body, "pytorch", gamma=ONES)
    assert_same(cli.grad(LOSS), apart)
    assert_same(cli.grad(f"{LOSS} --keep-merged"), together)
    assert "--keep-merged" in cli.train(f"{LOSS} --steps 1").stderr
    write(cli, body.replace("gain", "gamma"), "pytorch", gamma=ONES)
    assert_same(cli.grad(LOSS), {"gamma": apart["gamma"], "gamma_2": apart["gain"]})
    write(cli, "gain = Identity(gamma) " + body, gamma=ONES)
    assert_same(cli.grad(LOSS), together)
    # The older exporter marks every merge with an Identity, so this is one layer that is called twice.
    calls = '["/scale/Mul"] h = Mul(x, gamma) t = Tanh(h) ["/scale_1/Mul"] y = Mul(t, gamma)'
    write(cli, calls, "pytorch", gamma=ONES)
    assert_same(cli.grad(LOSS), together)


@pytest.mark.parametrize(
    ("copy", "second", "names"), [("b", "/layers.1/fc", {"a", "b"}), ("onnx::MatMul_9", "/layers.0/fc_1", {"a"})]
)
def test_equal_random_weights_split_only_between_cloned_layers(cli, copy, second, names):
    body = (
        f'"{copy}" = Identity(a) ["/layers.0/fc/MatMul"] h = MatMul(x, a) ["{second}/MatMul"] y = MatMul(h, "{copy}")'
    )
    write(cli, body, "pytorch", a=W)
    assert set(cli.grad(LOSS)) == names


def test_cloned_layers_split_where_the_exporter_lost_its_record(cli):
    write(cli, "h = Gemm(x, a) y = Gemm(h, b)", a=W, b=W)
    apart = cli.grad(LOSS)
    model = write(cli, 'h = Gemm(x, "layers.0.w") y = Gemm(h, "layers.0.w")', "pytorch", **{"layers.0.w": W})
    record(model, {"layers.0.w": "PARAMETER", "layers.1.w": "PARAMETER"}, [])
    assert_same(cli.grad(LOSS), {"layers.0.w": apart["a"], "layers.1.w": apart["b"]})


def test_recorded_calls_tell_merged_from_shared_and_made_up(cli):
    norms = " ".join(f"{y} = LayerNormalization({x}, {{}})" for x, y in ("xa", "ab", "bc", "cy"))
    write(cli, norms.format("m", "n", "k", "n"), m=ONES, n=ONES, k=ONES)
    expected = cli.grad(f"{LOSS} --freeze k")
    arguments = ["%x, [4], %p_m", "%a, [4], %p_n", "%b, [4]", "%c, [4], %p_n"]
    model = write(cli, norms.format(*"mmmm"), "pytorch", m=ONES)
    record(model, {"m": "PARAMETER", "n": "PARAMETER"}, [("", "layer_norm", text) for text in arguments])
    assert_same(cli.grad(LOSS), expected)
    cli.train(f"{LOSS} --steps 0")
    assert_same(cli.grad(LOSS, model="trained.onnx"), expected)


@pytest.mark.parametrize("producer", ["", "pytorch"])
@pytest.mark.parametrize("statistics", ["zeros, ones", "mean, var"])
def test_running_statistics_share_with_nothing(cli, producer, statistics):
    copies = "mean = Identity(zeros) var = Identity(ones)" if "var" in statistics else ""
    write(cli, f"{copies} y = BatchNormalization(x, ones, zeros, {statistics})", producer, ones=ONES, zeros=ZEROS)
    weights = cli.train(f"{LOSS} --steps 1 --optimizer sgd --lr 0 --batch-norm train --keep-merged").weights
    scale, bias, mean, variance = (weights[name] for name in onnx.load("trained.onnx").graph.node[-1].input[1:])
    assert (scale == 1).all()
    assert (bias == 0).all()
    np.testing.assert_allclose(mean, 0.1 * X.mean(0), rtol=1e-5)
    np.testing.assert_allclose(variance, 0.9 + 0.1 * X.var(0, ddof=1), rtol=1e-5)
    assert set(cli.grad(f"{LOSS} --keep-merged")) == {"ones", "zeros"}


def test_an_embedding_stored_twice_is_tied_and_written_twice(cli):
    text = "g (int64[4] i) => (float[4,4] y) {{ {} h = Gather(table, i) y = MatMul(h, head) }}"
    cli.data(i=[0, 3, 3, 1], target=X)
    cli.model(text.format("head = Transpose(table)"), table=W)
    expected = cli.train(f"{LOSS} --steps 3").weights["table"]
    cli.model(text.format(""), table=W, head=W.T)
    trained = cli.train(f"{LOSS} --steps 3")
    assert_same(trained.weights, {"table": expected, "head": expected.T})
    assert "tied" in trained.stderr


def test_a_token_repeated_for_each_sample_is_one_weight(cli):
    write(cli, "y = Add(x, token)", token=ZEROS[None])
    expected = cli.train(f"{LOSS} --steps 3").weights["token"]
    model = write(cli, "y = Add(x, expand)", "pytorch", expand=np.zeros((4, 4), np.float32))
    fold(model, expand=["token", "val_1"])
    record(model, {"token": "PARAMETER"}, [("", "add", "%x, %expand")])
    assert_same(cli.train(f"{LOSS} --steps 3").weights, {"expand": expected.repeat(4, 0)})


def test_a_bias_that_was_folded_for_each_sample_is_still_that_bias(cli):
    write(cli, "h = Add(x, b) t = Tanh(h) y = Add(t, b)", b=X[0])
    expected = cli.train(f"{LOSS} --steps 3").weights["b"]
    model = write(cli, "h = Add(x, linear) t = Tanh(h) y = Add(t, b)", "pytorch", b=X[0], linear=np.tile(X[0], (4, 1)))
    fold(model, linear=["b", "zeros"])
    record(model, {"b": "PARAMETER"}, [])
    assert_same(cli.train(f"{LOSS} --steps 3").weights, {"b": expected, "linear": np.tile(expected, (4, 1))})


def test_a_layers_weight_that_is_named_as_a_constant_is_a_question(cli):
    write(
        cli,
        '["/MatMul"] h = MatMul(x, components) y = Gemm(h, "fc.weight")',
        "pytorch",
        components=X,
        **{"fc.weight": W},
    )
    cli.fails(f"grad model.onnx --data data.npz {LOSS} --out g.npz", "--freeze components", status=2)


def test_constant_nodes_train_only_in_a_file_without_other_weights(cli):
    body = (
        "c = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>() k = Constant<value_float=3.0>() h = Mul(x, c) y = Mul(h, {})"
    )
    write(cli, body.format("k"))
    cli.fails(f"grad model.onnx --data data.npz {LOSS} --out g.npz", "--unfreeze c", status=2)
    assert set(cli.grad(f"{LOSS} --unfreeze c")) == {"c"}
    write(cli, body.format("w"), w=W)
    assert set(cli.grad(LOSS)) == {"w"}


def test_a_folded_transpose_is_tied_unless_it_is_symmetric(cli):
    body = 'h = MatMul(x, "onnx::MatMul_8") t = Tanh(h) y = MatMul(t, weight)'
    write(cli, f'"onnx::MatMul_8" = Transpose(weight) {body}', "pytorch", weight=W)
    expected = cli.train(f"{LOSS} --steps 3").weights["weight"]
    write(cli, body, "pytorch", weight=W, **{"onnx::MatMul_8": W.T})
    assert_same(cli.train(f"{LOSS} --steps 3").weights, {"weight": expected, "onnx::MatMul_8": expected.T})
    write(cli, body, "pytorch", weight=W + W.T, **{"onnx::MatMul_8": W + W.T})
    assert set(cli.grad(LOSS)) == {"weight", "onnx::MatMul_8"}


@pytest.mark.parametrize(("padding", "rows"), [("", [1, 1, 0, 2]), (", -1, True", [1, 1, 0, 2]), (", 3", [1, 1, 0, 0])])
def test_the_padding_row_of_an_embedding_gets_no_gradient(cli, padding, rows):
    model = cli.model("g (int64[4] i) => (float[4,4] y) { y = Gather(table, i) }", table=W)
    record(model, {"table": "PARAMETER"}, [("e", "embedding", f"%p_table, %i{padding}")])
    cli.data(i=[0, 3, 3, 1], target=np.ones((4, 4), np.float32))
    assert cli.grad("--loss dot")["table"].tolist() == [[count] * 4 for count in rows]
    assert (cli.run()["y"] == W[[0, 3, 3, 1]]).all()


def test_parameters_that_the_exporter_removed_are_named(cli):
    model = write(cli, "y = MatMul(x, val_0)", "pytorch", val_0=W)
    signature = {"fc.weight": "PARAMETER", "fc.bias": "PARAMETER", "count": "BUFFER"}
    record(model, signature, [("fc", "linear", "%x, %p_fc_weight, %p_fc_bias")])
    stderr = cli.train(LOSS).stderr
    assert "of the module: 'fc.bias';" in stderr
    assert "gradloom.export" in stderr
