"""Where the samples and the classes are. Each model is compared with a twin that has them in the usual place."""

import json

import numpy as np
import pytest
from pytest import approx
from small_models import drawn

T, N = 5, 8
W = drawn(0, w=(1, 4, 3), r=(1, 4, 4), head=(4, 2), x=(T, N, 3), y=(T, N, 2), state=(1, N, 4), mix=(3, 2))
RECURRENT = "all, last = RNN<hidden_size=4>({}, w, r) h = Squeeze(all, one) {} = MatMul(h, head)"
SGD = "--optimizer sgd --lr 0.5 --batch-size 4 --steps 4"
SWAP = "Transpose<perm=[1,0,2]>"


def write(cli, signature, body):
    cli.model(f"g {signature} {{ {body} }}", one=[1], **{name: W[name] for name in ("w", "r", "head")})


def expected_losses(cli, options, **arrays):
    write(cli, "(float[N,T,3] x) => (float[N,T,2] y)", f"t = {SWAP}(x) {RECURRENT.format('t', 'z')} y = {SWAP}(z)")
    cli.data(**{name: array.swapaxes(0, 1) for name, array in arrays.items()})
    return [line.get("loss", line.get("val_loss")) for line in cli.train(f"{options} {SGD}").log]


@pytest.mark.parametrize("axes", ["T,N", "5,N", "T,1", "5,4"])
@pytest.mark.parametrize("options", ["", "--micro-batches 2", "--parallel data=2", "--val-split 0.25"])
def test_a_time_major_model_is_batched_by_sample(cli, axes, options):
    expected = expected_losses(cli, f"--loss mse {options}", x=W["x"], target=W["y"])
    write(cli, f"(float[{axes},3] x) => (float[{axes},2] y)", RECURRENT.format("x", "y"))
    cli.data(x=W["x"], target=W["y"])
    log = cli.train(f"--loss mse {options} {SGD}").log
    assert [line.get("loss", line.get("val_loss")) for line in log] == approx(expected, rel=1e-5)


@pytest.mark.parametrize("ending", ["y = Identity(z)", "y = Flatten<axis=2>(z)", "y = Softmax(z)"])
def test_time_major_labels_follow_their_scores(cli, ending):
    labels = (W["y"][..., 0] > 0).astype(np.int64)
    expected = expected_losses(cli, "--loss cross-entropy", x=W["x"], target=labels)
    write(cli, "(float[T,N,3] x) => (float[] y)", f"{RECURRENT.format('x', 'z')} {ending}")
    cli.data(x=W["x"], target=labels)
    assert cli.train(f"--loss cross-entropy {SGD}").losses == approx(expected, rel=1e-5)


def test_results_keep_the_models_layout_in_batches(cli):
    write(
        cli,
        "(float[T,N,3] x, float[1,N,4] state) => (float[T,N,2] y, float[1,N,4] last)",
        RECURRENT.format("x", "y").replace("r)", "r, , , state)"),
    )
    cli.data(x=W["x"], state=W["state"], target=W["y"])
    whole, joined = cli.run(), cli.run("--batch-size 3")
    assert all(joined[name] == approx(whole[name], abs=1e-6) for name in ("y", "last"))
    assert cli.grad("--loss mse --wrt x --batch-size 8")["x"] == approx(cli.grad("--loss mse --wrt x")["x"], abs=1e-7)


def test_a_name_against_the_graph_is_a_question_that_is_remembered(cli):
    write(cli, "(float[batch,N,3] x) => (float[batch,N,2] y)", RECURRENT.format("x", "y"))
    cli.data(x=W["x"], target=W["y"])
    cli.fails("eval model.onnx --data data.npz --loss mse", "--sample-axis x=0", "--sample-axis x=1", status=2)
    expected = cli.eval("--loss mse --sample-axis x=1 --batch-size 3")
    cli.train("--loss mse --sample-axis x=1 --steps 0")
    assert cli.eval("--loss mse --batch-size 2", model="trained.onnx") == approx(expected)
    cli.fails("eval model.onnx --data data.npz --loss mse --sample-axis x=3", "axis 3")
    cli.fails("eval model.onnx --data data.npz --loss mse --sample-axis x", "NAME=AXIS", status=2)


