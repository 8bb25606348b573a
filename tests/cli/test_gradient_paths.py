"""Gradients that the graph alone would get wrong, and that an exporter's record or habit decides."""

import numpy as np
import pytest
from small_models import drawn, record

HEADER = '<ir_version: 10, opset_import: ["": 21], producer_name: "{}">'
W = drawn(0, w=(3, 3))["w"]


def write(cli, body, calls, signature, **initializers):
    text = f"{HEADER.format('pytorch')} g (float[1,3] x) => (y) {{ {body} }}"
    record(cli.model(text, **initializers), dict.fromkeys(signature, "PARAMETER"), [("", *call) for call in calls])
    cli.data(x=[[1.0, 1, 1]], target=[[1.0, 1, 1]])


@pytest.mark.parametrize(
    ("node", "function", "expected"),
    [
        ("Clip(h, low, high)", "clamp", [1, 1, 1]),
        ("Clip(h, low, high)", "hardtanh", [0, 1, 0]),
        ("Max(h, low)", "clamp_min", [1, 1, 1]),
        ("Max(h, low)", "maximum", [0.5, 1, 1]),
    ],
)
def test_the_recorded_function_decides_at_a_bound(cli, node, function, expected):
    calls = [("mul", "%x, %p_w"), (function, "%h")]
    write(cli, f"h = Mul(x, w) y = {node}", calls, ["w"], w=[0.0, 3, 6], low=0.0, high=6.0)
    assert cli.grad("--loss dot")["w"].tolist() == expected


@pytest.mark.parametrize(("high", "expected"), [(6.0, [0, 1, 0]), (5.0, [1, 1, 1])])
def test_a_clip_without_a_record_is_a_clamp_unless_it_is_relu6(cli, high, expected):
    cli.model("g (float[1,3] x) => (y) { h = Mul(x, w) y = Clip(h, low, high) }", w=[0.0, 3, high], low=0.0, high=high)
    cli.data(x=[[1.0, 1, 1]], target=[[1.0, 1, 1]])
    assert cli.grad("--loss dot")["w"].tolist() == expected


@pytest.mark.parametrize(("function", "expected"), [("amax", [0, 0.5, 0.5]), ("max.dim", [0, 1, 0])])
def test_the_recorded_function_decides_between_ties(cli, function, expected):
    calls = [("mul", "%x, %p_w"), (function, "%h, 1")]
    write(cli, "h = Mul(x, w) y = ReduceMax(h, axes)", calls, ["w"], w=[1.0, 2, 2], axes=[1])
    cli.data(x=[[1.0, 1, 1]], target=[[1.0]])
    assert cli.grad("--loss dot")["w"].tolist() == expected


@pytest.mark.parametrize("is_optimized", [False, True])
def test_the_gradient_stops_where_the_module_detached(cli, is_optimized):
    body = "h = Mul(x, w) " + ("y = Mul(h, h)" if is_optimized else "detach = Identity(h) y = Mul(h, detach)")
    calls = [("mul", "%x, %p_w"), *([] if is_optimized else [("detach", "%h")]), ("mul", "%h, %detach")]
    write(cli, body, calls, ["w"], w=[1.0, 2, 3])
    assert cli.grad("--loss dot")["w"].tolist() == [1, 2, 3]


def test_a_stack_of_a_tensor_and_its_detached_copy(cli):
    body = "h = Mul(x, w) row = Unsqueeze(h, axes) both = Concat<axis = 0>(row, row) y = Sum(both)"
    model = cli.model(f"g (float[1,3] x) => (y) {{ {body} }}", w=[1.0, 2, 3], axes=[0])
    record(model, {"w": "PARAMETER"}, [("", "mul", "%x, %p_w"), *[("", "stack", "[%h, %detach]")] * 2])
    cli.data(x=[[1.0, 1, 1]], target=np.ones((2, 1, 3), np.float32))
    assert cli.grad("--loss dot")["w"].tolist() == [1, 1, 1]


def test_attention_drops_at_the_recorded_ratio(cli):
    calls = [("scaled_dot_product_attention", "%x, %x, %p_w, None, 0.75")] * 2
    write(cli, "p = Softmax(x) y = MatMul(p, w)", calls, ["w"], w=W)
    cli.data(x=np.ones((1, 3), np.float32), target=np.ones((1, 3), np.float32))
    assert cli.grad("--loss dot --dropout off")["w"] == pytest.approx(1 / 3)
    assert set(np.round(3 * cli.grad("--loss dot")["w"].ravel())) <= {0, 4}


def test_a_bias_that_was_removed_for_being_zero_trains(cli):
    write(cli, 'y = Gemm<transB = 1>(x, "fc.weight")', [], ["fc.weight", "fc.bias"], **{"fc.weight": W})
    assert cli.train("--loss dot --optimizer sgd --lr 1").weights["fc.bias"].tolist() == [-1, -1, -1]


@pytest.mark.parametrize("options", ["", "--lora 1 --lora-target val_0 --trainable fc.bias"])
def test_a_single_zero_that_is_no_longer_added_trains(cli, options):
    calls = [("linear", "%x, %p_fc_weight, %p_fc_bias")]
    write(cli, "y = MatMul(x, val_0)", calls, ["fc.weight", "fc.bias"], val_0=W[:, :1])
    cli.data(x=[[0.0, 0, 0]], target=[[1.0]])
    assert cli.train(f"--loss dot --optimizer sgd --lr 1 {options}").weights["fc.bias"] == -1
    assert cli.run(model="trained.onnx")["y"] == -1


@pytest.mark.parametrize(("producer", "has_two"), [("tf2onnx", False), ("pytorch", True)])
def test_a_recurrent_layer_trains_the_biases_that_its_framework_has(cli, producer, has_two):
    text = f"{HEADER.format(producer)} g (float[2,1,3] x) => (y) {{ y = RNN<hidden_size = 3>(x, w, r, b) }}"
    cli.model(text, w=W[None], r=W.T[None] / 2, b=[[0.3, -0.1, 0.7, 0, 0, 0]])
    cli.data(x=W[:2, None], target=W[1:, None, None])
    first, second = np.split(cli.grad("--loss mse --sample-axis x=1 --sample-axis target=2")["b"][0], 2)
    assert first.all()
    assert (second == first * has_two).all()
