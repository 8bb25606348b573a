"""Valid files that few exporters write, beside ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def by_onnx_runtime(path="model.onnx", **inputs):
    return onnxruntime.InferenceSession(path).run(["y"], inputs)[0]


IMAGES = normal(2, 3, 4, 5)
LOOP = """y = Loop(count, go)<body = step(int64[1] i, bool[1] on) => (bool[1] again, float[2] item) {
    again = Identity(on) number = Gather(x, i) flag = Cast<to=1>(on) item = Concat<axis=0>(number, flag) }>"""
SCAN = """last, y = Scan<num_scan_inputs=1, directions=[1], body = step(float[4] sum, float[4] row) => (
    float[4] next, float[4] item) { next = Add(sum, row) item = Identity(next) }>(lengths, first, x)"""
CASES = {
    "affine": (7, "y = Affine<alpha=3.0, beta=0.25>(x)", IMAGES, {}),
    "crop": (7, "y = Crop<border=[2,0,0,1]>(x)", IMAGES, {}),
    "crop to a size": (7, "y = Crop<border=[1,2,0,1], scale=[2,3]>(x)", IMAGES, {}),
    "dynamic slice": (9, "y = DynamicSlice(x, a, b, c)", IMAGES, {"a": [1], "b": [-1], "c": [3]}),
    "image scaler": (7, "y = ImageScaler<scale=0.5, bias=[1.0, -2.0, 3.0]>(x)", IMAGES, {}),
    "parametric softplus": (7, "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)", IMAGES, {}),
    "scale": (7, "y = Scale<scale=2.0>(x)", IMAGES, {}),
    "scaled tanh": (7, "y = ScaledTanh<alpha=2.0, beta=0.5>(x)", IMAGES, {}),
    "early variance": (7, "y = MeanVarianceNormalization<across_channels=1>(x)", IMAGES, {}),
    "early mean": (7, "y = MeanVarianceNormalization<normalize_variance=0>(x)", IMAGES, {}),
    "batch norm of a vector": (15, "y = BatchNormalization(x, a, a, a, b)", normal(5), {"a": [0.5], "b": [2.0]}),
    "batch norm by position": (
        7,
        "y = BatchNormalization<spatial=0>(x, a, a, a, b)",
        IMAGES,
        {"a": IMAGES[0], "b": IMAGES[1] ** 2},
    ),
    "loop counters of one axis": (21, LOOP, normal(3), {"count": 3, "go": [True]}),
    "an axis that is listed twice": (13, "y = ReduceMean<axes=[1,-3]>(x)", IMAGES, {}),
    "scan of short sequences": (8, SCAN, normal(2, 3, 4), {"lengths": [2, 3], "first": normal(2, 4)}),
    "range of floats": (21, "r = Range(a, b, c) y = Add(x, r)", normal(1), {"a": 0.0, "b": 1.0, "c": 0.01}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs_as_in_onnx_runtime(cli, name):
    opset, nodes, x, constants = CASES[name]
    cli.model(f"g (float{list(x.shape)} x) => (float[] y) {{ {nodes} }}", opset=opset, **constants)
    cli.data(x=x)
    np.testing.assert_allclose(cli.run()["y"], by_onnx_runtime(x=x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("as_node", [False, True])
def test_a_sparse_weight_trains_as_a_dense_one(cli, as_node):
    model = cli.model("g (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([3]), "w"), numpy_helper.from_array(np.int64([1]))
    sparse = helper.make_sparse_tensor(values, indices, [2, 2])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    onnx.save(model, "model.onnx")
    cli.data(x=[[1.0, 2]], target=[[1.0, 1]])
    assert cli.run()["y"].tolist() == [[0, 3]]
    cli.train("--loss dot --optimizer sgd --lr 1 --steps 1")
    onnx.checker.check_model("trained.onnx", full_check=True)
    assert by_onnx_runtime("trained.onnx", x=np.eye(2, dtype=np.float32)).tolist() == [[-1, 2], [-2, -2]]


@pytest.fixture
def gained(cli):
    graph = "g (float[N,2] x, float[N,2] gain) => (float[N,2] y) { a = MatMul(x, w) y = Mul(a, gain) }"
    cli.model(graph, w=[[1.0, 0], [0, 1]], gain=[[1.0, 1]])
    cli.data(x=[[1.0, 2]], gain=[[3.0, 5]], target=[[1.0, 1]])
    cli.data(path="without.npz", x=[[1.0, 2]], target=[[1.0, 1]])
    return cli


def test_data_overrides_an_inputs_initializer(gained):
    assert gained.run()["y"].tolist() == [[3, 10]]
    assert gained.run(data="without.npz")["y"].tolist() == [[1, 2]]
    assert gained.eval("--loss dot")["loss"] == 13
    assert list(gained.grad("--loss dot")) == ["w"]
    assert gained.grad("--loss dot --wrt gain")["gain"].tolist() == [[1, 2]]


def test_an_overridden_initializer_does_not_train_and_is_written_as_it_was(gained):
    weights = gained.train("--loss dot --optimizer sgd --lr 1 --steps 1 --checkpoint saved").weights
    assert {name: value.tolist() for name, value in weights.items()} == {"w": [[-2, -5], [-6, -9]], "gain": [[1, 1]]}
    gained("export model.onnx --checkpoint saved --out exported.onnx")
    assert onnx.load("exported.onnx").graph == onnx.load("trained.onnx").graph


def test_validation_cannot_override_what_training_does_not(gained):
    command = "train model.onnx --data without.npz --val data.npz --loss dot --out trained.onnx"
    gained.fails(command, "'gain'", "both or in neither")
