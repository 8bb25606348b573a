"""An output that is a probability already, however that is spelled, is not squashed again."""

import numpy as np
import pytest
from pytest import approx
from small_models import drawn

W = drawn(0, w=(3, 4), x=(6, 3))
SHIFTED = "m = ReduceMax(z, last) d = Sub(z, m) e = Exp(d) s = ReduceSum(e, last)"


def measure(cli, tail, loss, gain=4):
    numbers = {"last": [-1], "one": 1.0, "half": 0.5, "low": 1e-6, "high": 1 - 1e-6, "ten": 10.0, "less": -10.0}
    cli.model(f"g (float[N,3] x) => (float[N,4] y) {{ z = MatMul(x, w) {tail} }}", w=W["w"] * gain, **numbers)
    cli.data(x=W["x"], target=np.eye(4, dtype=np.float32)[np.arange(6) % 4] if "bce" in loss else np.arange(6) % 4)
    return cli.eval(f"--loss {loss}")["loss"], cli.grad(f"--loss {loss}")["w"]


def assert_same(found, expected):
    assert found[0] == approx(expected[0], rel=1e-4)
    assert found[1] == approx(expected[1], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("tail", "gain"),
    [
        (f"{SHIFTED} y = Div(e, s)", 2000),
        (f"{SHIFTED} n = Shape(e) t = Expand(s, n) y = Div(e, t)", 2000),
        (f"{SHIFTED} r = Reciprocal(s) y = Mul(r, e)", 2000),
        (f"{SHIFTED} t = Add(s, low) r = Div(one, t) y = Mul(e, r)", 4),
        ("l = LogSoftmax(z) y = Exp(l)", 4),
        ("l = ReduceLogSumExp(z, last) d = Sub(z, l) y = Exp(d)", 4),
        ("p = Softmax(z) y = Clip(p, low, high)", 4),
        ("p = Softmax(z) q = Softmax(z) s = Add(p, q) y = Mul(s, half)", 4),
    ],
)
def test_a_softmax_is_applied_once(cli, tail, gain):
    assert_same(measure(cli, tail, "cross-entropy", gain), measure(cli, "y = Identity(z)", "cross-entropy", gain))


@pytest.mark.parametrize(
    "tail",
    [
        "p = Sigmoid(z) y = Clip(p, low, high)",
        "n = Neg(z) e = Exp(n) s = Add(e, one) y = Reciprocal(s)",
        "h = Mul(z, half) t = Tanh(h) s = Add(t, one) y = Mul(s, half)",
        "n = Neg(z) p = Sigmoid(n) y = Sub(one, p)",
        "e = Exp(z) s = Add(one, e) y = Div(e, s)",
        "p = Sigmoid(z) l = Log(p) y = Exp(l)",
        "n = Neg(z) s = Softplus(n) l = Neg(s) y = Exp(l)",
    ],
)
def test_a_sigmoid_is_applied_once(cli, tail):
    assert_same(measure(cli, tail, "bce"), measure(cli, "y = Identity(z)", "bce"))


@pytest.mark.parametrize("tail", ["p = Sigmoid(z) g = Mul(z, p) y = Clip(g, less, ten)", "t = Tanh(z) y = Mul(t, ten)"])
@pytest.mark.parametrize("loss", ["bce", "cross-entropy"])
def test_logits_stay_logits(cli, tail, loss):
    assert_same(measure(cli, tail, loss), measure(cli, tail, f"{loss} --scores logits"))


def test_what_may_be_either_is_a_question(cli):
    measure(cli, "p = Softmax(z) y = Mul(p, ten)", "cross-entropy --scores logits")
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "--scores probabilities", status=2)


def test_scores_of_one_sign_are_logits_only_where_classes_compete(cli):
    assert_same(
        measure(cli, "y = Relu(z)", "cross-entropy"), measure(cli, "y = Relu(z)", "cross-entropy --scores logits")
    )
    measure(cli, "y = Relu(z)", "bce --scores logits")
    cli.fails("eval model.onnx --data data.npz --loss bce", "one sign only", status=2)