@pytest.mark.parametrize("samples", [3, 8])
@pytest.mark.parametrize("options", ["", "--micro-batches 2", "--parallel data=2", "--val-split 0.3"])
def test_an_input_without_samples_goes_whole_with_every_batch(cli, samples, options):
    x, settings = W["x"][0, :samples], np.float32([0.5, 2, 3])
    cli.model("g (float[N,3] x) => (float[N,2] y) { y = MatMul(x, mix) }", mix=W["mix"])
    cli.data(x=x * settings, target=W["y"][0, :samples])
    expected = cli.train(f"--loss mse --batch-size 2 --steps 3 {options}").losses
    cli.model(
        "g (float[3] settings, float[N,3] x) => (float[N,2] y) { s = Mul(x, settings) y = MatMul(s, mix) }",
        mix=W["mix"],
    )
    cli.data(x=x, settings=settings, target=W["y"][0, :samples])
    assert cli.train(f"--loss mse --batch-size 2 --steps 3 {options}").losses == approx(expected, rel=1e-5)


@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize(
    ("body", "axis"),
    [
        ("y = Conv(x, filters)", 1),
        ("c = Conv(x, filters) r = Relu(c) y = Transpose<perm=[0,2,1,3]>(r)", 2),
        ("c = Conv(x, filters) y = MatMul(c, matrix)", 3),
        ("c = MatMul(x, matrix) y = Softmax<axis=2>(c)", 2),
    ],
)
def test_the_graph_shows_the_class_axis(cli, body, axis, is_soft):
    values = drawn(1, filters=(3, 3, 1, 1), matrix=(3, 3), x=(2, 3, 3, 3))
    x = values.pop("x")
    cli.model(f"g (float[N,3,3,3] x) => (float[N,3,3,3] y) {{ {body} }}", **values)
    cli.data(x=x, target=abs(x) if is_soft else x.argmax(1))
    assert cli.eval("--loss cross-entropy") == cli.eval(f"--loss cross-entropy --class-axis {axis}")


def test_a_class_axis_that_nothing_shows_is_a_question(cli):
    cli.model("g (float[N,3,3] x) => (float[N,3,3] y) { y = PRelu(x, slope) }", slope=[0.25])
    x = drawn(1, x=(2, 3, 3))["x"]
    cli.data(x=x, target=x.argmax(1))
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "--class-axis 1", "--class-axis 2", status=2)
    expected = cli.train("--loss cross-entropy --class-axis 1 --lr 0").losses[0]
    assert cli.eval("--loss cross-entropy", model="trained.onnx")["loss"] == approx(expected)


def test_soft_labels_that_sum_to_one_along_another_axis_are_a_question(cli):
    cli.model("g (float[N,3,3] x) => (float[N,3,3] y) { y = MatMul(x, w) }", **drawn(0, w=(3, 3)))
    cli.data(x=drawn(1, x=(2, 3, 3))["x"], target=np.float32([[[1, 1, 1], [0, 0, 0], [0, 0, 0]]] * 2))
    cli.fails("eval model.onnx --data data.npz --loss cross-entropy", "--class-axis 1", status=2)


def test_a_file_of_tokens_gives_a_time_major_model_its_sequences(cli):
    body = "e = Gather(table, ids) h = RNN<hidden_size = 5>(e, w, r) y = Squeeze(h, one)"
    cli.model(
        f"g (int64[T,N] ids) => (float[T,N,5] y) {{ {body} }}",
        one=[1],
        **drawn(0, table=(5, 4), w=(1, 5, 4), r=(1, 5, 5)),
    )
    tokens = np.random.default_rng(0).integers(5, size=17)
    np.save("tokens.npy", tokens)
    cli.data(ids=tokens[:16].reshape(4, 4).T.copy(), target=tokens[1:].reshape(4, 4).T.copy())
    found = cli("eval model.onnx --tokens tokens.npy --sequence-length 4 --loss cross-entropy --json").stdout
    assert json.loads(found)["loss"] == approx(cli.eval("--loss cross-entropy")["loss"])
