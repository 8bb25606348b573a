"""The model that comes out is the model that went in, wherever it keeps its weights."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 2)).astype(np.float32)
W = RANDOM.normal(size=(2, 2)).astype(np.float32)
ONES = np.ones(2, np.float32)
TRAIN = "--loss mse --optimizer sgd --lr 0.1 --batch-size 4"
PORTS = "g (float[N,2] x) => (float[N,2] y)"
MERGED = "{ gain = Identity(gamma) h = Mul(x, gamma) t = MatMul(h, w) y = Mul(t, gain) }"


def header(ir_version=10, opset=21):
    opsets = f'"": {opset}, "ai.onnx.ml": 1'
    return f'<ir_version: {ir_version}, opset_import: [{opsets}], producer_name: "pytorch", metadata_props: ["k": "v"]>'


def interface(path):
    model = onnx.load(path, load_external_data=False)
    added = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    inputs = [port for port in model.graph.input if port.name not in added]
    return inputs, *map(list, (model.graph.output, model.opset_import, model.metadata_props)), model.ir_version


def check_round_trip(cli, x=X, tolerance=1e-5):
    """ONNX Runtime, running the file written after two steps, must find the loss that a third step starts from."""
    target = X[::-1].astype(x.dtype)
    cli.data(x=x, target=target)
    losses = cli.train(f"{TRAIN} --steps 3").losses
    trained = cli.train(f"{TRAIN} --steps 2")
    onnx.checker.check_model("trained.onnx", full_check=True)
    assert interface("trained.onnx") == interface("model.onnx")
    y = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x})[0].astype(np.float32)
    assert np.mean((y - target) ** 2) == pytest.approx(losses[2], rel=tolerance)
    assert losses[2] < 0.95 * losses[0]
    return trained.weights


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 8), (10, 21)])
def test_split_initializers_that_are_inputs(cli, ir_version, opset):
    ports = "g (float[N,2] x, float[2] gamma, float[2,2] w) => (float[N,2] y)"
    cli.model(f"{header(ir_version, opset)} {ports} {MERGED}", gamma=ONES, w=W)
    weights = check_round_trip(cli)
    assert (weights["gamma"] != weights["gain"]).all()


def test_16_bit_weights_keep_their_type(cli):
    cli.model(f"{header()} {PORTS.replace('float', 'float16')} {MERGED}", gamma=np.float16(ONES), w=np.float16(W))
    weights = check_round_trip(cli, np.float16(X), tolerance=5e-3)
    assert {value.dtype.name for value in weights.values()} == {"float16"}


def test_weights_in_constant_nodes_stay_there(cli):
    nodes = "w = Constant<value=float[2,2]{1,2,3,4}>() b = Constant<value_floats=[0.5,0.5]>() y = Gemm(x, w, b)"
    cli.model(f"{PORTS} {{ {nodes} }}")
    assert check_round_trip(cli) == {}


def test_weights_of_subgraphs_stay_there_even_under_one_name(cli):
    def branch(value):
        return f"b () => (float[N,2] z) <float[2] w = {{{value}, 3}}> {{ z = Mul(x, w) }}"

    cli.model(f"{PORTS} {{ y = If(c) <then_branch = {branch(1)}, else_branch = {branch(2)}> }}", c=True)
    assert set(check_round_trip(cli)) == {"c"}
    unused = helper.get_node_attr_value(onnx.load("trained.onnx").graph.node[0], "else_branch").initializer[0]
    assert onnx.numpy_helper.to_array(unused).tolist() == [2, 3]


@pytest.mark.parametrize(
    "node",
    [
        "y = ai.onnx.ml.LinearRegressor<targets=2, {}>(x)",
        "label, y = ai.onnx.ml.LinearClassifier<classlabels_ints=[0,1], {}>(x)",
    ],
)
def test_a_linear_model_keeps_its_weights_in_attributes(cli, node):
    cli.model(f"{header()} {PORTS} {{ {node.format('coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.5,0.5]')} }}")
    assert check_round_trip(cli) == {}


def test_no_value_info_outlives_its_tensor(cli):
    node = "y, m2, v2 = BatchNormalization<training_mode=1>(x, s, b, m, v)"
    cli.model(f"{PORTS} <float[2] m2, float[2] v2> {{ {node} }}", s=ONES, b=ONES, m=ONES, v=ONES)
    cli.data(x=X, target=X)
    cli.train(f"{TRAIN} --steps 1")
    onnx.checker.check_model("trained.onnx", full_check=True)
    assert not onnx.load("trained.onnx").graph.value_info


def write_external(cli, path="model.onnx", **entries):
    """The model's `w` is in weights.bin, unless the entries say otherwise."""
    model = cli.model(f"{header()} {PORTS} {MERGED}", gamma=ONES)
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[2, 2])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "weights.bin"} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    Path(path).write_bytes(model.SerializeToString())
    W.tofile("weights.bin")
    cli.data(x=X, target=X)
    return model


