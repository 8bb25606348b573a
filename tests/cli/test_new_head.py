"""--new-head: a fresh last layer, and a written model that declares its new shapes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from pytest import approx

rng = np.random.default_rng(0)
X = rng.normal(size=(6, 4, 2, 2)).astype(np.float32)
LABELS = np.array([0, 2, 1, -100, 2, 0])
BODY = "g (float[N,4,2,2] x) => ({}) {{ image = Mul(x, gain)  flat = Flatten(image)  {} }}"
TRAIN = "train model.onnx --data data.npz --loss cross-entropy --out out.onnx"

# Each has seven classes.
HEADS = {
    "gemm": ("y = Gemm<transB = 1>(flat, w, b)", {"w": (7, 16), "b": (7,)}),
    "gemm with a row for a bias": ("y = Gemm(flat, w, b)", {"w": (16, 7), "b": (1, 7)}),
    "no bias": ("y = MatMul(flat, w)", {"w": (16, 7)}),
    "softmax": ("h = MatMul(flat, w)  z = Add(b, h)  y = Softmax(z)", {"w": (16, 7), "b": (7,)}),
    "transposed": ("t = Transpose(w)  h = MatMul(flat, t)  y = Add(h, b)", {"w": (7, 16), "b": (7,)}),
    "conv": ("h = Conv(image, w, b)  p = GlobalAveragePool(h)  y = Flatten(p)", {"w": (7, 4, 1, 1), "b": (7,)}),
    "conv and reshape": (
        "c = Conv(image, w)  h = Add(c, b)  s = Constant<value = int64[2] {-1, 7}>()  y = Reshape(h, s)",
        {"w": (7, 4, 2, 2), "b": (7, 1, 1)},
    ),
    "reshape in pieces": (
        """h = MatMul(flat, w)  n = Shape<end = 1>(x)  c = Constant<value_ints = [7]>()
           s = Concat<axis = 0>(n, c)  y = Reshape(h, s)""",
        {"w": (16, 7)},
    ),
    "shared": ("h = MatMul(flat, w)  back = Gemm<transB = 1>(h, w)  y = MatMul(back, w)", {"w": (16, 7)}),
}


def classifier(cli, head, outputs="float[N,7] y", tail=""):
    nodes, shapes = HEADS[head]
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    model = cli.model(BODY.format(outputs, nodes + tail), gain=np.full((4, 1, 1), 0.5, np.float32), **weights)
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")
    cli.data(x=X, target=LABELS)


def run_written():
    onnx.checker.check_model("trained.onnx", full_check=True)
    return onnxruntime.InferenceSession("trained.onnx").run(None, {"x": X})


@pytest.mark.parametrize("head", HEADS)
def test_the_written_model_has_the_classes_of_the_labels(cli, head):
    classifier(cli, head)
    trained = cli.train("--loss cross-entropy --new-head --lr 0.02 --steps 10 --val data.npz")
    assert trained.losses[-1] < trained.losses[0]
    (y,) = run_written()
    declared = onnx.load("trained.onnx").graph.output[0].type.tensor_type.shape.dim
    assert (y.shape, declared[0].dim_param, declared[1].dim_value) == ((6, 3), "N", 3)
    shares = y if head == "softmax" else np.exp(y) / np.exp(y).sum(-1, keepdims=True)
    assert -np.log(shares[LABELS >= 0, LABELS[LABELS >= 0]]).mean() == approx(trained.log[-1]["val_loss"], abs=1e-5)


def test_it_starts_as_a_linear_layer_does_from_the_seed(cli):
    classifier(cli, "gemm")
    first, again, other = (
        cli.train(f"--loss cross-entropy --new-head 500 --steps 0 --seed {seed}").weights for seed in (1, 1, 2)
    )
    assert first["w"].shape == (500, 16)
    for name in "wb":
        assert abs(first[name]).max() == approx(0.25, rel=0.02)
        assert (first[name] == again[name]).all()
        assert (first[name] != other[name]).any()


@pytest.mark.parametrize("option", ["--freeze '*'", "--trainable b"])
def test_it_always_trains(cli, option):
    classifier(cli, "gemm")
    plan = json.loads(cli(f"plan model.onnx --loss cross-entropy --new-head 5 --json {option}").stdout)
    trained = {row["name"]: (row["shape"], row["reason"]) for row in plan["parameters"] if row["trainable"]}
    assert trained == {"w": ([5, 16], "the new head"), "b": ([5], "the new head")}


def test_a_predicted_label_keeps_its_shape(cli):
    classifier(cli, "softmax", "int64[N,1] label, float[N,7] y", "  label = ArgMax<axis = 1>(y)")
    cli.train("--loss cross-entropy --new-head 4")
    assert [output.shape for output in run_written()] == [(6, 1), (6, 4)]


@pytest.mark.parametrize(
    ("loss", "target", "width"),
    [("cross-entropy", np.eye(6, 4), 4), ("bce", np.arange(6) % 2, 1), ("mse", np.ones((6, 2)), 2)],
)
def test_other_targets_tell_its_width_by_their_shape(cli, loss, target, width):
    classifier(cli, "gemm")
    cli.data(x=X, target=target)
    cli.train(f"--loss {loss} --new-head")
    assert run_written()[0].shape == (6, width)


def test_without_data_it_asks_for_the_number(cli):
    classifier(cli, "gemm")
    done = cli("plan model.onnx --loss cross-entropy --new-head", status=1)
    assert "give --new-head N" in done.stdout + done.stderr


def test_what_needs_the_old_classes_is_named(cli):
    classifier(cli, "gemm", "float[N,7] y, float[N,14] twice", "  [doubler] twice = Concat<axis = 1>(y, y)")
    cli.fails(f"{TRAIN} --new-head", "Concat 'doubler'", "old 7 classes")
    cli.fails(f"{TRAIN} --new-head --output twice", "Concat 'doubler'", "expected a Gemm")
