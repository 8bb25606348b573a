"""A model's own loss is that of the whole batch, however the batch is exported or split. Also, notes on targets."""

import numpy as np
import pytest
from pytest import approx

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
LABELS = np.array([0, -100, -100, 2, 1, 2])
W = np.float32([0.5, -1, 2])
CLASSES = np.float32([1, 2, 5])
STEP = "--optimizer sgd --lr 1 --no-shuffle --batch-size 6"
SCORES = "p = Mul(x, w)"


def cross_entropy(p, classes, is_mean=True):
    kept = LABELS >= 0
    losses = (np.log(np.exp(p).sum(1))[kept] - p[kept, LABELS[kept]]) * classes[LABELS[kept]]
    return losses.sum() / (classes[LABELS[kept]].sum() if is_mean else 1)


ENDINGS = {
    "s = Mul(p, p)  m = ReduceMean(s)  y = Squeeze(m)": lambda p: (p**2).mean(),
    "s = ReduceSum<keepdims = 0>(p)  k = Constant<value = float {0.1}>()  y = Mul(k, s)": lambda p: p.sum() / 10,
    "a = Constant<value_ints = [0, 1]>()  y = ReduceSum<keepdims = 0>(p, a)": lambda p: p.sum(),
    "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t)": lambda p: cross_entropy(p, np.ones(3)),
    "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t, c)": lambda p: cross_entropy(p, CLASSES),
    'l = LogSoftmax(p)  y = NegativeLogLikelihoodLoss<ignore_index = -100, reduction = "sum">(l, t, c)': lambda p: (
        cross_entropy(p, CLASSES, is_mean=False)
    ),
}


def write(cli, ending, batch):
    cli.model(f"g (float[{batch},3] x, int64[{batch}] t) => (float y) {{ {SCORES}  {ending} }}", w=W, c=CLASSES)
    cli.data(x=X, t=LABELS)


def assert_one_step(trained, loss):
    x = X.astype(np.float64)
    gradient = [(loss(x * (W + h)) - loss(x * (W - h))) / 2e-6 for h in np.eye(3) * 1e-6]
    assert trained.losses == approx([loss(x * W)], rel=1e-5)
    np.testing.assert_allclose(W - trained.weights["w"], gradient, atol=1e-5)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("batch", "parts"), [(1, 1), (4, 1), ("N", 4)])
def test_the_loss_is_that_of_the_whole_batch(cli, ending, batch, parts):
    write(cli, ending, batch)
    trained = cli.train(f"--loss model {STEP} --micro-batches {parts}")
    assert_one_step(trained, ENDINGS[ending])
    assert trained.weights["c"].tolist() == CLASSES.tolist()
    assert "averaged" not in trained.stderr
    assert cli.eval("--loss model --batch-size 4")["loss"] == approx(ENDINGS[ending](X * W), rel=1e-5)


def test_a_loss_model_is_split_exactly(cli):
    text = "g (float[N,3] p, int64[N] t) => (float y) { y = SoftmaxCrossEntropyLoss<ignore_index = -100>(p, t, c) }"
    cli.model(text, path="loss.onnx", opset=13, c=CLASSES)
    cli.model(f"g (float[N,3] x) => (float[N,3] p) {{ {SCORES} }}", w=W)
    cli.data(x=X, t=LABELS)
    assert_one_step(cli.train(f"--loss-model loss.onnx {STEP} --micro-batches 2"), lambda p: cross_entropy(p, CLASSES))


def test_a_sum_divided_by_the_exported_size_is_averaged_and_reported(cli):
    write(cli, "s = ReduceSum<keepdims = 0>(p)  n = Constant<value = float {2}>()  y = Div(s, n)", 2)
    trained = cli.train(f"--loss model {STEP}")
    assert_one_step(trained, lambda p: p.sum() / 6)
    assert "those losses are averaged" in trained.stderr


def test_the_notes_say_how_a_model_for_one_sample_is_run(cli):
    write(cli, "y = ReduceMean<keepdims = 0>(p)", 1)
    assert "the batch size is 1, as the model was exported" in cli.train("--loss model").stderr
    stderr = cli.train(f"--loss model {STEP}").stderr
    assert "each sample is run alone" in stderr
    assert "the batch size is" not in stderr


def test_the_remedies_for_a_condition_on_each_sample_work(cli):
    text = """g (float[1,3] x) => (float[1,3] y) {
        s = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[1,3] a) { a = Mul(x, w) },
                   else_branch = e () => (float[1,3] b) { b = Add(x, w) }> }"""
    cli.model(text, w=W)
    cli.data(x=X, target=np.zeros_like(X))
    cli.fails("run model.onnx --data data.npz --out out.npz", "--batch-size 1", "--micro-batches")
    y = np.where(X.sum(1, keepdims=True) > 0, X * W, X + W)
    np.testing.assert_allclose(cli.run("--batch-size 1")["y"], y, rtol=1e-6)
    assert cli.train(f"--loss mse {STEP} --micro-batches 6").losses == approx([(y**2).mean()], rel=1e-5)


def test_unsuitable_targets_are_named(cli):
    cli.model(f"g (float[N,3] x) => (float[N,3] p) {{ {SCORES} }}", w=W)
    command = "eval model.onnx --data data.npz --loss"
    for dtype in (np.int64, bool):
        cli.data(x=X[:3], target=np.eye(3, dtype=dtype))
        cli.fails(f"{command} cross-entropy", "save it as floats, or as labels")
    cli.data(x=X[:2], target=[[0.0, 0.5, 1], [1, -1, 0]])
    cli.fails(f"{command} bce", "holds -1 in sample 1", "from 0 to 1")
    cli.data(x=X, target=np.full(6, -100))
    assert "every label in 'target' is the ignored one" in cli.train("--loss cross-entropy").stderr
    cli.data(x=X, target=LABELS)
    assert "every label" not in cli.train("--loss cross-entropy").stderr