def test_external_data_stays_external_and_apart_from_the_inputs(cli):
    write_external(cli, location="trained.onnx.data")
    W.tofile("trained.onnx.data")
    assert (check_round_trip(cli)["w"] != W).all()
    assert Path("trained.onnx.data").read_bytes() == W.tobytes()
    Path("trained.onnx.data").unlink()
    assert any(tensor.external_data for tensor in onnx.load("trained.onnx", load_external_data=False).graph.initializer)
    onnx.checker.check_model("trained.onnx")


def test_external_data_of_a_type_that_cannot_be_computed_with_is_copied(cli):
    model = write_external(cli)
    packed = model.graph.initializer.add(name="packed", data_type=TensorProto.INT4, dims=[8])
    packed.data_location = TensorProto.EXTERNAL
    packed.external_data.add(key="location", value="packed.bin")
    Path("packed.bin").write_bytes(b"abcd")
    Path("model.onnx").write_bytes(model.SerializeToString())
    cli.train(f"{TRAIN} --steps 1")
    Path("packed.bin").unlink()
    assert onnx.load("trained.onnx").graph.initializer[2].raw_data == b"abcd"


def test_the_links_of_a_hugging_face_cache_are_read(cli):
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    write_external(cli, "blobs/1")
    Path("weights.bin").rename("blobs/2")
    Path("snapshot/model.onnx").symlink_to("../blobs/1")
    Path("snapshot/weights.bin").symlink_to("../blobs/2")
    np.testing.assert_allclose(cli.run(model="snapshot/model.onnx")["y"], X @ W, rtol=1e-5)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "{}/weights.bin"}, "outside the model's folder"),
        ({"location": "../weights.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "a link to outside"),
        ({"location": "absent.bin"}, "is missing"),
        ({"offset": 4}, "past the end"),
        ({"offset": 2**63 - 1}, "past the end"),
        ({"offset": -1}, "no count of bytes"),
        ({"length": 12}, "it holds 12 bytes"),
    ],
)
def test_bad_external_data_is_refused(cli, entries, words):
    Path("inner").mkdir()
    write_external(cli, "inner/model.onnx", **{key: str(value).format(Path.cwd()) for key, value in entries.items()})
    W.tofile("inner/weights.bin")
    Path("inner/link.bin").symlink_to("../weights.bin")
    cli.fails("run inner/model.onnx --data data.npz --out out.npz", "'w'", words)


def test_bytes_that_disagree_with_the_shape_are_refused(cli):
    model = cli.model(f"{PORTS} {{ y = MatMul(x, w) }}", w=W)
    model.graph.initializer[0].dims[0] = 2**30
    onnx.save(model, "model.onnx")
    cli.data(x=X)
    cli.fails("run model.onnx --data data.npz --out out.npz", "'w'", "it holds 16 bytes")


def test_an_output_that_is_a_link_stays_one_and_no_data_is_written_through_one(cli):
    write_external(cli)
    Path("store").mkdir()
    for name in ("trained.onnx", "trained.onnx.data"):
        Path("store", name).write_bytes(b"old")
        Path(name).symlink_to(f"store/{name}")
    check_round_trip(cli)
    assert Path("trained.onnx").is_symlink()
    assert Path("store/trained.onnx.data").read_bytes() == b"old"
